"""A `subscriptions/listen` stream with params that the official client cannot send."""

import contextlib
import json

from tests.harness.mcp_calls import VARIABLES_META_KEY
from tests.harness.mcp_sdk import MODERN


@contextlib.asynccontextmanager
async def open_listen_stream(stack, key, notifications, variables=None, capabilities=None):
    """Yield the messages of a stream on the toolset `all`."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        VARIABLES_META_KEY: variables,
    }
    method, params = "subscriptions/listen", {"notifications": notifications, "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    async with (
        stack.create_async_client(key) as http,
        http.stream("POST", "/toolsets/all/mcp", json=message, headers=headers) as response,
    ):
        assert response.headers["content-type"] == "text/event-stream", await response.aread()
        yield (json.loads(line[5:]) async for line in response.aiter_lines() if line[:5] == "data:")
