"""Streamable HTTP: a request is one POST, and its response is JSON or an event stream."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic_core import to_json

from sidelane_egress import EgressClient, EgressError, EgressRequest, StreamedResponse
from sidelane_mcp_proxy.client.messages import (
    Endpoint,
    Json,
    McpChannel,
    McpResponse,
    UpstreamError,
)
from sidelane_mcp_proxy.results import parse_jsonrpc_message
from sidelane_protocols.mcp import constants
from sidelane_protocols.sse import EventParser, read_events
from sidelane_runtime.process_pool import offload_if_large
from sidelane_runtime.tasks import BackgroundTasks

Headers = Sequence[tuple[str, str]]

_SSE_MEDIA_TYPE = "text/event-stream"
_DEFAULT_HEADERS = (
    ("accept", f"application/json, {_SSE_MEDIA_TYPE}"),
    ("content-type", "application/json"),
)
_CLEANUP_TIMEOUT_SECONDS = 5
_DRAIN_TIMEOUT_SECONDS = 0.02
_DEFAULT_RETRY_SECONDS = 0.5
# Prevents a busy loop if a server sends `retry: 0`.
_MIN_RETRY_SECONDS = 0.05
_PROBE_TIMEOUT_SECONDS = 2

_request_ids = itertools.count(1)


def build_jsonrpc_request(method: str, params: Json) -> Json:
    return {"id": next(_request_ids), "method": method, "params": params}


@dataclass(slots=True)
class _PendingRequest:
    """A request whose response has not arrived yet."""

    endpoint: Endpoint
    channel: McpChannel
    request_id: int
    is_tool_call: bool
    last_event_id: str | None = None
    retry_seconds: float = _DEFAULT_RETRY_SECONDS


class StreamableHttpTransport:
    def __init__(self, egress: EgressClient, tasks: BackgroundTasks) -> None:
        self._egress = egress
        self._tasks = tasks
        self._cleanup_tasks: set[asyncio.Task[None]] = set()

    async def send_request(
        self,
        endpoint: Endpoint,
        channel: McpChannel | None,
        request: Json,
        routing_headers: Headers = (),
    ) -> McpResponse:
        """Send `request` and return its response. `channel` is None for `initialize`."""
        is_tool_call = request["method"] == "tools/call"
        http_request = _build_http_request("POST", endpoint, channel, request, routing_headers)
        async with self._egress.stream_response(
            http_request, timeout=endpoint.timeout
        ) as http_response:
            session_id = http_response.get_header(constants.SESSION_HEADER) or None
            if http_response.status >= 300:
                body = await http_response.read()
                return McpResponse(
                    http_response.status,
                    await _parse_error(body),
                    error_body=body,
                    retry_after=http_response.retry_after,
                )
            if http_response.media_type != _SSE_MEDIA_TYPE:
                body = await http_response.read()
                message = await _parse_response(body, request["id"], is_tool_call)
                return McpResponse(http_response.status, message, session_id)
            channel = channel or McpChannel(constants.HANDSHAKE_REVISIONS[0], session_id)
            pending = _PendingRequest(endpoint, channel, request["id"], is_tool_call)
            with _map_errors_after_send():
                response = await self._read_stream(
                    http_response, pending
                ) or await self._resume_stream(pending)
        return McpResponse(http_response.status, response, session_id)

    async def send_message(self, endpoint: Endpoint, channel: McpChannel, message: Json) -> None:
        """Send `message`, a notification or a response, without awaiting a JSON-RPC response."""
        http_request = _build_http_request("POST", endpoint, channel, message)
        async with self._egress.stream_response(
            http_request, timeout=endpoint.timeout
        ) as http_response:
            await _drain_response(http_response)

    async def is_legacy_sse_endpoint(self, endpoint: Endpoint) -> bool:
        """Return True if a GET opens an HTTP+SSE stream, whose first event is `endpoint`."""
        http_request = _build_http_request("GET", endpoint, None)
        with suppress(EgressError):
            async with self._egress.stream_response(
                http_request, timeout=_PROBE_TIMEOUT_SECONDS
            ) as http_response:
                if http_response.media_type == _SSE_MEDIA_TYPE:
                    async for event in read_events(http_response.chunks()):
                        return event.event == "endpoint"
        return False

    async def read_session_stream(
        self, endpoint: Endpoint, channel: McpChannel, on_open: Callable[[], Awaitable[None]]
    ) -> bool:
        """Read the GET stream of `channel` to its end. Return False if the server has none."""
        http_request = _build_http_request("GET", endpoint, channel)
        async with self._egress.stream_response(
            http_request, timeout=endpoint.timeout
        ) as http_response:
            if http_response.status == 405:
                return False
            if http_response.status >= 300:
                raise McpResponse(http_response.status, {}).build_error()
            await on_open()
            # No request has this id, so no message ends the stream.
            await self._read_stream(http_response, _PendingRequest(endpoint, channel, 0, False))
        return True

    def cancel_request(self, endpoint: Endpoint, channel: McpChannel, request_id: int) -> None:
        notification = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
        self._send_in_background(_build_http_request("POST", endpoint, channel, notification))

    def end_session(self, endpoint: Endpoint, channel: McpChannel) -> None:
        if channel.session_id is not None:
            self._send_in_background(_build_http_request("DELETE", endpoint, channel))

    async def close(self) -> None:
        if self._cleanup_tasks:
            await asyncio.wait(self._cleanup_tasks, timeout=1)
        for cleanup_task in self._cleanup_tasks:
            cleanup_task.cancel()

    def _send_in_background(self, request: EgressRequest) -> None:
        async def send_request() -> None:
            with suppress(EgressError):
                await self._egress.fetch_response(request, timeout=_CLEANUP_TIMEOUT_SECONDS)

        cleanup_task = self._tasks.spawn(send_request())
        self._cleanup_tasks.add(cleanup_task)
        cleanup_task.add_done_callback(self._cleanup_tasks.discard)

    async def _read_stream(
        self, http_response: StreamedResponse, pending: _PendingRequest
    ) -> Json | None:
        """Return the response to `pending`, or None if the stream ends before it."""
        parser = EventParser()
        async for event in read_events(http_response.chunks(), parser):
            if event.event != "message" or not event.data.lstrip().startswith(b"{"):
                continue
            message = await _parse_message(event.data, pending.is_tool_call)
            if _is_response(message, pending.request_id):
                await _drain_response(http_response)
                return message
            if "method" in message:
                await self._handle_server_message(message, pending)
        pending.last_event_id = parser.last_event_id or pending.last_event_id
        if parser.retry_seconds is not None:
            pending.retry_seconds = max(parser.retry_seconds, _MIN_RETRY_SECONDS)
        return None

    async def _handle_server_message(self, message: Json, pending: _PendingRequest) -> None:
        on_message = pending.endpoint.options.on_message
        outcome = await on_message(message) if on_message else None
        if "id" in message and not pending.channel.is_stateless:
            response = (
                outcome | {"id": message["id"]} if outcome else _build_client_response(message)
            )
            await self.send_message(pending.endpoint, pending.channel, response)

    async def _resume_stream(self, pending: _PendingRequest) -> Json:
        """Fetch the rest of the stream of `pending`, which pre-2026 servers may close early."""
        while pending.last_event_id and not pending.channel.is_stateless:
            await asyncio.sleep(min(pending.retry_seconds, pending.endpoint.timeout))
            resume_headers = [("last-event-id", pending.last_event_id)]
            http_request = _build_http_request(
                "GET", pending.endpoint, pending.channel, extra_headers=resume_headers
            )
            async with self._egress.stream_response(
                http_request, timeout=pending.endpoint.timeout
            ) as http_response:
                if http_response.status != 200 or http_response.media_type != _SSE_MEDIA_TYPE:
                    break
                if response := await self._read_stream(http_response, pending):
                    return response
        raise UpstreamError("closed its stream before it responded.", "connection_lost")


def _build_http_request(
    method: str,
    endpoint: Endpoint,
    channel: McpChannel | None,
    message: Json | None = None,
    extra_headers: Headers = (),
) -> EgressRequest:
    headers = [
        *endpoint.headers,
        *_DEFAULT_HEADERS,
        *(channel.build_headers() if channel else ()),
        *extra_headers,
    ]
    body = to_json({"jsonrpc": "2.0", **message}) if message else None
    return EgressRequest(method, endpoint.url, headers, body)


@contextmanager
def _map_errors_after_send() -> Iterator[None]:
    """Convert errors with `sent` false: the server already has the request and may have run it."""
    try:
        yield
    except EgressError as error:
        if error.sent:
            raise
        raise UpstreamError(
            f"became unreachable during the call. {error.message}", "connection_lost"
        ) from None


async def _drain_response(http_response: StreamedResponse) -> None:
    """Briefly read `http_response` to its end, so that its connection can be reused."""
    with suppress(TimeoutError, EgressError):
        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
            await http_response.read()


async def _parse_message(data: bytes, is_tool_call: bool = False) -> Json:
    try:
        return await offload_if_large(len(data), parse_jsonrpc_message, data, is_tool_call)
    except ValueError as error:
        raise UpstreamError(f"sent a message that is not valid JSON: {error}.") from None


async def _parse_response(body: bytes, request_id: int, is_tool_call: bool) -> Json:
    message = await _parse_message(body, is_tool_call) if body.lstrip().startswith(b"{") else {}
    return message if _is_response(message, request_id) else {}


async def _parse_error(body: bytes) -> Json:
    try:
        return {"error": (await _parse_message(body)).get("error")}
    except UpstreamError:
        return {}


def _is_response(message: Json, request_id: int) -> bool:
    if "method" in message:
        return False
    # A server that could not read the request does not know its id.
    return message.get("id") == request_id or (message.get("id") is None and "error" in message)


def _build_client_response(request: Json) -> Json:
    """Build the response to a server's `request`, since the server blocks until it gets one."""
    if request["method"] == "ping":
        return {"id": request["id"], "result": {}}
    error = {"code": constants.METHOD_NOT_FOUND, "message": "Sidelane does not relay this method."}
    return {"id": request["id"], "error": error}
