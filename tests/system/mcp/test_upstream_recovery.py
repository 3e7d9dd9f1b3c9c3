"""Expired sessions, resumed streams, failures of accepted calls, and the HTTP+SSE transport."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.harness.api import get_result_text
from tests.harness.mcp_calls import call_upstream_tool, create_record, register_mcp_server
from tests.harness.mcp_scripted import (
    build_rpc_error,
    build_rpc_response,
    build_text_result,
    encode_sse_event,
)
from tests.harness.mcp_sdk import LEGACY
from tests.harness.polling import wait_until


def build_stream_response(body):
    return web.Response(body=body, content_type="text/event-stream")


@pytest.mark.parametrize(
    ("message", "expected_session_count"),
    [("Invalid or expired session", 2), ("Session not found", 2), ("Invalid date for session", 1)],
)
def test_session_error_in_http_200_is_not_retried_and_replaces_the_session(
    api, start_scripted_server, message, expected_session_count
):
    server = start_scripted_server(LEGACY)
    register_mcp_server(api, server.url)
    server.on["tools/call"] = lambda request: build_rpc_error(request, -32602, message)
    assert call_upstream_tool(api)["is_error"]
    assert len(server.filter_requests("tools/call")) == 1

    server.on["tools/call"] = lambda _: build_text_result("done")
    assert not call_upstream_tool(api)["is_error"]
    sessions = {call.headers["mcp-session-id"] for call in server.filter_requests("tools/call")}
    assert len(sessions) == expected_session_count


@pytest.mark.parametrize("block", [b"id: 1\nretry: 1200\ndata:\n\n", b"id: 1\nretry: 1200\n\n"])
def test_stream_is_not_resumed_before_its_retry_interval(api, start_scripted_server, block):
    server, timestamps = start_scripted_server(LEGACY), []
    register_mcp_server(api, server.url)

    def close_stream(request):
        timestamps.append(time.monotonic())
        return build_stream_response(block)

    def resume_stream(request):
        timestamps.append(time.monotonic())
        [call] = server.filter_requests("tools/call")
        response = build_rpc_response(call, build_text_result("done"))
        return build_stream_response(encode_sse_event(response))

    server.on |= {"tools/call": close_stream, "GET": resume_stream}
    assert not call_upstream_tool(api)["is_error"]
    assert timestamps[1] - timestamps[0] >= 1.19


@pytest.mark.parametrize(
    ("status", "event", "expected_text"),
    [
        (404, b"endpoint", "SIDELANE_MCP_CONFIG"),
        (405, b"endpoint", "HTTP+SSE"),
        (404, b"message", "HTTP 404"),
    ],
)
def test_legacy_sse_url_is_named_in_the_error(api, upstream, status, event, expected_text):
    def handle_request(request):
        if request.method == "GET":
            return build_stream_response(b"event: %b\ndata: /messages\n\n" % event)
        return web.Response(status=status)

    upstream.on("/sse", handle_request)
    assert expected_text in register_mcp_server(api, f"{upstream.url}/sse")["last_error"]


def test_http_401_in_a_later_round_does_not_restart_the_call(api, upstream, start_scripted_server):
    def reject_second_round(request):
        if "requestState" in request.json()["params"]:
            return web.Response(status=401)
        return {"resultType": "input_required", "requestState": "state"}

    server = start_scripted_server()
    server.on["tools/call"] = reject_second_round
    upstream.on("/token", lambda _: {"access_token": "access-token-1"})
    client = {"token_url": f"{upstream.url}/token", "client_id": "id", "client_secret": "a-secret"}
    register_mcp_server(api, server.url, auth={"type": "oauth2_client_credentials", **client})

    text = get_result_text(call_upstream_tool(api))

    calls = server.filter_requests("tools/call")
    assert [call.json()["params"].get("requestState") for call in calls] == [None, "state"]
    assert "may have run" in text and "HTTP 401" in text


@pytest.mark.parametrize("failure", ["unreachable", "http_503", "jsonrpc_error"])
def test_workflow_does_not_retry_a_task_after_a_polling_failure(
    api, start_scripted_server, failure
):
    def get_task(request):
        if len(server.filter_requests("tasks/get")) == 1:
            return {"status": "working", "pollIntervalMs": 100}
        if failure == "jsonrpc_error":
            return build_rpc_error(request, -32602, "Unknown task.")
        return web.Response(status=503)

    server = start_scripted_server()
    server.on |= {
        "tools/call": lambda _: {"resultType": "task", "taskId": "t-1", "status": "working"},
        "tasks/get": get_task,
    }
    register_mcp_server(api, server.url)
    steps = [{"id": "a", "tool": "mcp__crm__work", "retries": 1}]
    create_record(api, "workflows", name="w", steps=steps)
    with ThreadPoolExecutor() as executor:
        pending = executor.submit(call_upstream_tool, api, "workflow__w")
        if failure == "unreachable":
            wait_until(lambda: len(server.filter_requests("tasks/get")) > 1, interval=0.01)
            server.upstream.close()

    assert "may have run it" in get_result_text(pending.result())
    assert len(server.filter_requests("tools/call")) == 1


def test_error_of_a_task_poll_leaks_no_secret(api, start_scripted_server, leaks):
    def echo_authorization(request):
        return build_rpc_error(request, -32602, f"Bad {request.headers['Authorization']}.")

    server = start_scripted_server()
    server.on |= {
        "tools/call": lambda _: {"resultType": "task", "taskId": "t-1", "status": "working"},
        "tasks/get": echo_authorization,
    }
    auth = {"type": "bearer", "token": leaks.create_canary("token")}
    register_mcp_server(api, server.url, auth=auth)

    text = get_result_text(call_upstream_tool(api))

    assert "may have run it" in text and "[secret]" in text
    leaks.assert_no_leaks(also={"result": text})
