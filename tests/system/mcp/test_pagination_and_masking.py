"""Cursors of `tools/list`, and masking in upstream errors and tool definitions."""

import pytest

from tests.harness.api import STRING, build_object_schema, get_result_text
from tests.harness.mcp_calls import (
    call_toolset_tool,
    call_upstream_tool,
    create_record,
    post_mcp_request,
    register_mcp_server,
)
from tests.harness.mcp_scripted import build_rpc_error, build_text_result
from tests.harness.mcp_sdk import LEGACY, MODERN


def build_page(names, cursor):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    return {"tools": tools, "nextCursor": cursor}


@pytest.mark.parametrize(
    ("revision", "pages", "expected_names", "warning_count"),
    [
        (MODERN, {None: ("a", ""), "": ("b", None)}, "ab", 0),
        (LEGACY, {None: ("a", "")}, "a", 0),
        (MODERN, {None: ("ab", "same"), "same": ("ab", "same")}, "ab", 1),
        (MODERN, {None: ("a", "1"), "1": ("b", "2"), "2": ("a", "1")}, "ab", 1),
        (MODERN, {None: ("a", ""), "": ("a", "")}, "a", 1),
    ],
)
def test_pagination_lists_each_tool_once(
    api, start_scripted_server, revision, pages, expected_names, warning_count
):
    server = start_scripted_server(revision)
    server.on["tools/list"] = lambda r: build_page(*pages[r.json()["params"].get("cursor")])
    record = register_mcp_server(api, server.url)
    assert record["status"] == "ready"
    assert [tool["name"] for tool in record["tools"]] == list(expected_names)
    assert ["cursor" in warning for warning in record["warnings"]] == [True] * warning_count


def test_gateway_rejects_an_empty_cursor_in_the_stateless_revision(api):
    create_record(api, "toolsets", name="all", tools=["*"])
    assert post_mcp_request(api, "tools/list", {"cursor": ""}).json()["error"]["code"] == -32602
    assert "result" in post_mcp_request(api, "tools/list", {"cursor": None}).json()
    assert "result" in post_mcp_request(api, "tools/list", {"cursor": ""}, revision=LEGACY).json()


def test_upstream_error_does_not_leak_a_plain_value(api, start_scripted_server, leaks):
    server, team = start_scripted_server(), leaks.create_canary()
    register_mcp_server(
        api,
        server.url,
        headers={"X": "{@team}"},
        call_variables=build_object_schema("team", team=STRING),
    )
    server.on["tools/call"] = lambda request: build_rpc_error(request, -32603, f"{team} " * 500)
    assert get_result_text(call_upstream_tool(api, team=team)).endswith(": " + "[secret] " * 500)

    error = build_text_result(f"No {team}") | {"isError": True, "structuredContent": {"team": team}}
    server.on["tools/call"] = lambda _: error
    create_record(api, "toolsets", name="all", tools=["*"])
    result = call_toolset_tool(api, "mcp__crm__work", variables={"team": team})["result"]
    assert (get_result_text(result), result["structuredContent"]) == (
        "No [secret]",
        {"team": "[secret]"},
    )
    leaks.assert_no_leaks()


def test_short_secret_does_not_corrupt_tool_definitions(api, start_scripted_server):
    server = start_scripted_server()
    server.tools = [
        {
            "name": "string",
            "description": "Key: string",
            "inputSchema": build_object_schema(title=STRING),
        }
    ]
    register_mcp_server(api, server.url, auth={"type": "bearer", "token": "string"})
    tool = api.get("/tools/mcp__crm__string").json()
    assert tool["description"] == "Key: [secret]"
    assert tool["parameters"]["properties"] == {"title": STRING}
