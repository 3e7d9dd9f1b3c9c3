"""A recording HTTP server on loopback."""

import contextlib
import inspect
import json
import os
import socket
from dataclasses import dataclass
from urllib.parse import parse_qsl

from aiohttp import web
from multidict import CIMultiDictProxy, MultiDict

from tests.harness.loop_thread import EventLoopThread

# Above the ports that browsers block, and below those of `find_free_port`.
_PORT_RANGE = range(10_100, 20_000)
# Concurrent pytest processes start at different ports, so that none reuses another's.
_WORKER = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")
_PORTS_PER_WORKER = len(_PORT_RANGE) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
_PORTS = iter(_PORT_RANGE[int(_WORKER) * _PORTS_PER_WORKER if _WORKER else os.getpid() % 29 * 99 :])


@dataclass(frozen=True)
class RecordedRequest:
    method: str
    raw_path: str  # As it was sent, with the query.
    headers: CIMultiDictProxy
    body: bytes
    raw: web.BaseRequest  # For a handler that streams its response or drops the connection.

    @property
    def path(self):
        return self.raw_path.partition("?")[0]

    @property
    def query(self):
        return MultiDict(parse_qsl(self.raw_path.partition("?")[2], keep_blank_values=True))

    def json(self):
        return json.loads(self.body)


def echo_request(request):
    return {
        "method": request.method,
        "raw_path": request.raw_path,
        # `traceparent` differs on every call, and equal calls must have equal responses.
        "headers": {
            name.lower(): value for name, value in request.headers.items() if name != "traceparent"
        },
        "body": request.body.decode(errors="replace"),
    }


def _bind_unused_port():
    """Bind a port that is never reused: a stack still polls the MCP servers of earlier tests."""
    for port in _PORTS:
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
    raise OSError("This process has exhausted its port range.")


class Upstream:
    """Records every request in `requests`. A path with no handler uses `default`, an echo.

    A handler, sync or async, takes a `RecordedRequest` and returns an aiohttp response, text, or
    anything else to send as JSON. It runs in this server's thread, so it must not block.
    """

    def __init__(self, port=0, ssl_context=None):
        self.requests = []
        self.default = echo_request
        self._handlers = {}
        self._loop_thread = EventLoopThread()
        self.port = self._loop_thread.run(self._start_server(port, ssl_context))
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"

    def on(self, path, handler=None):
        """Set the handler of a path: `on(path, handler)`, or `@on(path)` above a function."""
        if handler is None:
            return lambda handler: self.on(path, handler)
        self._handlers[path] = handler
        return handler

    def close(self):
        if self._loop_thread:
            self._loop_thread.run(self._runner.cleanup())
            self._loop_thread.close()
            self._loop_thread = None

    async def _start_server(self, port, ssl_context):
        server = web.Server(
            self._handle_request,
            access_log=None,
            handler_cancellation=True,
            max_line_size=2**20,
            max_field_size=2**20,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", port)) if port else _bind_unused_port()
        await web.SockSite(self._runner, listener, ssl_context=ssl_context, backlog=4096).start()
        return self._runner.addresses[0][1]

    async def _handle_request(self, raw):
        request = RecordedRequest(
            raw.method, raw.raw_path, raw.headers, await raw.content.read(), raw
        )
        self.requests.append(request)
        response = self._handlers.get(request.path, self.default)(request)
        if inspect.isawaitable(response):
            response = await response
        if isinstance(response, web.StreamResponse):
            return response
        return (
            web.Response(text=response)
            if isinstance(response, str)
            else web.json_response(response)
        )
