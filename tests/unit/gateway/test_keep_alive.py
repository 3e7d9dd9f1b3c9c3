import asyncio

import pytest
import uvicorn
from uvicorn.server import ServerState

from sidelane_gateway.http.protocol import GatewayHttpProtocol


async def respond_after_delay(scope, receive, send):
    await asyncio.sleep(float(scope["query_string"]))
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


@pytest.mark.timing
async def test_keep_alive_timeout_closes_only_an_idle_connection():
    config = uvicorn.Config(respond_after_delay, timeout_keep_alive=0.5, log_config=None)
    server = await asyncio.get_running_loop().create_server(
        lambda: GatewayHttpProtocol(config, ServerState(), {}), "127.0.0.1"
    )
    async with server, asyncio.timeout(20):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        for delay_seconds in 0, 0.8:
            writer.write(b"GET /?%f HTTP/1.1\r\nHost: a\r\n\r\n" % delay_seconds)
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204")
        assert await reader.read() == b""
        writer.close()
