"""A step's retries wait for the upstream's `Retry-After`."""

import time

from aiohttp import web

from tests.harness.api import call_tool_ok, create_connector, get_result_text
from tests.harness.composite_tools import create_record
from tests.harness.mcp_calls import register_mcp_server

STEPS = [{"id": "a", "tool": "api__t", "retries": 5}]


def test_retry_is_not_sent_before_retry_after(api, upstream):
    times = []

    def respond(_):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "2"}) if len(times) == 1 else "ok"

    upstream.default = respond
    create_connector(api, upstream.url, response_headers=[])
    create_record(api, "workflows", name="t", steps=STEPS)
    assert call_tool_ok(api, "workflow__t")["structured_content"] == {"a": "ok"}
    assert times[1] - times[0] >= 1.99


def test_retry_after_of_an_mcp_server_is_honoured(api, start_scripted_server):
    server = start_scripted_server()
    server.on["tools/call"] = lambda _: web.Response(status=429, headers={"Retry-After": "86400"})
    register_mcp_server(api, server.url)
    create_record(api, "workflows", name="t", steps=[STEPS[0] | {"tool": "mcp__crm__work"}])
    assert "Retry-After exceeds" in get_result_text(call_tool_ok(api, "workflow__t"))
    assert len(server.filter_requests("tools/call")) == 1


def test_step_fails_if_retry_after_exceeds_the_timeout(api, upstream):
    upstream.default = lambda _: web.Response(status=503, headers={"Retry-After": "86400"})
    create_connector(api, upstream.url)
    create_record(api, "workflows", name="t", steps=STEPS)
    assert "Retry-After exceeds" in get_result_text(call_tool_ok(api, "workflow__t"))
    assert len(upstream.requests) == 1
