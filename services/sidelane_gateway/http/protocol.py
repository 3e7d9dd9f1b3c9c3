"""Uvicorn's HTTP protocol, with a `Connection` that bypasses ASGI messages.

It saves about a tenth of the CPU time of a tool call, compared with `AsgiConnection`. It uses
uvicorn's private attributes, so pyproject.toml caps uvicorn's version.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from sidelane_core.deadline_timer import DeadlineTimer
from sidelane_core.deferred_writes import DeferredWriter, get_deferred_writer
from sidelane_gateway.http.connection import CONNECTION_KEY

_WEBSOCKET_PATHS = (b"/responses", b"/v1/responses")
_WRITE_TIMEOUT_SECONDS = 30


class UvicornConnection:
    """A `Connection` for one request, which bypasses ASGI messages."""

    __slots__ = ("_callback", "_cycle", "_writer")

    def __init__(self, cycle: RequestResponseCycle, writer: DeferredWriter) -> None:
        self._cycle = cycle
        self._writer = writer
        self._callback: Callable[[], None] | None = None

    def read_buffered_body(self) -> bytes | None:
        cycle = self._cycle
        if cycle.more_body:
            return None
        body = bytes(cycle.body)
        cycle.body.clear()
        return body

    def write_response(self, status: int, header_lines: bytes, body: bytes) -> bool:
        cycle = self._cycle
        if not cycle.keep_alive or cycle.flow.write_paused or cycle.scope["method"] == "HEAD":
            return False
        if not cycle.disconnected and not cycle.transport.is_closing():
            for header in cycle.default_headers:
                header_lines += b"%b: %b\r\n" % header
            parts = STATUS_LINE[status], header_lines, len(body), body
            self._writer.write_soon(cycle.transport, b"%b%bcontent-length: %d\r\n\r\n%b" % parts)
        cycle.response_started = cycle.response_complete = True
        cycle.on_response()
        return True

    def add_disconnect_callback(self, callback: Callable[[], None]) -> bool:
        # A large body pauses reading, and a closed connection is detected only by reading.
        self._cycle.flow.resume_reading()
        if not self._cycle.disconnected:
            self._callback = callback
        return not self._cycle.disconnected

    def remove_disconnect_callback(self) -> None:
        self._callback = None

    def notify_disconnect(self) -> None:
        self._cycle.disconnected = True
        if self._callback:
            self._callback()


class GatewayHttpProtocol(HttpToolsProtocol):
    _connection: UvicornConnection | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._writer = get_deferred_writer(self.loop)
        self._keep_alive_timer = DeadlineTimer(self.loop, self.timeout_keep_alive_handler)
        super().connection_made(transport)

    def data_received(self, data: bytes | memoryview) -> None:
        self._keep_alive_timer.clear_timeout()
        while True:
            try:
                self.parser.feed_data(data)
                return
            except HttpParserError:
                break
            except HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    break
                if self._is_websocket_handshake():
                    self._writer.flush()
                    self._close_timers()
                    self.handle_websocket_upgrade()
                    return
                data = self._build_head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
        self.send_400_response("Invalid HTTP request received.")

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        # Uvicorn appends trailers to `self.headers`, which is the list in the request's scope.
        # A trailer could then override a header that a proxy set, such as X-Forwarded-For.
        self.headers = self.headers.copy()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            # Uvicorn would create a timer for each response.
            self.flow.resume_reading()
            self._keep_alive_timer.set_timeout(self.timeout_keep_alive)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_write_progress(math.inf)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _check_write_progress(self, previous_bytes: float) -> None:
        """Disconnect a client that has read nothing since `previous_bytes` were buffered."""
        if (buffered_bytes := self.transport.get_write_buffer_size()) < previous_bytes:
            self._write_timer = self.loop.call_later(
                _WRITE_TIMEOUT_SECONDS, self._check_write_progress, buffered_bytes
            )
        else:
            self.transport.abort()

    def _close_timers(self) -> None:
        self._keep_alive_timer.close()
        if self._write_timer:
            self._write_timer.cancel()

    def _should_upgrade(self) -> bool:
        """Stop uvicorn from serving an upgrade request itself, which would skip the body."""
        return True

    def _is_websocket_handshake(self) -> bool:
        return (
            self.parser.get_method() == b"GET"
            and self.url.partition(b"?")[0].rstrip(b"/") in _WEBSOCKET_PATHS
            # A pipelined request must not take the connection from the one before it.
            and (self.cycle is None or self.cycle.response_complete)
            and super()._should_upgrade()
        )

    def _build_head_without_upgrade(self) -> bytes:
        """Rebuild the request head without `Upgrade`, which Java's client sends for HTTP/2."""
        version = self.parser.get_http_version().encode()
        request_line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
        header_lines = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([request_line, *header_lines, b"\r\n"])

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        scope: Any = cycle.scope
        self._connection = scope[CONNECTION_KEY] = UvicornConnection(cycle, self._writer)
        super()._start_asgi_task(cycle, app)

    def shutdown(self) -> None:
        # Uvicorn closes a connection whose response is complete, although it may not be written.
        self._writer.flush()
        super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._close_timers()
        if self._connection:
            self._connection.notify_disconnect()
