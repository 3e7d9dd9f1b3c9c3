"""Calls to slow, nonconforming or failing servers."""

import asyncio
import itertools

import pytest
from aiohttp import web

from tests.harness.api import get_result_text
from tests.harness.mcp_calls import call_upstream_tool, create_record, register_mcp_server
from tests.harness.mcp_scripted import (
    build_rpc_error,
    build_rpc_response,
    build_text_result,
    encode_sse_event,
    open_stream,
)
from tests.harness.mcp_sdk import LEGACY, MODERN


def test_trailing_slash_redirect_is_followed_with_body(api, start_scripted_server):
    crm = start_scripted_server(LEGACY, path="/mcp/")
    crm.upstream.on("/mcp", lambda _: web.Response(status=307, headers={"Location": "/mcp/"}))
    register_mcp_server(api, crm.url.rstrip("/"))
    assert get_result_text(call_upstream_tool(api)) == "work"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_trailing_slash_is_preserved_upstream_and_accepted_by_gateway(
    api, start_scripted_server, revision
):
    crm = start_scripted_server(revision, path="/mcp/")
    register_mcp_server(api, crm.url)
    create_record(api, "toolsets", name="all", tools=["mcp__crm__*"])
    params = {"name": "mcp__crm__work"}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    for path in "/toolsets/all/mcp", "/toolsets/all/mcp/", "/v1/toolsets/all/mcp/":
        response = api.post(path, json=message, headers={"mcp-protocol-version": LEGACY})
        assert (response.status_code, get_result_text(response.json()["result"])) == (200, "work")
    assert {request.path for request in crm.upstream.requests} == {"/mcp/"}


def test_stream_is_parsed_despite_unrelated_events_and_fragmentation(api, start_scripted_server):
    crm, text = start_scripted_server(), "one\u2028two\u2029three\x85"

    async def send_bytewise(request):
        stream = await open_stream(request)
        progress = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {}}
        unrelated_response = build_rpc_response(request, build_text_result("not ours")) | {
            "id": "other"
        }
        matching_response = build_rpc_response(request, build_text_result(text))
        for byte in (
            b": wait\n\nid: 1\ndata:\n\n"
            + encode_sse_event(progress)
            + encode_sse_event(unrelated_response)
            + encode_sse_event(matching_response)
        ):
            await stream.write(bytes([byte]))
            await asyncio.sleep(0)
        await asyncio.sleep(600)

    crm.on["tools/call"] = send_bytewise
    register_mcp_server(api, crm.url)
    assert get_result_text(call_upstream_tool(api)) == text


def test_lone_surrogate_is_replaced_and_other_text_preserved(api, start_scripted_server):
    crm = start_scripted_server()
    crm.on["tools/call"] = lambda _: build_text_result("\\ud83d 😀 \ud83d")
    register_mcp_server(api, crm.url)
    assert get_result_text(call_upstream_tool(api)) == "\\ud83d 😀 \ufffd"


def test_server_initiated_request_gets_a_response(api, start_scripted_server):
    crm = start_scripted_server(LEGACY)

    async def send_server_requests(request):
        stream = await open_stream(request)
        for method in "ping", "sampling/createMessage":
            await stream.write(encode_sse_event({"jsonrpc": "2.0", "id": method, "method": method}))
        while len(crm.filter_requests("response")) < 2:
            await asyncio.sleep(0.01)
        await stream.write(encode_sse_event(build_rpc_response(request, build_text_result("done"))))
        return stream

    crm.on["tools/call"] = send_server_requests
    register_mcp_server(api, crm.url)

    assert get_result_text(call_upstream_tool(api)) == "done"
    pong, rejection = (request.json() for request in crm.filter_requests("response"))
    assert (pong["result"], rejection["error"]["code"]) == ({}, -32601)


def test_a_stream_that_the_server_closes_early_is_resumed(api, start_scripted_server):
    crm = start_scripted_server(LEGACY)

    def build_sse_response(body):
        return web.Response(body=body, content_type="text/event-stream")

    crm.on["tools/call"] = lambda _: build_sse_response(b"id: place-1\ndata:\n\n")
    crm.on["GET"] = lambda _: build_sse_response(
        encode_sse_event(
            build_rpc_response(*crm.filter_requests("tools/call"), build_text_result("late"))
        )
    )
    register_mcp_server(api, crm.url)

    assert get_result_text(call_upstream_tool(api)) == "late"
    assert crm.filter_requests("GET")[0].headers["Last-Event-ID"] == "place-1"


def test_call_is_repeated_with_request_state(api, start_scripted_server):
    crm = start_scripted_server()

    def respond_in_two_rounds(request):
        state = request.json()["params"].get("requestState")
        return (
            build_text_result(state)
            if state
            else {"resultType": "input_required", "requestState": "half"}
        )

    crm.on["tools/call"] = respond_in_two_rounds
    register_mcp_server(api, crm.url)
    assert get_result_text(call_upstream_tool(api)) == "half"


async def drop_connection(request):
    request.raw.transport.abort()
    return web.Response()


async def send_keepalives_forever(request):
    stream = await open_stream(request)
    while True:
        await stream.write(b": still here\n\n")
        await asyncio.sleep(0.1)


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda _: web.Response(status=502), "answered HTTP 502."),
        (lambda _: web.Response(status=400, text="No."), "answered HTTP 400."),
        (lambda request: build_rpc_error(request, -32602, "Bad version.", 400), "Bad version."),
        (lambda _: web.Response(status=202), "without a JSON-RPC result"),
        (lambda _: web.Response(text='{"result": '), "not valid JSON"),
        (lambda request: build_rpc_error(request, -32602, "No such account."), "No such account."),
        (lambda _: {"resultType": "input_required", "inputRequests": {"q": {}}}, "more input"),
        (lambda _: build_text_result("x" * 2**24), "SIDELANE_MAX_RESULT_BYTES"),
        (open_stream, "closed its stream"),
        (drop_connection, "closed the connection"),
    ],
)
@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_failed_call_reports_cause_and_is_not_retried(
    api, start_scripted_server, revision, handler, cause
):
    crm = start_scripted_server(revision)
    crm.on["tools/call"] = handler
    register_mcp_server(api, crm.url)

    result = call_upstream_tool(api)

    assert result["is_error"] and cause in get_result_text(result)
    assert len(crm.filter_requests("tools/call")) == 1


def test_timed_out_call_sends_cancellation_notification(api, start_scripted_server, wait_until):
    crm = start_scripted_server(LEGACY)
    crm.on["tools/call"] = send_keepalives_forever
    register_mcp_server(api, crm.url)
    api.patch("/mcp_servers/crm", json={"timeout_seconds": 2})

    assert "did not respond within 2 seconds" in get_result_text(call_upstream_tool(api))

    [request], [notification] = (
        crm.filter_requests("tools/call"),
        wait_until(lambda: crm.filter_requests("notifications/cancelled")),
    )
    assert notification.json()["params"]["requestId"] == request.json()["id"]


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"structuredContent": [1, 2]}, "[1,2]"),
        ({"content": "bare text"}, "bare text"),
        ({"content": [{"type": "hologram", "of": "a cat"}]}, '{"type":"hologram","of":"a cat"}'),
        ({"content": [{"type": "text", "text": 7}]}, '{"type":"text","text":7}'),
    ],
)
def test_invalid_content_is_converted_to_text(api, start_scripted_server, result, text):
    crm = start_scripted_server()
    crm.on["tools/call"] = lambda _: result
    register_mcp_server(api, crm.url)
    assert call_upstream_tool(api)["content"] == build_text_result(text)["content"]


def test_a_rejected_access_token_is_replaced(api, upstream, start_scripted_server):
    crm, numbers = start_scripted_server(), itertools.count(1)
    upstream.on("/token", lambda _: {"access_token": f"access-token-{next(numbers)}"})

    def accept_second_token(request):
        authorization = request.headers["Authorization"]
        return (
            build_text_result(authorization)
            if authorization.endswith("-2")
            else web.Response(status=401)
        )

    crm.on["tools/call"] = accept_second_token
    client = {"token_url": f"{upstream.url}/token", "client_id": "id", "client_secret": "a-secret"}
    register_mcp_server(api, crm.url, auth={"type": "oauth2_client_credentials", **client})
    assert get_result_text(call_upstream_tool(api)) == "Bearer [secret]"


def test_refresh_renegotiates_revision(api, start_scripted_server):
    crm = start_scripted_server(LEGACY)
    register_mcp_server(api, crm.url)
    api.post("/mcp_servers/crm/refresh")
    assert len(crm.filter_requests("server/discover")) == 2
    assert [call_upstream_tool(api)["is_error"], len(crm.filter_requests("server/discover"))] == [
        False,
        2,
    ]


def add_session_note_handler(crm):
    notes = {}

    def store_note(request):
        session, arguments = (
            request.headers["Mcp-Session-Id"],
            request.json()["params"]["arguments"],
        )
        notes[session] = arguments.get("note", notes.get(session, "nothing"))
        return build_text_result(notes[session])

    crm.on["tools/call"] = store_note
    return crm


def test_session_is_scoped_to_key_and_variables(stack, api, start_scripted_server):
    crm = add_session_note_handler(start_scripted_server(LEGACY))
    register_mcp_server(api, crm.url)
    call_upstream_tool(api, arguments={"note": "mine"}, customer="a")

    # The server declares no variable, and still these are different callers.
    assert (
        get_result_text(call_upstream_tool(api, customer="b"))
        == get_result_text(call_upstream_tool(api))
        == "nothing"
    )
    with stack.create_client(create_record(api, "keys")["key"]) as other_key:
        assert get_result_text(call_upstream_tool(other_key, customer="a")) == "nothing"
    request_count = len(crm.upstream.requests)
    assert get_result_text(call_upstream_tool(api, customer="a")) == "mine"
    assert len(crm.upstream.requests) == request_count + 1


async def test_concurrent_calls_open_one_session(stack, api, start_scripted_server):
    crm = start_scripted_server(LEGACY)
    register_mcp_server(api, crm.url)
    async with stack.create_async_client(api.key) as client:
        for session_count in 1, 2:
            calls = [client.post("/tools/mcp__crm__work/call") for _ in range(20)]
            assert {
                get_result_text(response.json()) for response in await asyncio.gather(*calls)
            } == {"work"}
            assert (
                len(
                    {
                        request.headers["Mcp-Session-Id"]
                        for request in crm.filter_requests("tools/call")
                    }
                )
                == session_count
            )
            crm.sessions.clear()


def test_sessions_are_bounded_and_lists_are_refreshed(
    start_stack, start_scripted_server, wait_until
):
    env = {"SIDELANE_MCP_MAX_SESSIONS": 3, "SIDELANE_MCP_REFRESH_SECONDS": 0.3}
    stack = start_stack(["gateway", "mcp-proxy"], env)
    crm = add_session_note_handler(start_scripted_server(LEGACY))
    api = stack.create_client()
    register_mcp_server(api, crm.url)

    for customer in range(10):
        call_upstream_tool(api, arguments={"note": str(customer)}, customer=customer)
    wait_until(lambda: len(crm.sessions) == 3)
    assert [get_result_text(call_upstream_tool(api, customer=n)) for n in (7, 8, 9, 0)] == [
        "7",
        "8",
        "9",
        "nothing",
    ]

    crm.tools = [*crm.tools, {"name": "added"}]
    wait_until(lambda: api.get("/tools/mcp__crm__added").status_code == 200)

    stack.stop("mcp-proxy")
    assert api.post("/tools/mcp__crm__work/call").status_code == 503
    stack.start("mcp-proxy")
    assert get_result_text(call_upstream_tool(api, customer=9)) == "nothing"


def test_session_affinity_across_replicas(start_stack, start_scripted_server):
    stack = start_stack(["gateway", "mcp-proxy", "mcp-proxy"])
    crm, api = add_session_note_handler(start_scripted_server(LEGACY)), stack.create_client()
    register_mcp_server(api, crm.url)
    notes = [str(customer) for customer in range(30)]
    for note in notes:
        call_upstream_tool(api, arguments={"note": note}, customer=note)

    def read_notes():
        return [get_result_text(call_upstream_tool(api, customer=note)) for note in notes]

    assert read_notes() == read_notes() == notes
    stack.stop("mcp-proxy.2")
    remaining_notes = set(read_notes())
    assert "nothing" in remaining_notes and remaining_notes & set(notes)
