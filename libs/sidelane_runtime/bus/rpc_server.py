"""The server side of requests on the bus. Every request gets a reply or an error."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import aclosing, suppress
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from sidelane_contracts.base import Message, Subject
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG, FairCounter
from sidelane_core.memory_budget import MemoryBudget
from sidelane_runtime.bus.channel import Channel
from sidelane_runtime.bus.channel_registry import ChannelRegistry, get_cancel_subject
from sidelane_runtime.bus.nats_connection import NatsConnection
from sidelane_runtime.bus.protocol_version import parse_headers
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.metrics import Counter, register_gauge
from sidelane_runtime.telemetry.tracing import Span, continue_trace

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_REQUEST_ERRORS = Counter("sidelane_bus_refusals_total", "Requests rejected or failed.", "error")
_ChannelHandler = Callable[[Channel, bytes], Awaitable[None]]


class RpcServer:
    def __init__(
        self, nats: NatsConnection, budget: MemoryBudget, inbox: str, max_in_flight: int
    ) -> None:
        self._nats = nats
        self._budget = budget
        self._max_in_flight = max_in_flight
        self.channels = ChannelRegistry(
            nats, f"{inbox}.answer", lambda channel: self.cancel_request(channel.peer)
        )
        # A request over NATS is keyed by the client's inbox, which a cancellation contains.
        self._active_tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._in_flight = FairCounter()
        self._subscriptions: list[Subscription] = []
        self._services: set[str] = set()
        register_gauge("sidelane_bus_requests", "Requests in flight.", self._active_tasks.__len__)

    async def register_handler[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], handler: Callable[[Request], Awaitable[Reply]]
    ) -> None:
        async def handle_request(channel: Channel, body: bytes) -> None:
            await _send_reply(channel, await handler(subject.request.from_wire(body)))

        await self._subscribe_handler(subject, handle_request)

    async def register_stream_handler[Request: Message, Reply: Message](
        self,
        subject: Subject[Request, Reply],
        handler: Callable[[Request], AsyncGenerator[Reply]],
    ) -> None:
        async def handle_request(channel: Channel, body: bytes) -> None:
            async with aclosing(handler(subject.request.from_wire(body))) as replies:
                async for reply in replies:
                    await _send_reply(channel, reply)
            channel.send_end()

        await self._subscribe_handler(subject, handle_request)

    def sweep_channels(self) -> None:
        now = monotonic()
        for channel in list(self.channels.by_inbox.values()):
            if now > channel.deadline + 1:
                self.cancel_request(channel.peer)
            elif now > channel.last_seen_at + _HEARTBEAT_SECONDS:
                channel.last_seen_at = now
                channel.send_ack()

    async def drain_requests(self, seconds: float) -> None:
        """Unsubscribe, and wait up to `seconds` for in-flight requests before cancelling them."""
        with suppress(NatsError, TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(
                    *(subscription.drain() for subscription in self._subscriptions)
                )
                # A drain's ping can overtake its UNSUB, and a request may arrive in between.
                await self._nats.flush()
        if self._active_tasks:
            _, unfinished_tasks = await asyncio.wait(self._active_tasks.values(), timeout=seconds)
            for task in unfinished_tasks:
                task.cancel()
            await asyncio.gather(*unfinished_tasks, return_exceptions=True)

    async def _subscribe_handler(
        self, subject: Subject[Any, Any], handle_request: _ChannelHandler
    ) -> None:
        def handle_opening_frame(
            _: bytes, client_inbox: bytes, frame: bytes, headers: bytes
        ) -> None:
            if not client_inbox:
                return
            try:
                org = parse_headers(bytes(headers), subject.service)
            except ServiceError as error:
                _REQUEST_ERRORS.add((error.code,))
                self._send_error(self.channels.open_channel(client_inbox, timeout=0), error)
                return
            head, _, rest = frame.partition(b"\n")
            traceparent, _, body = rest.partition(b"\n")
            channel = self.channels.open_channel(client_inbox, int(head[1:]) / 1000)
            inline_body = body if head.startswith(b"Q") else None
            self.start_request(
                subject,
                client_inbox,
                org,
                traceparent.decode(),
                partial(self._read_and_handle, handle_request, channel, inline_body),
                partial(self._send_error, channel),
            )

        def handle_cancellation(
            _subject: bytes, _reply_subject: bytes, client_inbox: bytes, _headers: bytes
        ) -> None:
            self.cancel_request(client_inbox)

        if subject.service not in self._services:
            self._services.add(subject.service)
            await self._nats.subscribe_inline(
                get_cancel_subject(subject.service), handle_cancellation
            )
        self._subscriptions.append(
            await self._nats.subscribe_inline(subject.name, handle_opening_frame, "replicas")
        )

    def start_request(
        self,
        subject: Subject[Any, Any],
        request_id: Hashable,
        org: str,
        parent: Span | str | None,
        handle_request: Callable[[], Awaitable[None]],
        end_request: Callable[[ServiceError], None],
    ) -> None:
        """Run `handle_request` in a new context. If it fails, pass the error to `end_request`."""
        coroutine = self._run_handler(subject, request_id, org, parent, handle_request, end_request)
        self._active_tasks[request_id] = self._nats.loop.create_task(coroutine, context=Context())

    def cancel_request(self, request_id: Hashable) -> None:
        if (task := self._active_tasks.get(request_id)) and not task.cancelling():
            # A task that has not started yet would skip its clean-up.
            task.get_loop().call_soon(task.cancel)

    async def _run_handler(
        self,
        subject: Subject[Any, Any],
        request_id: Hashable,
        org: str,
        parent: Span | str | None,
        handle_request: Callable[[], Awaitable[None]],
        end_request: Callable[[ServiceError], None],
    ) -> None:
        CURRENT_ORG.set(org)
        has_capacity = self._in_flight.has_capacity(org, self._max_in_flight)
        self._in_flight.increment(org)
        try:
            if not has_capacity:
                raise ServiceError(
                    "overloaded",
                    "The service has too many requests in flight (SIDELANE_MAX_IN_FLIGHT).",
                    retry_after=1,
                )
            if (span := continue_trace(subject.span_name, parent)) is None:
                return await handle_request()
            with span:
                return await handle_request()
        except ServiceError as service_error:
            error_reply = service_error
        except asyncio.CancelledError:
            error_reply = ServiceError(
                "outcome_unknown", "The work was stopped. Part of it may have run."
            )
        except Exception as error:
            log.exception("%s failed", subject.span_name)
            error_reply = to_service_error(error, may_have_run=subject.has_side_effects)
        finally:
            del self._active_tasks[request_id]
            self._in_flight.decrement(org)
        _REQUEST_ERRORS.add((error_reply.code,))
        return end_request(error_reply)

    async def _read_and_handle(
        self, handle_request: _ChannelHandler, channel: Channel, body: bytes | None
    ) -> None:
        """`body` is None if the request follows in parts."""
        if body is None:
            channel.send_ack()
            body = await channel.receive_message(self._budget) or b""
        await handle_request(channel, body)
        del self.channels.by_inbox[channel.inbox]

    def _send_error(self, channel: Channel, error: ServiceError) -> None:
        del self.channels.by_inbox[channel.inbox]
        with suppress(ServiceError):
            channel.send_error(error)


async def _send_reply(channel: Channel, reply: Message) -> None:
    try:
        await channel.send_message(reply.to_wire())
    except ServiceError:
        # Not `unavailable`, which promises that nothing ran.
        raise ServiceError(
            "outcome_unknown", "The work was done, but its reply was lost."
        ) from None
