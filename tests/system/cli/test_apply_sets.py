"""Named sets, `diff`, `rollback`, and schedules in declaration files."""

import json

import pytest

from tests.harness.api import assert_rejected, create_connector, create_key_client

URL = "https://api.example.com/orders"
CONNECTOR = {"name": "t", "http_url": URL}
SCHEDULE = {"name": "nightly", "cron": "0 3 1 1 *", "request": {"tool": "api__t"}}


@pytest.fixture
def run_file(cli):
    """`run_file(command, content, *options)` returns the command's result."""

    def run(command, content, *options, **settings):
        return cli(command, "-f", "-", *options, stdin=json.dumps(content), **settings)

    return run


@pytest.fixture
def apply_set(run_file):
    """`apply_set(content, *options)` prunes the set `shop`, and returns the actions by name."""

    def apply(content, *options, **settings):
        options = "--set", "shop", "--prune", "--json", *options
        changes = json.loads(run_file("apply", content, *options, **settings).stdout)
        return {change["name"]: change["action"] for change in changes}

    return apply


def list_names(api, path):
    return sorted(entry["name"] for entry in api.get(f"/{path}").json()["data"])


def test_prune_deletes_only_former_members_of_the_set(api, run_file, apply_set):
    create_connector(api, URL, name="manual")
    run_file("apply", {"api_connectors": CONNECTOR | {"name": "other"}}, "--set", "other")
    kept = {"api_connectors": [CONNECTOR | {"name": "kept"}]}
    apply_set(
        {
            "api_connectors": [CONNECTOR, *kept["api_connectors"]],
            "aliases": {"name": "a", "tool": "api__t"},
            "toolsets": {"name": "s", "tools": ["alias__a"]},
            "models": {"name": "m", "provider": "anthropic", "api_key": "fake-key-1"},
            "agents": {"name": "help", "model": "m"},
            "eval_suites": {"name": "smoke", "agent": "help"},
            "eval_suites/smoke/scenarios": {"name": "hi", "input": "Hi"},
            "publications": {"name": "p", "tool": "api__t", "organizations": []},
            "schedules": SCHEDULE,
        }
    )
    assert api.patch("/api_connectors/t", json={"description": "x"}).json()["managed_by"] == "shop"
    deleted_names = "t", "a", "s", "m", "help", "smoke", "hi", "p", "nightly"
    expected = dict.fromkeys(deleted_names, "deleted") | {"kept": "unchanged"}

    assert apply_set(kept, "--dry-run") == expected
    assert "t" in list_names(api, "api_connectors") and list_names(api, "schedules")
    assert apply_set(kept) == expected
    assert list_names(api, "api_connectors") == ["kept", "manual", "other"]
    assert not list_names(api, "schedules") and not list_names(api, "publications")
    members = api.get("/apply/members").json()["data"]
    assert {(m["set"], m["name"]) for m in members} == {("shop", "kept"), ("other", "other")}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("aliases", {"name": "a", "tool": "api__t"}),
        ("schedules", SCHEDULE),
        ("eval_suites/smoke/scenarios", {"name": "hi", "input": "Hi"}),
    ],
)
def test_prune_changes_nothing_if_a_non_member_depends_on_a_member(api, run_file, path, body):
    options = "--set", "shop", "--prune"
    run_file("apply", {"api_connectors": CONNECTOR, "eval_suites": {"name": "smoke"}}, *options)
    assert api.post(f"/{path}", json=body).is_success
    content = {"api_connectors": CONNECTOR | {"name": "new"}}
    assert f"{path}/{body['name']}" in run_file("apply", content, *options, fails=True).error_text
    assert list_names(api, "api_connectors") == ["t"]


def test_prune_renames_a_tool_together_with_its_dependants(api, run_file, apply_set):
    def build_content(name, reference):
        return {
            "api_connectors": CONNECTOR | {"name": name},
            "schedules": SCHEDULE | {"request": {"tool": f"api__{reference}"}},
        }

    apply_set(build_content("t", "t"))
    result = run_file("apply", build_content("u", "t"), "--set", "shop", "--prune", fails=True)
    assert "schedules/nightly" in result.error_text
    actions = apply_set(build_content("u", "u"))
    assert actions == {"u": "created", "nightly": "updated", "t": "deleted"}


def test_prune_requires_a_set_and_an_explicit_empty_file(api, run_file, apply_set):
    apply_set({"api_connectors": CONNECTOR})
    assert "--set" in run_file("apply", {}, "--prune", fails=True).error_text
    assert_rejected(api.post("/apply", json={"declarations": [], "prune": True}))
    result = run_file("apply", {}, "--set", "shop", "--prune", fails=True)
    assert "--allow-empty" in result.error_text
    assert apply_set({}, "--allow-empty") == {"t": "deleted"}


def test_set_adopts_free_entries_and_takes_over_others_only_on_request(api, run_file, apply_set):
    content = {"api_connectors": CONNECTOR, "schedules": SCHEDULE}
    run_file("apply", content)
    assert set(apply_set(content).values()) == {"updated"}
    for collection, body in content.items():
        result = run_file("apply", {collection: body}, "--set", "other", fails=True)
        assert "belongs to the set shop" in result.error_text
    run_file("apply", content, "--set", "other", "--take-over")
    assert apply_set({}, "--allow-empty") == {}
    assert api.get("/schedules/nightly").json()["managed_by"] == "other"


def test_diff_exit_code_reports_drift(api, run_file, apply_set):
    auth = {"type": "bearer", "token": "fake-token-1"}
    content = {"api_connectors": CONNECTOR | {"auth": auth}, "schedules": SCHEDULE}
    assert run_file("diff", content, fails=True).exit_code == 1
    apply_set(content)
    assert "No differences" in run_file("diff", content, "--set", "shop", "--prune").stdout
    result = run_file(
        "diff",
        {"api_connectors": content["api_connectors"]},
        "--set",
        "shop",
        "--prune",
        fails=True,
    )
    assert result.exit_code == 1 and "schedules/nightly" in result.stdout
    api.patch("/api_connectors/t", json={"description": "edited"})
    result = run_file("diff", content, fails=True)
    assert result.exit_code == 1 and "-description: edited" in result.stdout
    assert run_file("diff", {"aliases": {"name": "a"}}, fails=True).exit_code == 2


def test_rollback_restores_a_version_and_asks_for_a_replaced_secret(api, cli):
    create_connector(api, URL, description="first", auth={"type": "bearer", "token": "fake-1111"})
    assert "only one version" in cli("rollback", "connector", "t", fails=True).error_text
    api.patch("/api_connectors/t", json={"description": "second"})
    assert "as version 3" in cli("rollback", "connector", "t").stdout
    assert api.get("/api_connectors/t").json()["description"] == "first"

    api.patch("/api_connectors/t", json={"auth": {"type": "bearer", "token": "fake-2222"}})
    arguments = "rollback", "connector", "t", "--to", "2"
    assert "auth.token" in cli(*arguments, fails=True).error_text
    cli(*arguments, "--secret-env", "auth.token=TOKEN", env={"TOKEN": "fake-1111"})
    assert api.get("/api_connectors/t").json()["description"] == "second"


def test_schedule_is_replaced_exported_and_keeps_its_secret_hidden(api, cli, apply_set, leaks):
    variables = {"properties": {"region": {"type": "string"}, "token": {"type": "string"}}}
    headers = {"X-Region": "{@region}", "X-Token": "{@token}"}
    variables["required"] = ["region"]
    connector = CONNECTOR | {"call_variables": variables, "request": {"headers": headers}}
    request = {"tool": "api__t", "tool_variables": {"region": "eu"}}
    secrets = {"tool_variable_secrets": {"token": {"$env": "TOKEN"}}}
    schedule = SCHEDULE | {"description": "d", "request": request} | secrets
    content = {"schedules": schedule, "api_connectors": connector}
    first_env, second_env = ({"TOKEN": leaks.create_canary()} for _ in range(2))

    assert apply_set(content, env=first_env)["nightly"] == "created"
    assert apply_set(content, env=first_env)["nightly"] == "unchanged"
    assert apply_set(content, env=second_env)["nightly"] == "updated"
    exported = cli("export", "--json").stdout
    assert json.loads(exported)["schedules"][0]["request"] == request
    assert set(apply_set(json.loads(exported)).values()) == {"unchanged"}

    apply_set(content | {"schedules": SCHEDULE | {"request": request}})
    stored = api.get("/schedules/nightly").json()
    assert (stored["version"], stored["description"]) == (3, "")
    assert stored["tool_variable_secrets"] == {} and stored["request"] == request
    leaks.assert_no_leaks(also={"export": exported})


@pytest.mark.parametrize(
    "fields",
    [
        {"cron": "never"},
        {"request": {"tool": "api__missing"}},
        {"request": {"model": "m", "tools": 7}},
        {"description": {"$env": "TOKEN"}},
    ],
)
def test_invalid_schedule_prevents_the_whole_apply(api, run_file, fields):
    content = {"api_connectors": CONNECTOR, "schedules": SCHEDULE | fields}
    result = run_file("apply", content, env={"TOKEN": "fake-token-1"}, fails=True)
    assert "schedules/nightly" in result.error_text
    assert not list_names(api, "api_connectors")


def test_schedule_that_fails_after_its_new_tool_is_stored_is_reported(api, run_file):
    connector = CONNECTOR | {"parameters": {"type": "object", "required": ["id"]}}
    result = run_file("apply", {"api_connectors": connector, "schedules": SCHEDULE}, fails=True)
    assert "1 failed" in result.stdout and "The others were applied" in result.error_text


def test_apply_takes_over_a_schedule_whose_key_was_revoked(stack, api, apply_set):
    content = {"api_connectors": CONNECTOR, "schedules": SCHEDULE}
    former = create_key_client(stack, api, name="former", scopes=["call", "manage"])
    apply_set(content, key=former.key)
    assert apply_set(content)["nightly"] == "unchanged"
    assert api.delete("/keys/former").is_success
    assert api.get("/apply/members").json()["data"][-1]["is_owner_revoked"]
    assert apply_set(content)["nightly"] == "updated"
    assert api.get("/schedules/nightly").json()["runs_as"]["exists"]
