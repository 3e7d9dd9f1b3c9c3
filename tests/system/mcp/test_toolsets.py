"""A toolset as an MCP server."""

import secrets

import pytest

from tests.harness.api import VALUES, build_orders_connector, get_result_text
from tests.harness.mcp_calls import (
    call_toolset_tool,
    create_record,
    list_toolset_tools,
    post_mcp_request,
    register_mcp_server,
)
from tests.harness.mcp_sdk import LEGACY, MODERN, open_official_client

ENDPOINT = "/toolsets/all/mcp"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture(autouse=True)
def toolset(api, upstream):
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    create_record(api, "api_connectors", name="stock", http_url=f"{upstream.url}/stock")
    create_record(api, "toolsets", name="all", description="The shop.", tools=["*"])


def test_members_are_renamed_and_track_catalog_changes(api, upstream):
    members = [{"name": "api__orders", "as": "open_orders"}, {"name": "api__*", "as": "shop_*"}]
    record = api.patch("/toolsets/all", json={"tools": members, "router": True}).json()
    assert (record["tools"], record["router"]) == (members, True)
    api.patch("/toolsets/all", json={"router": False})
    assert list(list_toolset_tools(api)) == ["open_orders", "shop_stock"]
    assert not call_toolset_tool(api, "open_orders", variables=VALUES)["result"]["isError"]
    assert call_toolset_tool(api, "api__stock")["error"]["code"] == -32602

    create_record(api, "api_connectors", name="new", http_url=upstream.url)
    assert api.delete("/api_connectors/stock").status_code == 204
    assert list(list_toolset_tools(api)) == ["open_orders", "shop_new"]

    create_record(api, "mcp_servers", name="crm", url=f"{upstream.url}/mcp")
    api.patch("/toolsets/all", json={"tools": [*members, "mcp__crm__absent"]})
    record = api.patch("/toolsets/all", json={"description": "Edited."}).json()
    assert record["warnings"] == ["mcp__crm__absent is not a tool."]


@pytest.mark.parametrize(
    "tools",
    [
        ["api__ordres"],
        ["mcp__nobody__work"],
        [{"name": "api__*", "as": "one"}],
        [{"name": "api__stock", "as": "two words"}],
        [{"name": "api__stock", "as": "same"}, {"name": "api__orders", "as": "same"}],
        [{"name": "api__stock", "alias": "stock"}],
        "api__stock",
    ],
)
def test_invalid_member_is_rejected(api, tools):
    response = api.post("/toolsets", json={"name": "bad", "tools": tools})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "tools")


def test_forbidden_tool_is_indistinguishable_from_unknown_tool(stack, api, upstream, wait_until):
    api.patch("/toolsets/all", json={"tools": [{"name": "api__*", "as": "*"}]})
    limited = stack.create_client(
        create_record(api, "keys", policy={"tools": ["api__stock"]})["key"]
    )

    assert list(list_toolset_tools(limited)) == ["stock"]
    assert call_toolset_tool(limited, "orders", variables=VALUES) == call_toolset_tool(
        limited, "absent"
    )
    assert upstream.requests == []
    assert list(list_toolset_tools(api)) == ["orders", "stock"]
    wait_until(lambda: '"forbidden"' in api.get("/audit").text)


@pytest.mark.parametrize(
    ("variables", "arguments", "expected_message"),
    [
        ({"account_id": "A-1"}, {}, "api__orders requires customer_token."),
        (VALUES | {"account_id": 7}, {}, "account_id must be of type string"),
        (VALUES | {"account_id": ".."}, {}, "account_id"),
        (VALUES | {"more": {"nested": 1}}, {}, "flat object"),
        (["account_id"], {}, "flat object"),
        (VALUES, {"status": 7}, "arguments.status"),
        (None, VALUES, "api__orders requires account_id."),
    ],
)
@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_rejected_call_returns_error_result_and_is_not_executed(
    api, upstream, revision, variables, arguments, expected_message
):
    result = call_toolset_tool(api, "api__orders", arguments, variables, revision=revision)[
        "result"
    ]
    assert result["isError"] and expected_message in get_result_text(result)
    assert upstream.requests == []


def test_non_object_meta_returns_error_result(api):
    response = post_mcp_request(
        api, "tools/call", {"name": "api__stock", "_meta": "values"}, revision=LEGACY
    )
    assert "flat object" in get_result_text(response.json()["result"])


async def test_a_key_with_bound_values_needs_no_meta(stack, api, upstream):
    key = create_record(api, "keys", tool_variables=VALUES)["key"]
    async with open_official_client(stack.url + ENDPOINT, key) as client:
        assert client.instructions == "The shop."
        assert not (await client.call_tool("api__orders")).is_error
    assert upstream.requests[0].path == "/v1/accounts/A-10442/orders"

    other_account = call_toolset_tool(
        stack.create_client(key), "api__orders", variables={"account_id": "A-2"}
    )
    assert other_account["result"]["isError"] and len(upstream.requests) == 1

    token = {"customer_token": VALUES["customer_token"]}
    key = create_record(api, "keys", tool_variables=token, open_variables=["account_id"])["key"]
    call_toolset_tool(stack.create_client(key), "api__orders", variables={"account_id": "A-2"})
    assert upstream.requests[1].path == "/v1/accounts/A-2/orders"


@pytest.mark.parametrize("revision", [LEGACY, "2025-06-18", "2025-03-26", "2024-11-05"])
def test_an_older_client_gets_what_its_revision_defines(api, start_scripted_server, revision):
    crm, link = start_scripted_server(), {"type": "resource_link", "uri": "a://b", "name": "b"}
    crm.tools[0]["outputSchema"] = {"type": "array"}
    crm.on["tools/call"] = lambda _: {"content": [link], "structuredContent": [1]}
    register_mcp_server(api, crm.url)

    initialize_response = post_mcp_request(
        api, "initialize", {"protocolVersion": revision}, revision=revision
    )
    result = call_toolset_tool(api, "mcp__crm__work", revision=revision)["result"]

    assert initialize_response.json()["result"]["protocolVersion"] == revision
    # The requests of this test omit it, so it is optional.
    assert initialize_response.headers["mcp-session-id"]
    assert "outputSchema" not in list_toolset_tools(api, revision=revision)["mcp__crm__work"]
    assert "structuredContent" not in result and "a://b" in str(result)
    assert (result["content"] == [link]) == (revision >= "2025-06-18")
    assert call_toolset_tool(api, "mcp__crm__work")["result"]["structuredContent"] == [1]


def test_batch_is_handled_and_counts_against_rate_limit(stack, api):
    batch = [PING, {"jsonrpc": "2.0", "method": "notifications/initialized"}, PING | {"id": "b"}]
    assert [response["id"] for response in api.post(ENDPOINT, json=batch).json()] == [1, "b"]
    assert (
        api.post(ENDPOINT, json=batch, headers={"mcp-protocol-version": LEGACY}).status_code == 400
    )
    limited = stack.create_client(
        create_record(api, "keys", policy={"requests_per_minute": 2})["key"]
    )
    assert limited.post(ENDPOINT, json=batch).status_code == 429


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 400, -32700),
        (b"", 400, -32700),
        (b"[]", 400, -32600),
        (b"7", 400, -32600),
        (b'{"id":1,"method":"ping"}', 400, -32600),
        (b'{"jsonrpc":"2.0","method":"tools/call"}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"prompts/list"}', 200, -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call"}', 200, -32602),
    ],
)
def test_malformed_message_returns_jsonrpc_error(api, body, status, code):
    response = api.post(ENDPOINT, content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


def test_endpoint_validates_method_origin_revision_and_key(stack, api):
    for path in ENDPOINT, f"{ENDPOINT}/", f"/v1{ENDPOINT}":
        assert api.post(path, json=PING).json()["result"] == {}
    assert api.get(ENDPOINT).status_code == api.delete(ENDPOINT).status_code == 405
    assert api.post(ENDPOINT, json=PING, headers={"Origin": "https://a.example"}).status_code == 403
    assert (
        post_mcp_request(api, "tools/list", headers={"mcp-method": "ping"}).json()["error"]["code"]
        == -32020
    )
    assert post_mcp_request(api, "ping", revision="2099-01-01").json()["error"]["code"] == -32022
    reader = create_record(api, "keys", scopes=["read"])["key"]
    for key, status in (
        ("sl_unknown", 401),
        (reader, 403),
        (stack.create_organization_client().key, 404),
    ):
        assert stack.create_client(key).post(ENDPOINT, json=PING).status_code == status


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_a_call_continues_the_trace_in_its_meta(api, upstream, revision):
    create_record(api, "api_connectors", name="t", http_url=upstream.url)
    in_meta, in_header = secrets.token_hex(16), secrets.token_hex(16)
    header = {"traceparent": f"00-{in_header}-{'1' * 16}-01"}
    for traceparent, trace in (f"00-{in_meta}-{'2' * 16}-01", in_meta), ("not valid", in_header):
        params = {"name": "api__t", "_meta": {"traceparent": traceparent}}
        response = post_mcp_request(api, "tools/call", params, revision=revision, headers=header)

        assert response.headers["x-trace-id"] == trace
        [recorded] = api.get(f"/traces/{trace}").json()["tool_calls"]
        assert recorded["tool"] == "api__t"
