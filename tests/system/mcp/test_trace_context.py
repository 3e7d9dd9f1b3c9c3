"""Trace context reaches connectors and MCP servers, unless their declaration prevents it."""

import re
import secrets

import pytest

from tests.harness.api import call_tool_ok, create_connector
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.mcp_sdk import LEGACY, MODERN

PARENT_ID = "1" * 16


def call_in_new_trace(api, tool):
    """Call `tool`, and return the pattern of a `traceparent` that continues the call's trace."""
    trace_id = secrets.token_hex(16)
    call_tool_ok(api, tool, headers={"traceparent": f"00-{trace_id}-{PARENT_ID}-01"})
    return re.compile(rf"00-{trace_id}-(?!{PARENT_ID})[0-9a-f]{{16}}-01")


def test_connector_receives_trace_context(api, upstream):
    create_connector(api, upstream.url)
    create_connector(api, upstream.url, "off", propagate_trace_context=False)
    create_connector(api, upstream.url, "own", request={"headers": {"TraceParent": "declared"}})
    pattern, *_ = [call_in_new_trace(api, f"api__{name}") for name in ("t", "off", "own")]
    default, disabled, declared = (request.headers for request in upstream.requests)
    assert pattern.fullmatch(default["traceparent"])
    assert "traceparent" not in disabled
    assert declared.getall("traceparent") == ["declared"]


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_mcp_server_receives_trace_context(api, start_scripted_server, revision):
    server = start_scripted_server(revision)
    register_mcp_server(api, server.url)
    register_mcp_server(api, server.url, "off", propagate_trace_context=False)
    register_mcp_server(api, server.url, "own", headers={"TraceParent": "declared"})
    pattern, *_ = [call_in_new_trace(api, f"mcp__{name}__work") for name in ("crm", "off", "own")]
    default, disabled, declared = (
        (
            request.headers.getall("traceparent", []),
            request.json()["params"].get("_meta", {}).get("traceparent"),
        )
        for request in server.filter_requests("tools/call")
    )
    assert pattern.fullmatch(default[1]) and default[0] == [default[1]]
    assert disabled == ([], None)
    assert declared == (["declared"], None)
