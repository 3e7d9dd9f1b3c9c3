"""Registering an MCP server, and reading its tool list."""

import asyncio

import pytest
from aiohttp import web

from tests.harness.api import get_result_text
from tests.harness.mcp_calls import (
    TOKEN_HEADER,
    call_upstream_tool,
    create_record,
    list_toolset_tools,
    register_mcp_server,
    wait_for_mcp_server,
)
from tests.harness.mcp_scripted import build_rpc_error, build_text_result
from tests.harness.mcp_sdk import LEGACY, MODERN

URL = "https://mcp.example/mcp"
PLAIN = {"call_variables": {"properties": {"team": {"type": "string"}}}}
SECRET = {"install_values": {"key": {"type": "secret", "value": "fake-api-key-0001"}}}
BEARER = {"auth": {"type": "bearer", "token": "fake-token-0001"}}


def build_tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def get_tool_names(record):
    return [entry["name"] for entry in record["tools"]]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"url": URL + "/{@team}", "headers": {"X": "{@team}"}, **PLAIN}, "call_variables"),
        ({"url": URL + "?team={@team}", **PLAIN}, "call_variables"),
        ({"url": "https://{@team}.example/mcp", **PLAIN}, "call_variables"),
        (PLAIN, "call_variables"),
        ({"headers": {"X": "{@team}"}}, "call_variables"),
        ({"url": URL + "?key={$key}", **SECRET}, "install_values"),
        ({"headers": {"authorization": "Basic x"}, **BEARER}, "headers"),
        (
            {
                "headers": {"X-Key": "x"},
                "auth": {"type": "api_key", "header": "x-key", "value": "v"},
            },
            "headers",
        ),
        *(
            ({"headers": {name: "x"}}, "headers")
            for name in ["cookie", "Proxy-Authorization", "MCP-Session-Id", "Host", "Accept"]
        ),
        ({"url": "ftp://mcp.example"}, "url"),
        ({"name": "a__b"}, "name"),
        ({"name": "a_"}, "name"),
    ],
)
def test_invalid_server_is_rejected_with_field_name(api, fields, field):
    response = api.post("/mcp_servers", json={"name": "crm", "url": URL, **fields})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)
    assert api.get("/mcp_servers").json()["data"] == []


def test_update_replaces_all_headers_and_can_retain_a_secret(api, start_scripted_server):
    crm = start_scripted_server()
    register_mcp_server(api, crm.url, headers={"X-Key": "{$key}", "X-Old": "1"}, **SECRET)
    change = {"headers": {"X-New": "{$key}"}, "install_values": {"key": {"$keep": True}}}

    assert api.patch("/mcp_servers/crm", json=change).json()["version"] == 2

    assert not call_upstream_tool(api)["is_error"]
    headers = crm.filter_requests("tools/call")[0].headers
    assert (headers["X-New"], "X-Old" in headers, "X-Key" in headers) == (
        "fake-api-key-0001",
        False,
        False,
    )
    assert [entry["version"] for entry in api.get("/mcp_servers/crm/versions").json()["data"]] == [
        2,
        1,
    ]
    assert api.patch("/mcp_servers/crm", json={"url": URL}).status_code == 422
    assert api.patch("/mcp_servers/crm", json=wait_for_mcp_server(api)).status_code == 200


@pytest.mark.parametrize("revision", [MODERN, LEGACY, "2025-06-18", "2025-03-26", "2024-11-05"])
def test_every_page_is_listed_and_callable(api, start_scripted_server, revision):
    crm = start_scripted_server(revision)

    def list_page(request):
        start = int(request.json()["params"].get("cursor", 0))
        cursor_field = {"nextCursor": str(start + 2)} if start < 4 else {}
        return {"tools": [build_tool(name) for name in "abcde"[start : start + 2]], **cursor_field}

    crm.on["tools/list"] = list_page
    record = register_mcp_server(api, crm.url)

    assert (get_tool_names(record), record["protocol_version"]) == (list("abcde"), revision)
    assert [
        get_result_text(call_upstream_tool(api, f"mcp__crm__{name}")) for name in "abcde"
    ] == list("abcde")


def test_invalid_tools_do_not_affect_valid_tools(api, upstream, start_scripted_server):
    crm = start_scripted_server()
    node = {"type": "object", "properties": {"children": {"items": {"$ref": "#/$defs/Node"}}}}
    tree = {
        "type": "object",
        "properties": {"root": {"$ref": "#/$defs/Node"}},
        "$defs": {"Node": node},
    }
    crm.tools = [
        build_tool("boolean", inputSchema={"type": "object", "properties": {"x": True}}),
        build_tool("empty", inputSchema={}),
        build_tool("remote", inputSchema={"type": "object", "$ref": f"{upstream.url}/schema"}),
        build_tool("tree", inputSchema=tree),
        build_tool("two words"),
        "no tool at all",
    ]
    record = register_mcp_server(api, crm.url)
    create_record(api, "toolsets", name="all", tools=[{"name": "mcp__crm__*", "as": "*"}])

    *plain, renamed = get_tool_names(record)
    assert (plain, len(record["warnings"])) == (["boolean", "empty", "tree"], 4)
    assert upstream.requests == []
    assert get_result_text(call_upstream_tool(api, f"mcp__crm__{renamed}")) == "two words"
    assert get_result_text(call_upstream_tool(api, "mcp__crm__boolean", {"x": 1})) == "boolean"
    assert list_toolset_tools(api)["tree"]["inputSchema"] == tree
    assert list_toolset_tools(api, revision=LEGACY)["boolean"]["inputSchema"]["properties"] == {
        "x": {}
    }
    for child, status in ({"children": [{}]}, 200), ({"children": [7]}, 422):
        body = {"arguments": {"root": {"children": [child]}}}
        assert api.post("/tools/mcp__crm__tree/call", json=body).status_code == status


@pytest.mark.parametrize("events", [False, True])
def test_two_megabyte_list_and_result_are_delivered(api, start_scripted_server, events):
    crm, large = start_scripted_server(events=events), "x" * 2_000_000
    crm.tools = [build_tool("work", description=large)]
    crm.on["tools/call"] = lambda _: build_text_result(large)
    register_mcp_server(api, crm.url)
    create_record(api, "toolsets", name="all", tools=["*"])

    assert list_toolset_tools(api)["mcp__crm__work"]["description"] == large
    assert get_result_text(call_upstream_tool(api)) == large


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda _: web.Response(status=500), "answered HTTP 500."),
        (lambda _: web.Response(text="<html>"), "Is its URL an MCP endpoint?"),
        (lambda request: build_rpc_error(request, -32603, "Out of order."), "Out of order."),
        (lambda _: {"tools": None}, "without a list of tools"),
        (lambda _: {"tools": [], "nextCursor": "again"}, "the same page again"),
        (lambda _: {"tools": [build_tool("big", description="x" * 2**23)]}, "limit of 8 MiB"),
        (lambda _: {"tools": [0] * 20_001}, "limit of 20000 tools"),
    ],
)
def test_failed_refresh_reports_cause_and_retains_previous_list(
    api, start_scripted_server, handler, cause
):
    crm = start_scripted_server()
    register_mcp_server(api, crm.url)
    working_handler, crm.on["tools/list"] = crm.on["tools/list"], handler

    record = api.post("/mcp_servers/crm/refresh").json()
    assert (record["status"], get_tool_names(record)) == ("error", ["work"])
    assert cause in record["last_error"]
    assert not call_upstream_tool(api)["is_error"]

    crm.on["tools/list"], crm.tools = working_handler, [build_tool("new")]
    record = api.post("/mcp_servers/crm/refresh").json()
    assert (record["status"], record["last_error"], get_tool_names(record)) == (
        "ready",
        None,
        ["new"],
    )
    assert api.post("/tools/mcp__crm__work/call").status_code == 404


def test_unresponsive_server_is_pending_and_does_not_block_others(api, start_scripted_server):
    stalled = start_scripted_server()
    stalled.on["tools/list"] = lambda _: asyncio.sleep(600)
    create_record(api, "mcp_servers", name="stalled", url=stalled.url, timeout_seconds=300)

    assert register_mcp_server(api, start_scripted_server().url)["status"] == "ready"
    assert api.get("/mcp_servers/stalled").json()["status"] == "pending"
    api.patch("/mcp_servers/stalled", json={"timeout_seconds": 0.2})
    assert "within 0.2 seconds" in wait_for_mcp_server(api, "stalled")["last_error"]


def test_failed_list_fetch_is_retried_automatically(api, start_scripted_server, wait_until):
    crm = start_scripted_server()
    working_handler, crm.on["tools/list"] = crm.on["tools/list"], lambda _: web.Response(status=503)
    assert register_mcp_server(api, crm.url, **TOKEN_HEADER)["status"] == "error"
    crm.on["tools/list"] = working_handler
    wait_until(lambda: wait_for_mcp_server(api)["status"] == "ready")


def test_deleting_a_server_removes_its_tools_sessions_and_list(
    stack, api, start_scripted_server, wait_until
):
    crm = start_scripted_server(LEGACY)
    record = register_mcp_server(api, crm.url)
    call_upstream_tool(api)
    with stack.create_organization_client() as other:
        assert other.post("/mcp_servers/crm/refresh").status_code == 404
        assert other.post("/tools/mcp__crm__work/call").status_code == 404

    assert api.delete("/mcp_servers/crm").status_code == 204

    assert api.get("/tools").json()["data"] == []
    wait_until(lambda: not crm.sessions)
    wait_until(lambda: not stack.db.records.find_one({"name": record["id"]}))
