"""MCP servers and clients from the official SDK."""

import asyncio
import contextlib
import json
import socket
from dataclasses import dataclass

import httpx2
import mcp_types as types
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.lowlevel import Server
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.harness.loop_thread import EventLoopThread
from tests.harness.polling import wait_until

MODERN, LEGACY = "2026-07-28", "2025-11-25"


@dataclass(frozen=True)
class RecordedMcpRequest:
    """One HTTP request to a test server."""

    http_method: str
    path: str
    headers: dict
    message: dict

    @property
    def method(self):
        return self.message.get("method", self.http_method)


class SdkServer:
    """Serves `tools`, a dict of name to `(definition, handler)`, and records each request.

    A handler takes `(context, arguments)` and returns text or a result in MCP's JSON. With
    `revision=LEGACY` the server rejects newer clients as earlier SDK versions did.
    `server_options` are more arguments of the SDK's `Server`, such as handlers.
    """

    def __init__(
        self, tools, *, revision=MODERN, path="/mcp", port=0, server_options=None, **options
    ):
        self.tools = tools
        self.recorded_requests = []
        self._revision = revision
        server = Server(
            "test",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            **server_options or {},
        )
        self._app = server.streamable_http_app(streamable_http_path=path, **options)
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = self.origin + path
        config = uvicorn.Config(
            self._record_request, interface="asgi3", log_config=None, timeout_graceful_shutdown=1
        )
        self._uvicorn = uvicorn.Server(config)
        self._loop_thread = EventLoopThread()
        self._loop_thread.run(self._start_server(listener))
        wait_until(lambda: self._uvicorn.started, interval=0.005)

    def list_request_methods(self):
        return [request.method for request in self.recorded_requests]

    def close(self):
        if not self._uvicorn.should_exit:
            self._uvicorn.should_exit = True
            self._loop_thread.run(asyncio.wait([self._server_task]))
            self._loop_thread.close()

    async def _start_server(self, listener):
        self._server_task = asyncio.create_task(self._uvicorn.serve([listener]))

    async def _record_request(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        headers = dict(request.headers)
        self.recorded_requests.append(
            RecordedMcpRequest(request.method, scope["path"], headers, json.loads(body or "{}"))
        )
        if self._revision == LEGACY and headers.get("mcp-protocol-version") == MODERN:
            error = {"code": -32600, "message": "Bad Request: Missing session ID"}
            rejection = JSONResponse({"jsonrpc": "2.0", "id": "server-error", "error": error}, 400)
            return await rejection(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def replay_body():
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay_body, send)

    async def _list_tools(self, context, params):
        tools = [
            {"name": name, "inputSchema": {"type": "object"}, **definition}
            for name, (definition, _) in self.tools.items()
        ]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def _call_tool(self, context, params):
        result = self.tools[params.name][1](context, params.arguments or {})
        if asyncio.iscoroutine(result):
            result = await result
        if isinstance(result, str):
            result = {"content": [{"type": "text", "text": result}]}
        return types.CallToolResult.model_validate(result)


@contextlib.asynccontextmanager
async def open_official_client(url, key, mode="auto"):
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client
