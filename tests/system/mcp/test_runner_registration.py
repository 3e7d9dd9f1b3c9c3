"""The proxy's records of runner servers, against a mock of the runner's HTTP interface."""

import secrets

import pytest
from aiohttp import web

from tests.harness.api import assert_created, assert_rejected, get_result_text, post_call
from tests.harness.mcp_calls import call_upstream_tool, register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer
from tests.harness.polling import wait_until
from tests.harness.upstream import Upstream

RUNNER_TOKEN = secrets.token_hex(16)


class MockRunner:
    def __init__(self):
        self.upstream = Upstream()
        self.entries = []
        self.is_failing = False
        self.upstream.on("/servers", self._list_servers)
        self.server = ScriptedServer(self.upstream, path="/servers/crm/mcp")

    def add_entry(self, org):
        entry = {"name": "crm", "variables": ["customer_token"], "organizations": [org]}
        self.entries.append(entry)
        return entry

    def wait_for_polls(self, poll_count):
        def count_polls():
            return sum(request.path == "/servers" for request in self.upstream.requests)

        expected_count = count_polls() + poll_count
        wait_until(lambda: count_polls() >= expected_count)

    def _list_servers(self, request):
        return web.Response(status=503) if self.is_failing else {"servers": self.entries}


@pytest.fixture(scope="module")
def runner():
    mock_runner = MockRunner()
    yield mock_runner
    mock_runner.upstream.close()


@pytest.fixture(scope="module")
def egress_proxy():
    upstream = Upstream()
    yield upstream
    upstream.close()


@pytest.fixture(scope="module")
def stack(start_module_stack, runner, egress_proxy):
    return start_module_stack(
        ["gateway", "dispatch", "vault", "audit", "mcp-proxy"],
        {
            "SIDELANE_MCP_RUNNER_URL": runner.upstream.url,
            "SIDELANE_MCP_RUNNER_TOKEN": RUNNER_TOKEN,
            "SIDELANE_EGRESS_ALLOW": None,
            "SIDELANE_EGRESS_PROXY": egress_proxy.url,
            "SIDELANE_EGRESS_PROXY_RESOLVES": "true",
        },
    )


def wait_for_ready_record(api):
    wait_until(lambda: api.get("/mcp_servers/crm").json().get("status") == "ready")
    return api.get("/mcp_servers/crm").json()


@pytest.fixture(scope="module")
def hosted_api(stack, runner):
    # The entry precedes its organisation.
    runner.add_entry("hosted")
    organization = assert_created(
        stack.create_client().post("/organizations", json={"name": "hosted"})
    )
    api = stack.create_client(organization["key"])
    wait_for_ready_record(api)
    return api


def test_call_sends_token_organization_and_variables(stack, runner, hosted_api, leaks):
    assert assert_rejected(post_call(hosted_api, "mcp__crm__work"))[0] == (
        "tool_variables.customer_token"
    )
    value = leaks.create_canary()
    assert get_result_text(call_upstream_tool(hosted_api, customer_token=value)) == "work"
    headers = runner.server.filter_requests("tools/call")[-1].headers
    assert headers["authorization"] == f"Bearer {RUNNER_TOKEN}"
    assert headers["sidelane-organization"] == "hosted"
    assert headers["sidelane-variable-customer_token"] == value
    assert stack.create_client().get("/mcp_servers/crm").status_code == 404

    record = hosted_api.get("/mcp_servers/crm")
    assert record.json()["call_variables"]["properties"]["customer_token"]["x-secret"]
    leaks.watch_value(RUNNER_TOKEN, "runner token")
    leaks.watch_value(runner.upstream.url, "runner URL")
    leaks.assert_no_leaks(stack, also={"record": record.text})


def test_record_is_read_only(hosted_api):
    body = {"name": "crm", "url": "http://mcp-runner.invalid/servers/other/mcp"}
    assert hosted_api.patch("/mcp_servers/crm", json={"description": "x"}).status_code == 409
    assert hosted_api.delete("/mcp_servers/crm").status_code == 409
    assert hosted_api.post("/mcp_servers", json=body).status_code == 409
    declarations = [{"collection": "mcp_servers", "body": body}]
    response = hosted_api.post("/apply", json={"declarations": declarations})
    assert "SIDELANE_MCP_CONFIG" in assert_rejected(response)[1]
    publication = {
        "name": "p",
        "tool": "mcp__crm",
        "credential": "none",
        "organizations": ["default"],
    }
    assert "runner" in assert_rejected(hosted_api.post("/publications", json=publication))[1]
    assert hosted_api.get("/export", params={"collection": "mcp_servers"}).json()["data"] == []
    assert hosted_api.get("/mcp_servers/crm").json()["version"] == 1


def test_registered_server_cannot_reach_the_runner(stack, runner, hosted_api, egress_proxy):
    api, hosted_record = stack.create_organization_client(), wait_for_ready_record(hosted_api)
    direct = register_mcp_server(api, runner.server.url, "direct")
    assert "not a public address" in direct["last_error"]

    copied = register_mcp_server(api, hosted_record["url"], "copied", headers={"X-Copy": "1"})
    assert copied["status"] == "error"
    assert not any("x-copy" in request.headers for request in runner.upstream.requests)
    assert any("x-copy" in request.headers for request in egress_proxy.requests)
    assert not any("authorization" in request.headers for request in egress_proxy.requests)


def test_registered_server_keeps_its_name(stack, runner):
    api = stack.create_organization_client()
    registered = register_mcp_server(api, runner.server.url)
    runner.add_entry(api.organization["name"])
    wait_until(lambda: "already has this name" in stack.read_log("mcp-proxy"))
    assert api.get("/mcp_servers/crm").json()["url"] == registered["url"]
    assert api.delete("/mcp_servers/crm").status_code == 204
    assert wait_for_ready_record(api)["id"] != registered["id"]


def test_record_survives_an_outage_and_is_deleted_with_its_entry(stack, runner):
    api = stack.create_organization_client()
    entry = runner.add_entry(api.organization["name"])
    wait_for_ready_record(api)
    runner.is_failing = True
    runner.entries.remove(entry)
    runner.wait_for_polls(2)
    assert api.get("/mcp_servers/crm").status_code == 200
    runner.is_failing = False
    wait_until(lambda: api.get("/mcp_servers/crm").status_code == 404)


def test_records_are_deleted_when_the_runner_is_unconfigured(stack, hosted_api):
    stack.stop("mcp-proxy")
    stack.start("mcp-proxy", {"SIDELANE_MCP_RUNNER_URL": None})
    assert hosted_api.get("/mcp_servers/crm").status_code == 404
