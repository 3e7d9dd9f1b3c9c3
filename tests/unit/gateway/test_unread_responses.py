"""A client that stops reading loses its connection, whichever way the response is sent."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
import uvloop
from starlette.responses import Response
from uvicorn.server import ServerState

from sidelane_core.fair_share import CURRENT_ORG
from sidelane_core.memory_budget import FREE_BYTES, unsent_responses
from sidelane_gateway.http import protocol
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.http.protocol import GatewayHttpProtocol
from sidelane_gateway.mcp.response import McpResponse

pytestmark = pytest.mark.timing

BODY = b"x" * 2**21
REQUEST = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
CLOSING_REQUEST = b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
TIMEOUT_SECONDS = 0.5


async def send_json(context):
    await context.send_response(200, BODY)


async def send_one_part(context):
    await context.send_response(200, BODY[:FREE_BYTES])


async def send_fastapi_response(context):
    await Response(BODY)(context.scope, None, context.send_message)


async def send_mcp_stream(context):
    await McpResponse(context).end_stream(BODY)


async def send_chunks(context):
    async def iter_chunks():
        yield BODY

    await context.stream_response(200, iter_chunks(), b"text/plain")


@pytest.fixture
def connect(monkeypatch):
    """Connect to a server that responds with `send_response`. Yield the socket and its state."""
    monkeypatch.setattr(protocol, "_WRITE_TIMEOUT_SECONDS", TIMEOUT_SECONDS)

    @asynccontextmanager
    async def open_connection(send_response, org="acme"):
        async def serve_request(scope, receive, send):
            CURRENT_ORG.set(org)
            await send_response(HttpContext(None, scope, receive, send))

        config, state = uvicorn.Config(serve_request, log_config=None), ServerState()
        client_socket, server_socket = socket.socketpair()
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16384)
        client_socket.setblocking(False)
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
            lambda: GatewayHttpProtocol(config, state, {}), server_socket
        )
        try:
            async with asyncio.timeout(10):
                yield client_socket, state
        finally:
            transport.abort()
            client_socket.close()
            await asyncio.gather(*state.tasks)

    return open_connection


@pytest.mark.parametrize(
    ("send_response", "requests"),
    [
        (send_json, REQUEST),
        (send_fastapi_response, REQUEST),
        (send_mcp_stream, REQUEST),
        (send_chunks, REQUEST),
        (send_one_part, REQUEST * 2),
        (send_one_part, CLOSING_REQUEST),
    ],
)
def test_client_that_stops_reading_is_disconnected(connect, caplog, send_response, requests):
    async def wait_for_disconnect():
        async with connect(send_response) as (client_socket, state):
            client_socket.send(requests)
            while state.connections or state.tasks:
                await asyncio.sleep(0.01)

    uvloop.run(wait_for_disconnect())
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_slow_client_is_not_disconnected(connect):
    async with connect(send_chunks) as (client_socket, _):
        client_socket.send(REQUEST)
        loop, received = asyncio.get_running_loop(), bytearray()
        slow_until = loop.time() + 3 * TIMEOUT_SECONDS
        while not received.endswith(b"\r\n0\r\n\r\n"):
            data = await loop.sock_recv(client_socket, 32768)
            assert data
            received += data
            if loop.time() < slow_until:
                await asyncio.sleep(0.05)
    assert BODY in received


@pytest.mark.parametrize("send_response", [send_json, send_fastapi_response, send_mcp_stream])
@pytest.mark.parametrize(("org", "is_counted"), [("acme", True), ("", False)])
async def test_unread_result_counts_for_its_organization(connect, send_response, org, is_counted):
    async with connect(send_response, org) as (client_socket, _):
        client_socket.send(REQUEST)
        await asyncio.get_running_loop().sock_recv(client_socket, 1)
        assert (unsent_responses._bytes_by_org.get(org, 0) >= len(BODY)) is is_counted
    assert not unsent_responses._bytes_by_org
