import json
from pathlib import Path

import pytest
import yaml

from tests.harness.api import call_tool_ok, create_connector, create_key_client, get_result_text

# Dependants precede their dependencies, so `apply` must sort the declarations.
SHOP = """\
toolsets:
  - name: support
    tools: [alias__open_orders]
aliases:
  - name: open_orders
    tool: api__orders
    arguments: {status: open}
api_connectors:
  - name: orders
    description: Bestellingen van één klant 🛒
    http_url: https://api.example.com/orders
    parameters:
      type: object
      properties:
        status: {type: string}
    request:
      query:
        country: no
"""
SECURED = """\
api_connectors:
  name: t
  http_url: {url}
  auth:
    type: bearer
    token: {{$env: TOKEN}}
"""


def write_file(text, name="shop.yaml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def parse_actions(result):
    return [change["action"] for change in json.loads(result.stdout)]


def test_apply_is_idempotent(cli, api):
    assert "3 created, 0 updated" in cli("apply", "-f", write_file(SHOP)).stdout
    assert parse_actions(cli("apply", "-f", "shop.yaml", "--json")) == ["unchanged"] * 3
    assert api.get("/api_connectors/orders").json()["version"] == 1
    assert api.get("/toolsets/support").json()["members"][0]["tool"] == "alias__open_orders"
    assert len(api.get("/audit?type=declaration.changed&limit=3").json()["data"]) == 3


def test_omitted_field_is_reset_to_its_default(cli, api):
    create_connector(api, "https://api.example.com", "orders", timeout_seconds=5)
    assert parse_actions(cli("apply", "-f", write_file(SHOP), "--json")) == [
        "created",
        "created",
        "updated",
    ]
    assert api.get("/api_connectors/orders").json()["timeout_seconds"] == 30


def test_a_dry_run_shows_a_diff_and_stores_nothing(cli, api, client):
    assert "+tool: api__orders" in cli("apply", "-f", write_file(SHOP), "--dry-run").stdout
    assert client.export() == []
    cli("apply", "-f", "shop.yaml")
    dry_run = cli(
        "apply", "-f", write_file(SHOP.replace("status: open", "status: new")), "--dry-run"
    )
    assert "-  status: open\n  +  status: new" in dry_run.stdout
    assert "0 created, 1 updated, 2 unchanged" in dry_run.stdout
    assert api.get("/aliases/open_orders").json()["arguments"] == {"status": "open"}


AS_DATA = yaml.safe_load(SHOP.replace("country: no", "country: 'no'"))
MULTI_DOCUMENT = "---\n" + SHOP.replace("aliases:", "---\n# none\n---\naliases:") + "---\n"


@pytest.mark.parametrize(
    "files",
    [
        {"a.yaml": "\ufeff" + SHOP},
        {"a.yaml": "\ufeff" + MULTI_DOCUMENT.replace("\n", "\r\n")},
        {"a.yaml": SHOP.encode("utf-16")},
        {"a.json": json.dumps(AS_DATA)},
        {"a.JSON": "\ufeff" + json.dumps(AS_DATA, indent="\t").replace("\n", "\r\n")},
        {"a.json": json.dumps(AS_DATA, indent=2).encode("utf-16")},
        {f"{name}/a.yml": yaml.dump({name: AS_DATA[name]}, sort_keys=False) for name in AS_DATA}
        | {"README.md": "# no", ".git/a.yaml": "[", "empty.yaml": "# later\n"},
    ],
    ids=["BOM", "CRLF and documents", "UTF-16", "JSON", "JSON with tabs", "UTF-16 JSON", "folder"],
)
def test_encodings_and_file_layouts_are_equivalent(cli, api, files):
    cli("apply", "-f", "-", stdin=SHOP)
    for name, text in files.items():
        write_file(text, f"tools/{name}")
    assert parse_actions(cli("apply", "-f", "tools", "--json")) == ["unchanged"] * 3
    assert api.get("/api_connectors/orders").json()["request"]["query"] == {"country": "no"}


@pytest.mark.parametrize(
    ("original", "replacement", "line", "cause"),
    [
        ("    tool: api", "\ttool: api", 6, "invalid YAML"),
        ("    request:", "    http_url: x\n    request:", 16, "appears twice"),
        ("    request:", "    requets:", 16, "requets is not a known field"),
        ("      query:", "      method: FETCH\n      query:", 17, "request.method"),
        ("toolsets:", "toolset:", 1, "toolsets"),
        ("toolsets:", "keys:", 1, "not a collection of declarations"),
        ("toolsets:\n  - name: support\n    ", "name: support\n", 1, "under a collection's name"),
        ("  - name: support\n    tools", "  - tools", 2, "name is required"),
        ("example.com/orders", "example.com/{@account}", 9, "account"),
        ("tool: api__orders", "tool: api__order", 6, "no tool api__order"),
        ("tool: api__orders", "tool: alias__open_orders", 6, "cycle"),
        ("{status: open}", "{state: open}", 7, "state"),
        ("{status: open}", "{status: {@status}}", 7, "Put quotes"),
        ("country: no", "{}\n      body:\n        state: {status}", 20, "Put quotes"),
        ("aliases:\n", "  - name: support\naliases:\n", 4, "more than once"),
        ("country: no", "country: {$env: NOT_SET}", 18, "NOT_SET is not set"),
        ("country: no", "country: {$env: TOKEN}", 18, "not a secret field"),
        ("country: no", "{}\n    auth:\n      type: bearer\n      token: 7", 21, "string"),
    ],
)
def test_error_is_reported_with_file_and_line_and_nothing_is_applied(
    cli, client, original, replacement, line, cause
):
    write_file(
        "api_connectors: [{name: fine, http_url: 'https://api.example.com'}]", "tools/a.yaml"
    )
    write_file(SHOP.replace(original, replacement).replace("\n", "\r\n"), "tools/b.yaml")
    output = cli("apply", "-f", "tools", env={"TOKEN": "fake-token-1"}, fails=True).error_text
    error_lines = [
        error_line
        for error_line in output.splitlines()
        if error_line.startswith(f"tools/b.yaml:{line}: ")
    ]
    assert error_lines and cause in error_lines[0], output
    assert output.endswith("Nothing was applied.") and "fake-token-1" not in output
    assert client.export() == []


def test_cascading_errors_are_not_reported(cli):
    output = cli(
        "apply", "-f", write_file(SHOP.replace("request:", "requets:")), fails=True
    ).error_text
    assert [line.split(": ")[1] for line in output.splitlines()[:-1]] == ["api_connectors/orders"]


def test_line_numbers_are_correct_in_json_and_later_documents(cli):
    write_file(json.dumps({"scripts": [{"name": "s", "source": "def ("}]}, indent=1), "a.json")
    write_file("toolsets: {name: a}\n---\ntoolsets:\n  name: b\n  router: maybe\n", "b.yaml")
    output = cli("apply", "-f", "a.json", "-f", "b.yaml", fails=True).error_text
    assert "a.json:5: scripts/s: " in output and "b.yaml:5: toolsets/b: " in output


def test_change_that_breaks_a_dependant_is_rejected(cli, api):
    cli("apply", "-f", write_file(SHOP))
    renamed = SHOP.replace("status: {type", "state: {type")
    assert "shop.yaml:7: " in cli("apply", "-f", write_file(renamed), fails=True).error_text
    assert api.get("/api_connectors/orders").json()["version"] == 1
    combined_result = cli(
        "apply", "-f", write_file(renamed.replace("{status:", "{state:")), "--json"
    )
    assert parse_actions(combined_result) == ["unchanged", "updated", "updated"]


def test_a_secret_comes_from_the_environment_and_counts_as_a_change_only_when_new(
    cli, api, upstream, leaks
):
    first, second = leaks.create_canary("first"), leaks.create_canary("second")
    file = write_file(SECURED.format(url=upstream.url))
    results = [cli("apply", "-f", file, "--json", env={"TOKEN": t}) for t in (first, first, second)]
    assert [parse_actions(result) for result in results] == [
        ["created"],
        ["unchanged"],
        ["updated"],
    ]
    results.append(cli("apply", "-f", file, "--dry-run", env={"TOKEN": first}))
    assert "~auth.token is given" in results[-1].stdout
    call_tool_ok(api)
    assert upstream.requests[0].headers["Authorization"] == f"Bearer {second}"
    results += [cli("export"), cli("get", "connector", "t"), cli("events")]
    leaks.assert_no_leaks(also={"the output": [result.output for result in results]})


def test_stored_secret_is_not_reused_for_another_host(cli, upstream):
    cli("apply", "-f", write_file(SECURED.format(url=upstream.url)), env={"TOKEN": "fake-token-1"})
    moved = cli("export").stdout.replace(upstream.url, "https://elsewhere.example.com")
    assert "must be given again" in cli("apply", "-f", write_file(moved), fails=True).error_text


def test_mcp_server_and_its_dependants_apply_together(cli, api, start_sdk_server):
    server = start_sdk_server({"ping": ({}, lambda context, arguments: "pong")})
    text = f"""\
aliases: [{{name: ping, tool: mcp__shop__ping}}]
mcp_servers: [{{name: shop, url: '{server.url}'}}]
"""
    typo = cli("apply", "-f", write_file(text.replace("__ping", "__pong")), fails=True)
    assert "shop.yaml:1: aliases/ping: " in typo.error_text
    assert api.get("/mcp_servers").json()["data"] == []
    cli("apply", "-f", write_file(text))
    assert get_result_text(call_tool_ok(api, "alias__ping")) == "pong"


def test_an_mcp_server_that_is_down_is_stored_with_a_warning(cli, upstream):
    file = write_file(f"mcp_servers: [{{name: down, url: '{upstream.url}'}}]")
    assert "warning: mcp_servers/down: Its tools could not" in cli("apply", "-f", file).stderr
    assert "mcp__down__*" in cli("get", "mcp_servers").stdout


def test_manager_applies_own_models_and_other_keys_apply_nothing(cli, stack, api):
    models = "  - {name: own-a, provider: anthropic, fallbacks: [own-b]}\n"
    models += "  - {name: own-b, provider: anthropic}\n"
    cli("apply", "-f", write_file(f"{SHOP}models:\n{models}"))
    assert api.get("/models/own-a").json()["fallbacks"] == ["own-b"]
    assert "own-b" in cli("export").stdout
    reader = create_key_client(stack, api, scopes=["call", "read"]).key
    for arguments in ("apply", "-f", write_file(SHOP)), ("export",):
        assert "scope manage" in cli(*arguments, key=reader, fails=True).error_text
