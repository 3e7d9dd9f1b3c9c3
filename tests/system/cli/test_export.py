import json
import re
from pathlib import Path

from sidelane import Client
from tests.harness.api import VALUES, assert_created, build_orders_connector
from tests.harness.connections import PUBLIC_URL


def seed_all_collections(admin, upstream, mcp_url, secret):
    """Create entries through the collection routes, so the expected state is not from `apply`."""
    install = {"sig": {"type": "secret", "value": secret}, "n": {"type": "integer", "value": 7}}
    signed = {
        "name": "signed.v2",
        "description": "Two lines,\n  the second indented.\n",
        "http_url": upstream.url + "/{$n}",
        "request": {"method": "POST", "headers": {"X-Sig": "{$sig}"}, "body": {"on": "1e3"}},
        "install_values": install,
        "auth": {"type": "basic", "username": "no", "password": secret},
    }
    # The upstream echoes its headers, and `traceparent` differs between calls.
    untraced = {"propagate_trace_context": False}
    shop = {"name": "shop", "url": mcp_url, "auth": {"type": "bearer", "token": secret}}
    shop["discovery_auth"] = {"type": "api_key", "value": secret}
    steps = [{"id": "a", "tool": "script__twice"}, {"id": "b", "tool": "alias__ping", "if": False}]
    source = 'reply = await call_tool("alias__ping", {})\n[reply, reply]\n'
    agent_tools = ["workflow__both", {"type": "toolset", "name": "all"}]
    oauth_client = {
        "name": "drive",
        "confirmation": {"type": "application", "url": "https://app.example/confirm"},
        "origins": ["https://drive.example"],
        "authorization_url": "https://drive.example/authorize",
        "token_url": "https://drive.example/token",
        "client_id": "sidelane",
        "client_secret": secret,
    }
    signed["argument_options"] = {"tags": {"style": "comma"}}
    signed["parameters"] = {"type": "object", "properties": {"tags": {"type": "array"}}}
    signed |= {"response_headers": ["ETag"], "result_filter": "keys", "read_only": True}
    for path, body in [
        ("api_connectors", build_orders_connector(upstream.url) | untraced),
        ("api_connectors", signed | untraced),
        ("mcp_servers", shop),
        ("mcp_servers/shop/refresh", None),
        ("aliases", {"name": "ping", "tool": "mcp__shop__ping"}),
        ("scripts", {"name": "twice", "source": source, "tools": ["alias__ping"]}),
        ("workflows", {"name": "both", "steps": steps}),
        ("toolsets", {"name": "all", "tools": ["api__*", {"name": "alias__ping", "as": "p"}]}),
        ("models", {"name": "m:1b", "provider": "anthropic", "api_key": secret}),
        ("agents", {"name": "help", "model": "m:1b", "tools": agent_tools}),
        ("eval_suites", {"name": "smoke", "agent": "help"}),
        ("eval_suites/smoke/scenarios", {"name": "says hi", "input": "Hi"}),
        (
            "publications",
            {
                "name": "p",
                "tool": "api__signed.v2",
                "organizations": ["*"],
                "credential": "travels",
            },
        ),
        ("policies", {"name": "no", "tools": ["api__*"], "when": "false", "effect": "deny"}),
        ("issuers", {"name": "idp", "issuer": "https://idp.example", "audience": "sidelane"}),
        ("oauth_clients", oauth_client),
        ("users", {"username": "ann", "password": secret, "groups": ["local/admins"]}),
        ("credentials", {"name": "db", "user": "app", "password": secret}),
    ]:
        response = admin.post(f"/{path}", json=body)
        assert response.is_success, response.text


def test_export_then_apply_into_an_empty_stack_gives_the_same_tools(
    cli, start_stack, upstream, start_sdk_server, leaks
):
    services = ["gateway", "vault", "dispatch", "mcp-proxy"]
    old, new = (start_stack(services, {"SIDELANE_PUBLIC_URL": PUBLIC_URL}) for _ in range(2))
    secret = leaks.create_canary("secret")
    server = start_sdk_server({"ping": ({}, lambda context, arguments: "pong")})
    seed_all_collections(old.create_client(), upstream, server.url, secret)
    source_env, target_env = (
        {"SIDELANE_URL": s.url, "SIDELANE_KEY": s.admin_key} for s in (old, new)
    )
    text = cli("export", env=source_env).stdout
    Path("all.yaml").write_text(text)
    Path("all.json").write_text(cli("export", "--json", env=source_env).stdout)
    variables = dict.fromkeys(re.findall(r"\$env: (\w+)", text), secret)

    def apply_file(file, env):
        changes = json.loads(cli("apply", "-f", file, "--json", env=env).stdout)
        return {change["action"] for change in changes}

    assert apply_file("all.yaml", source_env) == apply_file("all.json", source_env) == {"unchanged"}
    error_output = cli("apply", "-f", "all.yaml", env=target_env, fails=True).error_text
    assert set(re.findall(r"[A-Z0-9]+(?:_[A-Z0-9]+)+", error_output)) == set(variables)
    assert "There is no" not in error_output
    assert apply_file("all.yaml", target_env | variables) == {"created"}
    assert apply_file("all.json", target_env | variables) == {"unchanged"}

    assert cli("export", env=target_env).stdout == text
    with Client(old.url, old.admin_key) as before, Client(new.url, new.admin_key) as after:
        declarable = set(before.request("GET", "/collections")["data"]) - {"keys", "organizations"}
        assert {item["collection"] for item in before.export()} > declarable
        assert list(after.tools.list()) == list(before.tools.list())
        for tool in "api__orders", "api__signed.v2", "script__twice":
            results = [item.call(tool, variables=VALUES) for item in (before, after)]
            assert results[0].content == results[1].content and not results[0].is_error
    assert upstream.requests[-1].headers["X-Sig"] == secret
    leaks.assert_no_leaks(new, also={"the export": text, "the mistakes": error_output})


def test_applying_a_publication_updates_its_tool_and_withdraws_removed_offers(
    cli, stack, api, client, upstream
):
    def apply_publication(description, organizations):
        auth = {"type": "bearer", "token": "fake-token-1"}
        shared = {"tool": "api__t", "credential": "travels", "organizations": organizations}
        tool = {"name": "t", "http_url": upstream.url, "description": description, "auth": auth}
        files = {"publications": {"name": "p", **shared}, "api_connectors": tool}
        cli("apply", "-f", "-", stdin=json.dumps(files))
        return client.collection("publications").get("p")

    other = stack.create_organization_client()
    apply_publication("old", [])
    publication = apply_publication("new", [other.organization["name"]])
    assert publication["definition"]["description"] == "new"
    assert_created(other.post(f"/publications/{publication.id}/install", json={}))

    assert cli("export", key=other.key).stdout == "{}\n"
    copy = {"name": "p", "http_url": upstream.url, "description": "new"}
    guess = json.dumps(
        {"api_connectors": copy | {"auth": {"type": "bearer", "token": "fake-token-1"}}}
    )
    rejection = cli("apply", "-f", "-", "--dry-run", key=other.key, stdin=guess, fails=True)
    assert "This tool is installed" in rejection.error_text

    apply_publication("new", [])
    assert other.get("/tools").json()["data"] == []
