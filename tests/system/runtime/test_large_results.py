"""Results that are read in a worker process."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    TOKEN,
    build_object_schema,
    call_tool_ok,
    create_connector,
    get_result_text,
)
from tests.harness.mcp_calls import (
    TOKEN_HEADER,
    call_toolset_tool,
    create_record,
    register_mcp_server,
)
from tests.harness.mcp_scripted import build_text_result

VARIABLES = {"customer_token": TOKEN}
ROWS = [{"id": number, "note": "é\n"} for number in range(20_000)]


def create_connector_with_token(api, url, name="t"):
    call_variables = build_object_schema("customer_token", customer_token=SECRET)
    headers = {"X-Token": "{@customer_token}"}
    create_connector(api, url, name, request={"headers": headers}, call_variables=call_variables)


@pytest.mark.parametrize("tool", ["api__t", "api__undeclared"])
def test_large_result_of_a_connector_is_masked(api, upstream, tool):
    upstream.default = lambda _: {"rows": ROWS, "token": TOKEN}
    create_connector_with_token(api, upstream.url)
    create_connector(api, upstream.url, "undeclared")

    result = call_tool_ok(api, tool, variables=VARIABLES)

    expected = {"rows": ROWS, "token": "[secret]"}
    assert result["structured_content"] == json.loads(get_result_text(result)) == expected


@pytest.mark.parametrize("events", [False, True])
def test_large_result_of_an_mcp_server_is_masked(api, start_scripted_server, events):
    crm, value = start_scripted_server(events=events), {"rows": ROWS, "token": TOKEN}
    crm.on["tools/call"] = lambda _: (
        build_text_result(json.dumps(value)) | {"structuredContent": value}
    )
    register_mcp_server(api, crm.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"])

    result = call_toolset_tool(api, "mcp__crm__work", {}, VARIABLES, revision="2025-03-26")[
        "result"
    ]

    expected = {"rows": ROWS, "token": "[secret]"}
    assert result["structuredContent"] == json.loads(get_result_text(result)) == expected


def test_large_message_that_is_not_json_is_a_failed_call(api, start_scripted_server):
    crm = start_scripted_server()
    crm.on["tools/call"] = lambda _: web.json_response(text=json.dumps({"rows": ROWS})[:-1])
    register_mcp_server(api, crm.url)
    assert "not valid JSON" in get_result_text(call_tool_ok(api, "mcp__crm__work"))


@pytest.mark.timing
async def test_small_calls_proceed_while_a_large_result_is_masked(stack, api, upstream):
    upstream.on("/large", lambda _: "\\" * 2**22 + f" {TOKEN}")
    create_connector_with_token(api, upstream.url + "/large", "large")
    create_connector_with_token(api, upstream.url)
    body, clock, latencies = {"tool_variables": VARIABLES}, asyncio.get_running_loop().time, []
    async with stack.create_async_client(api.key) as client:
        large = asyncio.create_task(client.post("/tools/api__large/call", json=body))
        while not large.done():
            started_at = clock()
            assert (await client.post("/tools/api__t/call", json=body)).status_code == 200
            latencies.append(clock() - started_at)

    assert get_result_text(large.result().json()) == "\\" * 2**22 + " [secret]"
    # On a blocked loop, one small call waits for nearly all of the large one.
    assert max(latencies) < sum(latencies) / 2
