"""The HTTP response to one JSON-RPC request: JSON, or SSE once a message precedes the result."""

from typing import Any

from pydantic_core import to_json

from sidelane_gateway.http.context import Headers, HttpContext

_SSE_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)


class McpResponse:
    """The first `send_*` call starts the stream. The handler's result or error then ends it."""

    __slots__ = ("_context", "headers", "is_streaming")

    def __init__(self, context: HttpContext) -> None:
        self._context = context
        self.is_streaming = False
        # Additional headers of a successful JSON response.
        self.headers: Headers = ()

    @property
    def can_stream(self) -> bool:
        """True if the client's Accept header allows an event stream."""
        accept = self._context.headers.get(b"accept", b"*/*")
        return b"text/event-stream" in accept or b"*/*" in accept

    async def send_notification(self, method: str, params: dict[str, Any]) -> None:
        await self._send_message({"method": method, "params": params})

    async def send_request(self, request_id: str, method: str, params: dict[str, Any]) -> None:
        """Send a request to a handshake-revision client, which responds in a separate POST."""
        await self._send_message({"id": request_id, "method": method, "params": params})

    async def send_keepalive(self) -> None:
        await self._send_chunk(b":\n\n")

    async def end_stream(self, message: bytes) -> None:
        """Send the encoded JSON-RPC `message`, unless it is empty, and end the response."""
        await self._send_chunk(_encode_event(message) if message else b"", more_body=False)

    async def _send_message(self, message: dict[str, Any]) -> None:
        encoded = to_json({"jsonrpc": "2.0", **message}, inf_nan_mode="null")
        await self._send_chunk(_encode_event(encoded))

    async def _send_chunk(self, chunk: bytes, *, more_body: bool = True) -> None:
        if not self.is_streaming:
            self.is_streaming = True
            await self._context.send_message(
                {"type": "http.response.start", "status": 200, "headers": _SSE_HEADERS}
            )
        await self._context.send_message(
            {"type": "http.response.body", "body": chunk, "more_body": more_body}
        )


def _encode_event(message: bytes) -> bytes:
    # In JSON a line break is whitespace, but in SSE it would end the field.
    return b"event: message\ndata: %b\n\n" % message.translate(None, b"\r\n")
