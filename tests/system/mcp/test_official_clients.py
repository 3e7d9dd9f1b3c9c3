"""The official SDK on both sides of Sidelane."""

import asyncio

import pytest

from tests.harness.api import VALUES, build_orders_connector, get_result_text
from tests.harness.mcp_calls import (
    TOKEN_HEADER,
    VARIABLES_META_KEY,
    call_upstream_tool,
    create_record,
    register_mcp_server,
)
from tests.harness.mcp_sdk import LEGACY, MODERN, open_official_client
from tests.harness.polling import wait_until_async

ALL_BLOCK_TYPES = [
    {"type": "text", "text": "één", "annotations": {"audience": ["user"], "priority": 0.5}},
    {"type": "image", "data": "aW1hZ2U=", "mimeType": "image/png"},
    {"type": "audio", "data": "c291bmQ=", "mimeType": "audio/wav"},
    {"type": "resource", "resource": {"uri": "crm://note/1", "text": "a note"}},
    {"type": "resource", "resource": {"uri": "crm://file/1", "blob": "Ynl0ZXM="}},
    {"type": "resource_link", "uri": "crm://note/2", "name": "another"},
]
RICH_TOOL = {
    "title": "Everything",
    "description": "Returns every kind of content.",
    "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
    "outputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
    "annotations": {"readOnlyHint": True},
}
TOOLS = {
    "whoami": ({}, lambda context, _: context.request.headers["authorization"]),
    "rich": (
        RICH_TOOL,
        lambda _, arguments: {"content": ALL_BLOCK_TYPES, "structuredContent": arguments},
    ),
    "fail": ({}, lambda *_: {"content": [{"type": "text", "text": "No."}], "isError": True}),
}
UPSTREAMS = {
    "stateless, JSON": {"json_response": True},
    "stateless, events": {},
    "sessions, JSON": {"revision": LEGACY, "json_response": True},
    "sessions, events": {"revision": LEGACY},
    "handshake without sessions": {"revision": LEGACY, "stateless_http": True},
}


def dump_model(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def test_documented_crm_example_works(api, start_sdk_server):
    crm = start_sdk_server(TOOLS, path="/acme/mcp")
    record = register_mcp_server(
        api,
        crm.origin + "/{$workspace}/mcp",
        headers={"X-Api-Key": "{$api_key}", "Authorization": "Bearer {@customer_token}"},
        install_values={
            "workspace": {"type": "string", "value": "acme"},
            "api_key": {"type": "secret", "value": "fake-api-key-for-docs-0001"},
        },
        call_variables={
            "type": "object",
            "properties": {"customer_token": {"type": "string", "x-secret": True}},
            "required": ["customer_token"],
        },
        auth={"type": "none"},
    )
    assert record["status"] == "ready"
    assert record["install_values"]["api_key"]["has_value"] is True
    assert not any("authorization" in seen.headers for seen in crm.recorded_requests)

    assert (
        get_result_text(call_upstream_tool(api, "mcp__crm__whoami", **VALUES)) == "Bearer [secret]"
    )
    assert crm.recorded_requests[-1].headers["authorization"] == "Bearer fake-token-for-docs-0001"
    assert {seen.headers["x-api-key"] for seen in crm.recorded_requests} == {
        "fake-api-key-for-docs-0001"
    }


def test_documented_tools_call_example_works(api, upstream):
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    create_record(api, "toolsets", name="shop", tools=["api__orders"])
    params = {
        "name": "api__orders",
        "arguments": {"status": "open"},
        "_meta": {VARIABLES_META_KEY: VALUES},
    }
    example = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}

    response = api.post("/toolsets/shop/mcp", json=example).json()

    assert (response["id"], response["result"]["isError"]) == (7, False)
    [request] = upstream.requests
    assert request.raw_path == "/v1/accounts/A-10442/orders?status=open"
    assert request.headers["Authorization"] == "Bearer fake-token-for-docs-0001"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("kind", UPSTREAMS)
async def test_stateless_and_legacy_clients_reach_every_server_type(
    stack, api, upstream, start_sdk_server, kind, mode
):
    crm = start_sdk_server(TOOLS, **UPSTREAMS[kind])
    record = register_mcp_server(api, crm.url, **TOKEN_HEADER)
    assert record["protocol_version"] == UPSTREAMS[kind].get("revision", MODERN)
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    create_record(
        api, "toolsets", name="all", tools=["api__orders", {"name": "mcp__crm__*", "as": "*"}]
    )
    meta = {VARIABLES_META_KEY: VALUES}

    async with open_official_client(f"{stack.url}/toolsets/all/mcp", api.key, mode) as client:
        assert client.protocol_version == (MODERN if mode == "auto" else LEGACY)
        tools = {tool.name: dump_model(tool) for tool in (await client.list_tools()).tools}
        orders_result = await client.call_tool("api__orders", {"status": "open"}, meta=meta)
        rich = await client.call_tool("rich", {"n": 2**70}, meta=meta)
        failed = await client.call_tool("fail", meta=meta)
        rejected_result = await client.call_tool("whoami")
        crm.recorded_requests.clear()
        await client.call_tool("whoami", meta=meta)

    assert list(tools) == ["api__orders", "fail", "rich", "whoami"]
    assert tools["rich"] == {"name": "rich", **RICH_TOOL}
    assert "customer_token" not in str(tools) and "account_id" not in str(tools)
    assert orders_result.structured_content["raw_path"] == "/v1/accounts/A-10442/orders?status=open"
    assert [dump_model(block) for block in rich.content] == ALL_BLOCK_TYPES
    assert rich.structured_content == {"n": 2**70}
    assert (failed.is_error, failed.content[0].text) == (True, "No.")
    assert rejected_result.is_error
    assert rejected_result.content[0].text == "mcp__crm__whoami requires customer_token."
    [authorized_request] = [
        seen for seen in crm.recorded_requests if "authorization" in seen.headers
    ]
    assert authorized_request.method == "tools/call"
    assert authorized_request.headers["mcp-protocol-version"] == record["protocol_version"]
    assert "artific" not in str(authorized_request.message) and api.key not in str(
        authorized_request.headers
    )
    assert ("mcp-method" in authorized_request.headers) == (record["protocol_version"] == MODERN)


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_concurrent_calls_each_send_their_token(stack, api, start_sdk_server, revision):
    crm = start_sdk_server(TOOLS, revision=revision)
    register_mcp_server(api, crm.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"])

    async with open_official_client(f"{stack.url}/toolsets/all/mcp", api.key, "legacy") as client:

        def call_rich(n):
            meta = {VARIABLES_META_KEY: {"customer_token": f"token-number-{n}"}}
            return client.call_tool("mcp__crm__rich", {"n": n}, meta=meta)

        results = [
            await call_rich(0),
            await call_rich(1),
            *await asyncio.gather(*map(call_rich, range(2, 52))),
        ]

    assert [result.structured_content["n"] for result in results] == list(range(52))
    calls = [seen for seen in crm.recorded_requests if seen.method == "tools/call"]
    tokens_by_index = {
        request.message["params"]["arguments"]["n"]: request.headers["authorization"]
        for request in calls
    }
    assert (len(calls), tokens_by_index) == (52, {n: f"Bearer token-number-{n}" for n in range(52)})
    list_requests = [seen for seen in crm.recorded_requests if seen.method == "tools/list"]
    assert list_requests and not any("authorization" in seen.headers for seen in list_requests)


async def test_param_header_is_set_on_both_hops(stack, api, start_sdk_server):
    schema = {"type": "object", "properties": {"city": {"type": "string", "x-mcp-header": "City"}}}
    tools = {"at": ({"inputSchema": schema}, lambda _, arguments: arguments["city"])}
    crm = start_sdk_server(tools)
    register_mcp_server(api, crm.url)
    create_record(api, "toolsets", name="all", tools=["*"])

    async with open_official_client(f"{stack.url}/toolsets/all/mcp", api.key) as client:
        await client.list_tools()
        result = await client.call_tool("mcp__crm__at", {"city": "Zürich"})
    assert result.content[0].text == "Zürich"
    assert crm.recorded_requests[-1].headers["mcp-param-city"] == "=?base64?WsO8cmljaA==?="

    schema["properties"]["city"]["x-mcp-header"] = "Town"
    assert get_result_text(call_upstream_tool(api, "mcp__crm__at", {"city": "Delft"})) == "Delft"
    assert crm.recorded_requests[-1].headers["mcp-param-town"] == "Delft"


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_client_disconnect_cancels_upstream_call(stack, api, start_sdk_server, revision):
    steps = []

    async def wait(*_):
        steps.append("started")
        try:
            await asyncio.sleep(60)
        finally:
            steps.append("stopped")

    register_mcp_server(
        api, start_sdk_server({"wait": ({}, wait)}, revision=revision).url, timeout_seconds=120
    )
    create_record(api, "toolsets", name="all", tools=["*"])

    async with open_official_client(f"{stack.url}/toolsets/all/mcp", api.key) as client:
        call_task = asyncio.create_task(client.call_tool("mcp__crm__wait"))
        await wait_until_async(lambda: steps == ["started"])
        call_task.cancel()
        await wait_until_async(lambda: steps == ["started", "stopped"])


def test_revision_is_renegotiated_after_server_restart(api, start_sdk_server):
    crm = start_sdk_server(TOOLS, revision=LEGACY)
    register_mcp_server(api, crm.url)
    for options in [UPSTREAMS["sessions, JSON"], {}, UPSTREAMS["sessions, events"]]:
        assert not call_upstream_tool(api, "mcp__crm__rich")["is_error"]
        crm.close()
        crm = start_sdk_server(TOOLS, port=crm.port, **options)
    assert not call_upstream_tool(api, "mcp__crm__rich")["is_error"]
