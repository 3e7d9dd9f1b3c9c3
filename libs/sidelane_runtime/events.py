"""Publishing events: each one on its own subject, and in batches to JetStream for the audit."""

import asyncio
import logging
import secrets
import time
from collections import deque
from contextlib import suppress
from contextvars import Context
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakSet

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.js.api import DiscardPolicy, RetentionPolicy, StreamConfig
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from sidelane_contracts.audit import AUDIT_BATCH_SUBJECT, AUDIT_STREAM
from sidelane_contracts.events import TYPE_PREFIX, DomainEvent, build_event_subject
from sidelane_core.errors import ServiceError
from sidelane_runtime.bus import Bus
from sidelane_runtime.metrics import event_metrics, register_gauge
from sidelane_runtime.settings import Settings
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_runtime.telemetry.tracing import Span, get_current_span

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.01
# After a write for this many durable events, more are collected: a write costs as much as a call.
_MIN_GROUP_SIZE = 3
_GROUP_COMMIT_SECONDS = 0.002
# Longer than a JetStream leader election.
_DURABLE_WRITE_TIMEOUT_SECONDS = 15
_RECOVERY_TIMEOUT_SECONDS = 5
_MAX_STORAGE_FAILURE_SECONDS = 30
_STREAM_FULL_DESCRIPTION = "maximum bytes exceeded"
_BATCH_BYTES = 256 * 1024
_REPLICAS_NOT_SUPPORTED_CODE = 10074


async def ensure_audit_stream(nats: Client, settings: Settings) -> None:
    jetstream = nats.jetstream()
    config = StreamConfig(
        name=AUDIT_STREAM,
        subjects=[AUDIT_BATCH_SUBJECT],
        # The audit service deletes stored batches. A work queue drops everything below its
        # consumer's position, and a leader change can move that past an undelivered batch.
        retention=RetentionPolicy.LIMITS,
        # A full stream must reject new batches rather than drop unread ones.
        discard=DiscardPolicy.NEW,
        max_bytes=settings.audit_stream_bytes,
        num_replicas=settings.audit_stream_replicas or 3,
    )
    try:
        existing_config = (await jetstream.stream_info(AUDIT_STREAM)).config
    except NotFoundError:
        try:
            await jetstream.add_stream(config)
        except APIError as error:
            if settings.audit_stream_replicas or error.err_code != _REPLICAS_NOT_SUPPORTED_CODE:
                raise
            await jetstream.add_stream(config, num_replicas=1)
        return
    config.num_replicas = settings.audit_stream_replicas or existing_config.num_replicas
    if (existing_config.max_bytes, existing_config.num_replicas) != (
        config.max_bytes,
        config.num_replicas,
    ):
        await jetstream.update_stream(config)


@lru_cache(maxsize=2)
def _format_timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


class _WaiterGroup:
    """The callers of `emit_durably` whose events are in one flush. They share one timeout."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.futures: list[asyncio.Future[None]] = []
        self._timer = loop.call_later(_DURABLE_WRITE_TIMEOUT_SECONDS, self.release_waiters)

    def add_waiter(self) -> asyncio.Future[None]:
        self.futures.append(future := self._loop.create_future())
        return future

    def release_waiters(self) -> None:
        self._timer.cancel()
        for future in self.futures:
            if not future.done():
                future.set_result(None)


class _Batch(NamedTuple):
    message_id: str
    payload: bytes
    # Released when JetStream has acknowledged this batch.
    waiters: _WaiterGroup | None


def _make_unavailable_error() -> ServiceError:
    return ServiceError("unavailable", "The audit log cannot be written.", retry_after=5)


class EventPublisher:
    # A process has one for each of its services.
    _instances: WeakSet[EventPublisher] = WeakSet()

    def __init__(self, bus: Bus, settings: Settings, source: str) -> None:
        self._nats = bus.nats
        self._broadcaster = bus.event_broadcaster
        self._jetstream = bus.jetstream
        self._settings = settings
        self._source = source
        self._pending_events: list[tuple[str, DomainEvent, int, Span | None]] = []
        self._backlog: deque[_Batch] = deque()
        self._waiters: _WaiterGroup | None = None
        self._is_writable = asyncio.Event()
        self._is_writable.set()
        self._storage_failed_at: float | None = None
        self._is_flush_scheduled = False
        self._backlog_bytes = 0
        self._tasks = BackgroundTasks()
        self._store_task: asyncio.Task[None] | None = None
        self._instances.add(self)
        register_gauge(
            "sidelane_event_backlog_ratio",
            "Events that JetStream has not acknowledged yet. At 1, calls are rejected.",
            lambda: (
                max(publisher._backlog_bytes for publisher in self._instances)
                / settings.audit_backlog_bytes
            ),
        )

    def emit_event(self, org: str, event: DomainEvent) -> None:
        """Queue `event` for the next flush, as part of the current trace."""
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._nats.loop.call_later(FLUSH_SECONDS, self._handle_flush_timer, context=Context())
        self._pending_events.append((org, event, time.time_ns(), get_current_span()))

    async def emit_durably(self, org: str, event: DomainEvent) -> None:
        """Emit `event` and wait until JetStream has stored it. Concurrent callers share one write.

        After `_DURABLE_WRITE_TIMEOUT_SECONDS` it returns and the event stays in the backlog: the
        work has already run, and an error would discard its result.
        """
        self.emit_event(org, event)
        if self._waiters is None:
            self._waiters = _WaiterGroup(self._nats.loop)
            self._start_store_task()
        await self._waiters.add_waiter()

    @property
    def has_backlog_capacity(self) -> bool:
        """False if the backlog is full, when work that must be audited should not start."""
        return self._backlog_bytes <= self._settings.audit_backlog_bytes

    def check_backlog_capacity(self) -> None:
        if not self.has_backlog_capacity:
            raise _make_unavailable_error()

    def check_readiness(self) -> None:
        """Raise if the backlog is full, or JetStream has failed for longer than a failover."""
        self.check_backlog_capacity()
        failed_at = self._storage_failed_at
        if failed_at is not None and time.monotonic() - failed_at > _MAX_STORAGE_FAILURE_SECONDS:
            raise _make_unavailable_error()

    async def wait_until_writable(self) -> None:
        """Delay work that needs `emit_durably` while writes fail, and then reject it."""
        if not self._is_writable.is_set():
            try:
                await asyncio.wait_for(self._is_writable.wait(), _RECOVERY_TIMEOUT_SECONDS)
            except TimeoutError:
                raise _make_unavailable_error() from None

    async def create_missing_stream(self) -> None:
        """Create the audit stream for services that have no permission to. A failure is ignored."""
        with suppress(NatsError, TimeoutError):
            try:
                await self._nats.jetstream().stream_info(AUDIT_STREAM)
            except NotFoundError:
                await ensure_audit_stream(self._nats, self._settings)

    async def wait_until_flushed(self, seconds: float) -> None:
        """Wait up to `seconds` until JetStream has stored every emitted event."""
        self._flush_events()
        if self._store_task:
            await asyncio.wait([self._store_task], timeout=seconds)

    async def close(self) -> None:
        await self.wait_until_flushed(5)
        if self._backlog:
            log.error("%d batches of events could not be stored", len(self._backlog))
        self._broadcaster.release_held_events()
        await self._tasks.close()

    def _handle_flush_timer(self) -> None:
        self._is_flush_scheduled = False
        self._flush_events()

    def _flush_events(self) -> None:
        pending_events, self._pending_events = self._pending_events, []
        if not pending_events:
            return
        waiters, self._waiters = self._waiters, None
        prefix = secrets.token_hex(12)
        encoded = [
            self._encode_event(f"{prefix}-{index}", *entry)
            for index, entry in enumerate(pending_events)
        ]
        self._enqueue_batches(prefix, encoded, waiters)
        for entry in pending_events:
            event_metrics.record_event_metrics(entry[1])
        subjects = [
            build_event_subject(org, event.event_type).encode()
            for org, event, _, _ in pending_events
        ]
        self._broadcaster.publish_events(subjects, encoded)

    def _encode_event(
        self, event_id: str, org: str, event: DomainEvent, time_ns: int, span: Span | None
    ) -> bytes:
        second, microsecond = divmod(time_ns // 1000, 1_000_000)
        traceparent_field = f'"traceparent":"{span.traceparent}",' if span else ""
        # None of these values can contain a character that JSON would escape.
        envelope = (
            f'{{"specversion":"1.0","id":"{event_id}","source":"/sidelane/{self._source}",'
            f'"type":"{TYPE_PREFIX}{event.event_type}","time":"{_format_timestamp(second)}.{microsecond:06}Z",'
            f'"datacontenttype":"application/json","org":"{org}",{traceparent_field}"data":'
        )
        return b"%b%b}" % (envelope.encode(), event.__pydantic_serializer__.to_json(event))

    def _enqueue_batches(
        self, prefix: str, encoded: list[bytes], waiters: _WaiterGroup | None
    ) -> None:
        start = size = 0
        for end, data in enumerate(encoded, 1):
            size += len(data)
            if size >= _BATCH_BYTES or end == len(encoded):
                batch = b"[%b]" % b",".join(encoded[start:end])
                is_last = end == len(encoded)
                self._backlog.append(
                    _Batch(f"{prefix}-{start}", batch, waiters if is_last else None)
                )
                self._backlog_bytes += len(batch)
                start, size = end, 0
        self._start_store_task()

    def _start_store_task(self) -> None:
        if self._store_task is None or self._store_task.done():
            self._store_task = self._tasks.spawn(self._store_backlog())

    async def _store_backlog(self) -> None:
        while self._backlog or self._waiters:
            if not self._backlog:
                self._flush_events()
            batch = self._backlog[0]
            try:
                try:
                    await self._jetstream.store_message(
                        AUDIT_BATCH_SUBJECT, batch.payload, batch.message_id, timeout=1
                    )
                except NoStreamResponseError:
                    await ensure_audit_stream(self._nats, self._settings)
                    await asyncio.sleep(FLUSH_SECONDS)
                    continue
            except (NatsError, TimeoutError) as error:
                # A full stream means that the audit service is behind, not that JetStream failed.
                if isinstance(error, APIError) and error.description == _STREAM_FULL_DESCRIPTION:
                    self._storage_failed_at = None
                elif self._storage_failed_at is None:
                    self._storage_failed_at = time.monotonic()
                if self._is_writable.is_set():
                    log.warning("JetStream write failed; buffering events", exc_info=True)
                self._is_writable.clear()
                await asyncio.sleep(0.25)
                continue
            self._is_writable.set()
            self._storage_failed_at = None
            self._backlog.popleft()
            self._backlog_bytes -= len(batch.payload)
            if batch.waiters:
                batch.waiters.release_waiters()
                if len(batch.waiters.futures) >= _MIN_GROUP_SIZE and not self._backlog:
                    await asyncio.sleep(_GROUP_COMMIT_SECONDS)
