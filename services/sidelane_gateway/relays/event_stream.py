"""`GET /events`: a live stream of an organisation's events, for clients without NATS access."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from pydantic_core import from_json

from sidelane_contracts.caller import Caller
from sidelane_contracts.events import build_event_subject
from sidelane_core.errors import ServiceError
from sidelane_gateway.http.context import HttpContext, RawRoute
from sidelane_gateway.http.openapi import describe_operation
from sidelane_protocols.llm_api_errors import encode_sse_data
from sidelane_runtime.identity import load_current_caller
from sidelane_validation.identity import Key

MAX_STREAMS = 32
_MAX_BUFFERED_EVENTS = 10_000
_HEARTBEAT_SECONDS = 1
_REAUTHENTICATE_SECONDS = 5

_stream_counts: Counter[str] = Counter()


class _EventStream:
    """One client's stream.

    It ends rather than drop an event, so that the client knows to read the audit log.
    """

    def __init__(self, context: HttpContext, caller: Caller) -> None:
        self._context = context
        self._gateway = gateway = context.gateway
        self._checked_at = monotonic()
        self._caller = caller
        self._buffer: list[bytes] = []
        self._event_received = asyncio.Event()
        self._initial_reconnect_count = gateway.runtime.bus.nats.stats["reconnects"]

    async def handle_event(self, message: Msg) -> None:
        end_user = self._caller.end_user
        if end_user and from_json(message.data)["data"].get("end_user") != end_user:
            return
        if len(self._buffer) < _MAX_BUFFERED_EVENTS:
            self._buffer.append(encode_sse_data(message.data))
        self._event_received.set()

    async def iter_chunks(self) -> AsyncIterator[bytes]:
        while await self._can_continue():
            self._event_received.clear()
            events, self._buffer = self._buffer, []
            # An SSE comment keeps an idle connection open through proxies.
            yield b"".join(events) or b":\n\n"
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    await self._event_received.wait()

    async def _can_continue(self) -> bool:
        runtime, caller = self._gateway.runtime, self._caller
        try:
            (
                await load_current_caller(runtime.registry, caller.org, caller.key, "rest")
            ).require_scope("read")
            await self._reauthenticate_if_due()
        except ServiceError:
            return False
        reconnected = runtime.bus.nats.stats["reconnects"] != self._initial_reconnect_count
        return not (
            self._gateway.is_stopping or reconnected or len(self._buffer) == _MAX_BUFFERED_EVENTS
        )

    async def _reauthenticate_if_due(self) -> None:
        """Authenticate again, since a session or OIDC token can expire while its user exists."""
        is_key = self._context.get_request_key() and self._caller.key.startswith(Key.id_prefix)
        if not is_key and monotonic() - self._checked_at > _REAUTHENTICATE_SECONDS:
            self._checked_at = monotonic()
            await self._context.authenticate()


async def follow_events(context: HttpContext) -> None:
    """Server-sent events, each a CloudEvent. Needs the scope `read`."""
    caller, bus = (await context.authenticate()).caller, context.gateway.runtime.bus
    caller.require_scope("read")
    if _stream_counts[caller.org] >= MAX_STREAMS:
        message = f"An organisation may follow {MAX_STREAMS} streams on one gateway."
        raise ServiceError("rate_limited", message, retry_after=5)
    stream = _EventStream(context, caller)
    subscription = await bus.nats.subscribe(
        build_event_subject(caller.org, ">"), cb=stream.handle_event
    )
    _stream_counts[caller.org] += 1
    try:
        await bus.flush()
        with context.cancel_on_disconnect():
            await context.stream_response(200, stream.iter_chunks(), b"text/event-stream")
    finally:
        _stream_counts[caller.org] -= 1
        with suppress(NatsError):
            await subscription.unsubscribe()


_CONTENT_TYPES = {
    "text/event-stream": {"schema": {"type": "string"}},
    "application/json": {"schema": {}},
}
EVENTS_ROUTE = RawRoute(
    ["GET"],
    "/events",
    follow_events,
    operation=describe_operation(
        "follow_events_events_get",
        tag="audit",
        responses={"200": {"content": _CONTENT_TYPES}},
    ),
)
