"""`router: true` for MCP clients."""

import pytest

from tests.harness.api import (
    STRING,
    VALUES,
    build_object_schema,
    build_orders_connector,
    create_connector,
    create_key_client,
    get_result_text,
)
from tests.harness.mcp_calls import (
    VARIABLES_META_KEY,
    call_toolset_tool,
    create_record,
    list_toolset_tools,
)
from tests.harness.mcp_sdk import open_official_client


@pytest.fixture(autouse=True)
def toolset(api, upstream):
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    parameters = build_object_schema(region=STRING | {"x-mcp-header": "Region"})
    create_connector(api, upstream.url, "stock", description="Items.", parameters=parameters)
    create_record(api, "toolsets", name="all", tools=[{"name": "api__*", "as": "*"}], router=True)


def route_call(api, tool, **arguments):
    request = {"tool": tool, "arguments": arguments}
    return call_toolset_tool(api, "core__call_tool", request, VALUES)["result"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_official_client_searches_and_calls(stack, api, upstream, mode):
    async with open_official_client(f"{stack.url}/toolsets/all/mcp", api.key, mode) as client:
        listed = await client.list_tools()
        search_result = await client.call_tool("core__search_tools", {"query": "open orders"})
        [match] = search_result.structured_content["tools"]
        result = await client.call_tool(
            "core__call_tool",
            {"tool": match["name"], "arguments": {"status": "open"}},
            meta={VARIABLES_META_KEY: VALUES},
        )
    assert [tool.name for tool in listed.tools] == ["core__search_tools", "core__call_tool"]
    assert (match["name"], list(match["parameters"]["properties"])) == ("orders", ["status"])
    assert result.structured_content["headers"]["authorization"] == "Bearer [secret]"
    assert upstream.requests[0].raw_path == "/v1/accounts/A-10442/orders?status=open"


def test_key_policy_applies_to_search_and_calls(stack, api, upstream, wait_until):
    client = create_key_client(stack, api, policy={"tools": ["api__stock"]})
    search_result = call_toolset_tool(client, "core__search_tools", {"query": ""})["result"]
    assert [tool["name"] for tool in search_result["structuredContent"]["tools"]] == ["stock"]
    assert not route_call(client, "stock", region="é")["isError"]
    assert route_call(client, "orders") == route_call(client, "unknown")
    assert len(upstream.requests) == 1
    assert wait_until(lambda: api.get("/audit?tool=api__stock").json()["data"])


def test_invalid_calls_are_tool_errors(api, upstream):
    for name, arguments in (
        ("core__call_tool", {}),
        ("core__call_tool", {"tool": "core__call_tool"}),
        ("core__call_tool", {"tool": "orders", "tool_variables": VALUES}),
        ("core__search_tools", {"query": 1}),
    ):
        assert call_toolset_tool(api, name, arguments)["result"]["isError"]
    assert "status" in get_result_text(route_call(api, "orders", status=1))
    assert upstream.requests == []


def test_members_are_still_callable_and_core_tools_need_the_option(api):
    assert not call_toolset_tool(api, "orders", {}, VALUES)["result"]["isError"]
    assert "error" in call_toolset_tool(api, "core__run_code", {"code": "1"})
    api.patch("/toolsets/all", json={"router": False}).raise_for_status()
    assert list(list_toolset_tools(api)) == ["orders", "stock"]
    assert "error" in call_toolset_tool(api, "core__call_tool", {"tool": "stock"})
