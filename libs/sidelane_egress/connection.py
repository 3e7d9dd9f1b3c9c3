"""An HTTP/1.1 connection and its pending response. llhttp does the parsing."""

import asyncio
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from sidelane_core.deadline_timer import DeadlineTimer
from sidelane_core.deferred_writes import get_deferred_writer
from sidelane_core.memory_budget import FREE_BYTES
from sidelane_egress.errors import EgressError, make_malformed_response_error, make_too_large_error

# Limits headers, trailers and any other bytes between two body chunks.
_MAX_HEAD_BYTES = 256 * 1024
# Compression can make a body a little larger.
_COMPRESSION_OVERHEAD_BYTES = 256 * 1024
_FRAMING_HEADERS = frozenset({b"content-length", b"transfer-encoding"})


class ResponseReader:
    """Reads one response. Each request has a separate parser, so callers share no state."""

    __slots__ = (
        "_buffer",
        "_error",
        "_fields",
        "_head_only",
        "_is_paused",
        "_loop",
        "_overhead",
        "_parser",
        "_tcp_transport",
        "_transport",
        "_waiter",
        "complete",
        "headers",
        "limit",
        "repeated_headers",
        "reusable",
        "status",
    )

    def __init__(self, connection: HttpConnection, head_only: bool, limit: int) -> None:
        self.limit = limit
        self._transport, self._loop = connection.transport, connection.loop
        self._tcp_transport, self._is_paused = connection.tcp_transport, False
        self._head_only = head_only
        self._parser = HttpResponseParser(self)
        # Tolerate common protocol violations that do not make the framing ambiguous.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._fields: dict[bytes, bytes] = {}
        # The fields whose name occurred before. `headers` has the first value of each name.
        self.repeated_headers: list[tuple[bytes, bytes]] = []
        self._buffer = bytearray()
        self._waiter: asyncio.Future[None] | None = None
        self._error: EgressError | None = None
        # `status` is 0 until the headers have arrived.
        self.status = self._overhead = 0
        self.complete = self.reusable = False

    def read_buffered(self) -> bytes:
        """Return and clear the body bytes buffered since the previous call."""
        data = bytes(self._buffer)
        self._buffer.clear()
        if self._is_paused:
            self._set_paused(False)
        return data

    def wait_for_data(self) -> asyncio.Future[None]:
        """Return a future that resolves when more of an incomplete response arrives."""
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        return self._waiter

    def feed_data(self, data: bytes) -> None:
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserError, HttpParserUpgrade:
            self.set_error(make_malformed_response_error())
        if not self.complete:
            if self._overhead > _MAX_HEAD_BYTES:
                self.set_error(make_malformed_response_error())
            elif len(self._buffer) > self.limit + _COMPRESSION_OVERHEAD_BYTES:
                self.set_error(make_too_large_error(self.limit))
            elif len(self._buffer) > FREE_BYTES and not self._is_paused:
                self._set_paused(True)
        self._wake_reader()

    def handle_disconnect(self, cleanly: bool) -> None:
        if not self.status:
            self.set_error(
                EgressError("connection_lost", "The server closed the connection too early.")
            )
            return
        # RFC 9112, section 6.3: a body without framing headers ends with the connection.
        # llhttp also accepts these header names with a space before the colon.
        if cleanly and _FRAMING_HEADERS.isdisjoint(map(bytes.strip, self.headers)):
            self.complete = self.complete or not self._error
        self.set_error(make_malformed_response_error())

    def set_error(self, error: EgressError) -> None:
        """Record `error` and abort the connection. A complete response remains readable."""
        self._error, self.reusable = self._error or error, False
        self._transport.abort()
        self._wake_reader()

    def close(self) -> None:
        if self._is_paused:
            self._set_paused(False)
        if not self.complete:
            self.set_error(make_malformed_response_error())
        # Break the reference cycle, so that no garbage collection is needed.
        del self._parser

    def on_message_begin(self) -> None:
        if self.status:
            raise HttpParserError

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) not in self._fields:
            self._fields[name] = value
        elif not self.status:
            self.repeated_headers.append((name, value))

    def on_headers_complete(self) -> None:
        fields, self._fields = self._fields, {}
        # An interim response, such as 103, is followed by the final one.
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.headers = status, fields
            if self._head_only:
                self.on_message_complete()
        else:
            self.repeated_headers.clear()

    def on_body(self, chunk: bytes) -> None:
        if self.complete or not self.status:
            raise HttpParserError
        self._overhead = 0
        self._buffer += chunk

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.reusable = True, self._parser.should_keep_alive()

    def _set_paused(self, is_paused: bool) -> None:
        # Never the TLS transport: paused, uvloop drops its buffered data if the server disconnects.
        transport, self._is_paused = self._tcp_transport, is_paused
        if transport and not transport.is_closing():
            transport.pause_reading() if is_paused else transport.resume_reading()

    def _wake_reader(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class HttpConnection(asyncio.Protocol):
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._writer = get_deferred_writer(self.loop)
        self._timer = DeadlineTimer(self.loop, self._handle_timeout)
        self.opened_at = self.idle_since = monotonic()
        # For a proxy: the prefix of the request target, and additional header lines.
        self.target_prefix = self.proxy_header_lines = ""
        self._response: ResponseReader | None = None
        self._is_disconnected = self.is_retired = False

    @property
    def is_open(self) -> bool:
        return not (self._is_disconnected or self.transport.is_closing())

    def send_request(
        self,
        method: str,
        target: str,
        header_block: str,
        body: bytes | None,
        timeout_seconds: float,
        limit: int,
    ) -> ResponseReader:
        """Write a request, whose response must end within `timeout_seconds`.

        Call `finish_request` afterwards.
        """
        request_line = f"{method} {self.target_prefix}{target} HTTP/1.1\r\n"
        head = f"{request_line}{header_block}{self.proxy_header_lines}\r\n".encode()
        self._writer.write_soon(self.transport, head + body if body else head)
        self._timer.set_timeout(timeout_seconds)
        self._response = ResponseReader(self, method in ("HEAD", "CONNECT"), limit)
        return self._response

    def finish_request(self) -> bool:
        """Close the current response, and return True if the connection is reusable."""
        response, self._response = self._response, None
        assert response
        self._timer.clear_timeout()
        response.close()
        return response.reusable and not self.is_retired

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # None only under TLS to a proxy. The dialer starts any other TLS later.
        self.tcp_transport = None if transport.get_extra_info("ssl_object") else self.transport

    def data_received(self, data: bytes) -> None:
        if self._response:
            self._response.feed_data(data)
        else:
            # Unsolicited data must not reach the next caller.
            self.transport.abort()

    def eof_received(self) -> None:
        self._is_disconnected = True

    def connection_lost(self, error: Exception | None) -> None:
        self._is_disconnected = True
        self._timer.close()
        if self._response:
            self._response.handle_disconnect(cleanly=error is None)

    def _handle_timeout(self) -> None:
        assert self._response
        message = "The server did not complete its response in time."
        self._response.set_error(EgressError("timeout", message))
