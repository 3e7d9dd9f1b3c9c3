import json
import signal
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from sidelane_cli.local.files import write_private_file
from sidelane_cli.local.ports import find_free_port
from tests.harness.api import (
    SECRET,
    STRING,
    assert_created,
    build_object_schema,
    build_orders_connector,
    create_connector,
    create_key_client,
)
from tests.harness.local import SIDELANE, run_sidelane
from tests.harness.stack import build_clean_environment

UNSET = {"SIDELANE_URL": None, "SIDELANE_KEY": None}


def parse_rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_get_prints_a_table_an_entry_or_json(cli, api):
    assert_created(
        api.post(
            "/api_connectors",
            json=build_orders_connector("https://a.example.com", description="a\nb"),
        )
    )
    assert parse_rows(cli("get", "connectors")) == [
        ["NAME", "VERSION", "TOOL_NAME", "DESCRIPTION"],
        ["orders", "1", "api__orders", "a", "b"],
    ]
    assert parse_rows(cli("get", "tools"))[1][:2] == ["api__orders", "account_id,customer_token"]
    assert "tool_name: api__orders" in cli("get", "api-connector", "orders").stdout
    listing = json.loads(cli("get", "api_connectors", "--json").stdout)
    assert listing == api.get("/api_connectors").json()["data"]
    assert "Choose from: " in cli("get", "conectors", fails=True).error_text


def test_delete_removes_nothing_if_a_name_is_mistyped(cli, api):
    create_connector(api, "https://a.example.com", "a")
    assert "api_connectors/typo" in cli("delete", "connectors", "a", "typo", fails=True).error_text
    assert "only be read" in cli("delete", "tools", "api__a", fails=True).error_text
    assert cli("delete", "connectors", "a").stdout == "deleted  api_connectors/a\n"
    assert api.get("/api_connectors").json()["data"] == []


def test_schedules_can_be_listed_and_deleted(cli, api):
    create_connector(api, "https://a.example.com")
    nightly = {"name": "n", "cron": "0 3 * * *", "enabled": False, "request": {"tool": "api__t"}}
    assert_created(api.post("/schedules", json=nightly))
    assert parse_rows(cli("get", "schedules"))[1][0] == "n"
    cli("delete", "schedule", "n")
    assert api.get("/schedules").json()["data"] == []


def test_deleting_an_organisation_requires_confirmation(cli, stack, api):
    arguments, admin = ("delete", "organization", api.organization["name"]), stack.admin_key
    cli(*arguments, key=admin, stdin="n\n", fails=True)
    assert api.get("/tools").is_success
    cli(*arguments, "--yes", key=admin)
    assert api.get("/tools").status_code == 401


def test_the_schema_gives_each_argument_and_variable_its_type(cli, api, upstream):
    schemas = {"code": STRING, "n": {"type": "integer"}, "tags": {"type": "array"}}
    request = {"method": "POST", "body": {n: f"{{{n}}}" for n in schemas} | {"vip": "{@vip}"}}
    variables = build_object_schema(vip={"type": "boolean"})
    create_connector(
        api,
        upstream.url,
        parameters=build_object_schema(**schemas),
        request=request,
        call_variables=variables,
    )
    result = cli("call", "api__t", "code=123", "n=7", 'tags=["a=b"]', "--var", "vip=true")
    assert upstream.requests[0].json() == {"code": "123", "n": 7, "tags": ["a=b"], "vip": True}
    assert json.loads(result.stdout)["method"] == "POST"
    assert "n" in cli("call", "api__t", "n=seven", fails=True).error_text
    assert "as NAME=VALUE" in cli("call", "api__t", "n", fails=True).error_text


def test_a_secret_reaches_the_tool_without_being_on_the_command_line(cli, api, upstream, leaks):
    token, request = leaks.create_canary("token"), {"headers": {"X-Token": "{@token}"}}
    create_connector(
        api,
        upstream.url,
        request=request,
        call_variables=build_object_schema("token", token=SECRET),
    )
    results = [
        cli("call", "api__t", "--var-env", "token=TOKEN", env={"TOKEN": token}),
        cli("call", "api__t", "--var", "token", stdin=f"{token}\n"),
        cli("call", "api__t", "-f", "-", stdin=json.dumps({"tool_variables": {"token": token}})),
        cli("call", "api__t", "--var-env", f"token={token}", fails=True),
        cli("trace"),
    ]
    assert [request.headers["X-Token"] for request in upstream.requests] == [token] * 3
    assert "tool=api__t" in results[-1].stdout and "tool_variables=token" in results[-1].stdout
    leaks.assert_no_leaks(also={"the output": [item.output + item.error_text for item in results]})


def test_tool_failure_has_a_distinct_exit_code(cli, api, upstream):
    upstream.default = lambda request: web.Response(status=500, text="out of order")
    create_connector(api, upstream.url)
    result = cli("call", "api__t", fails=True)
    assert result.exit_code == 3 and "out of order" in result.stdout
    trace = json.loads(cli("trace", result.stderr.split()[-1], "--json").stdout)
    assert trace["tool_calls"][0]["error"] == "http_500"


def test_a_background_call_prints_its_run(cli, client, api, upstream):
    create_connector(api, upstream.url)
    run_id = cli("call", "api__t", "--background").stdout.strip()
    client.runs.wait(run_id)
    assert parse_rows(cli("get", "runs"))[1][:4] == [run_id, "tool_call", "api__t", "completed"]
    assert parse_rows(cli("get", "usage"))[1][1:4] == ["api__t", "-", "1"]


def test_control_characters_in_a_description_are_escaped(cli, api):
    create_connector(api, "https://a.example.com", description="\x1b]0;title\x07")
    assert parse_rows(cli("get", "tools"))[1][-1] == r"\x1b]0;title\x07"


def test_a_key_is_created_with_bound_values_listed_and_revoked(cli, api, upstream):
    variables = build_object_schema("shop", shop={"type": "integer"})
    create_connector(api, upstream.url + "/{@shop}", call_variables=variables)
    options = "--tool", "api__*", "--expires", "15m", "--var", "shop=7"
    key = cli("keys", "create", "kiosk", *options).stdout.strip()
    cli("call", "api__t", key=key)
    assert upstream.requests[0].path == "/7"
    listing = cli("keys", "list")
    assert parse_rows(listing)[-1][0] == "kiosk" and key not in listing.stdout
    cli("keys", "revoke", "kiosk")
    assert "revoked" in cli("call", "api__t", key=key, fails=True).error_text
    assert "15m" in cli("keys", "create", "--expires", "3600", fails=True).error_text


def test_commands_find_the_local_stack_and_send_its_key_only_to_it(
    cli, stack, api, upstream, monkeypatch
):
    assert "sidelane up" in cli("get", "tools", env=UNSET, fails=True).error_text
    env_file = Path(".sidelane/env").absolute()
    env_file.parent.mkdir()
    write_private_file(env_file, f"SIDELANE_URL={stack.url}\nSIDELANE_KEY='{api.key}'\n")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert str(env_file) in cli("doctor", env=UNSET).stdout
    assert (
        "SIDELANE_KEY"
        in cli("get", "tools", "--url", upstream.url, env=UNSET, fails=True).error_text
    )
    assert not upstream.requests
    assert "empty" in cli("get", "tools", env=UNSET | {"SIDELANE_KEY": ""}, fails=True).error_text
    env_file.chmod(0o644)
    assert "mode 600" in cli("get", "tools", env=UNSET, fails=True).error_text


def test_doctor_reports_failed_checks(cli, stack, api, upstream):
    def run_doctor(**options):
        checks = json.loads(cli("doctor", "--json", **options).stdout)
        return {item["check"]: item["result"] for item in checks if item["result"] != "ok"}

    assert run_doctor() == {}
    assert run_doctor(key=create_key_client(stack, api).key) == {"services": "warning"}
    assert run_doctor(key="unknown", fails=True) == {"key": "failed"}
    closed_port_env = {"SIDELANE_URL": f"http://127.0.0.1:{find_free_port()}"}
    assert run_doctor(env=closed_port_env, fails=True) == {"gateway": "failed"}
    assert_created(api.post("/mcp_servers", json={"name": "down", "url": upstream.url}))
    api.post("/mcp_servers/down/refresh")
    assert run_doctor(fails=True) == {"mcp_servers/down": "failed"}


@pytest.fixture(scope="module")
def partial_stack(start_module_stack):
    services = ["gateway", "gateway", "vault", "audit"]
    return start_module_stack(services, {"SIDELANE_ENCRYPTION_KEYS": ""})


def test_doctor_finds_a_missing_service_and_a_missing_encryption_key(partial_stack):
    process = run_sidelane(
        "doctor", env={"SIDELANE_URL": partial_stack.url, "SIDELANE_KEY": partial_stack.admin_key}
    )
    results = dict(line.split()[:2] for line in process.stdout.splitlines())
    assert process.returncode == 1
    assert [results[name] for name in ("vault", "dispatch", "encryption")] == [
        "ok",
        "failed",
        "warning",
    ]


def test_following_shows_each_event_once_across_a_restart_of_the_gateway(partial_stack, wait_until):
    other = partial_stack.create_client(base_url=partial_stack.urls[1])
    env = build_clean_environment() | {
        "SIDELANE_URL": partial_stack.url,
        "SIDELANE_KEY": partial_stack.admin_key,
    }
    command = [
        *SIDELANE,
        "events",
        "--follow",
        "--json",
        "-n",
        "1",
        "--type",
        "declaration.changed",
    ]

    def create_toolset(name):
        assert_created(other.post("/toolsets", json={"name": name}))

    create_toolset("too_old")
    create_toolset("past")
    wait_until(lambda: other.get("/audit?limit=1").json()["data"][0]["name"] == "past")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            names = (json.loads(line)["name"] for line in process.stdout)
            assert next(names) == "past"
            create_toolset("live")
            assert next(names) == "live"
            partial_stack.stop("gateway.1")
            create_toolset("missed")
            partial_stack.start("gateway.1")
            assert next(names) == "missed"
            create_toolset("again")
            assert next(names) == "again"
        finally:
            process.send_signal(signal.SIGINT)
        assert list(names) == [] and process.wait() == 0


def test_the_shell_completes_tool_names(stack, api):
    create_connector(api, "https://a.example.com", "orders")
    arguments = {"_SIDELANE_COMPLETE": "complete_bash", "COMP_WORDS": "sidelane call api__o"}
    env = arguments | {"COMP_CWORD": "2", "SIDELANE_URL": stack.url, "SIDELANE_KEY": api.key}
    assert run_sidelane(env=env).stdout.split() == ["api__orders"]
