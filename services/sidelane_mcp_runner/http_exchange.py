"""One HTTP request and its response, on ASGI."""

import asyncio

from starlette.types import Receive, Scope, Send

from sidelane_mcp_runner.messages import Json, MessageQueue, RunnerError, encode_message
from sidelane_protocols.mcp import constants

_KEEPALIVE_SECONDS = 15
_EVENT_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
)


class HttpExchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        # `surrogateescape` is lossless, so different values never become one identity.
        self.headers: dict[str, str] = {
            name.decode("latin-1"): value.decode(errors="surrogateescape")
            for name, value in scope["headers"]
        }
        self.request_id: object = None

    async def read_body(self, max_bytes: int) -> bytes:
        body = bytearray()
        while True:
            event = await self._receive()
            body += event.get("body", b"")
            if len(body) > max_bytes:
                raise RunnerError.from_invalid_request(
                    f"The body exceeds {max_bytes} bytes (SIDELANE_MCP_RUNNER_MAX_MESSAGE_BYTES).",
                    413,
                )
            if not event.get("more_body"):
                return bytes(body)

    async def close_on_disconnect(self, stream: MessageQueue) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        stream.close()

    async def send_json(
        self, status: int, document: Json | None = None, session_id: str | None = None
    ) -> None:
        body = b"" if document is None else encode_message(document)
        headers = [(b"content-length", b"%d" % len(body))]
        if body:
            headers.append((b"content-type", b"application/json"))
        if session_id:
            headers.append((constants.SESSION_HEADER.encode(), session_id.encode()))
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def send_events(self, stream: MessageQueue, first_message: bytes | None = None) -> None:
        """Send `first_message`, then the messages of `stream`, as server-sent events."""
        await self._send(
            {"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM_HEADERS}
        )
        await self._send_chunk(_format_event(first_message) if first_message else b":\n\n")
        while True:
            try:
                async with asyncio.timeout(_KEEPALIVE_SECONDS):
                    data = await stream.get_message()
            except TimeoutError:
                await self._send_chunk(b":\n\n")
                continue
            if data is None:
                break
            await self._send_chunk(_format_event(data))
        final_message = stream.final_message
        body = _format_event(encode_message(final_message)) if final_message else b""
        await self._send({"type": "http.response.body", "body": body})

    async def _send_chunk(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})


def _format_event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
