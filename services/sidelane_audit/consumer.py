"""The audit service's JetStream consumer. It can be recreated without data loss."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Annotated

from faststream import AckPolicy, Context
from faststream.exceptions import NackMessage
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.nats.message import NatsBatchMessage
from faststream.security import BaseSecurity
from nats.errors import Error as NatsError
from nats.js.api import ConsumerConfig, ConsumerInfo
from nats.js.errors import NotFoundError

from sidelane_contracts.audit import AUDIT_BATCH_SUBJECT, AUDIT_STREAM, DELETE_BATCH_SUBJECT
from sidelane_runtime.bus.bus import build_connection_options
from sidelane_runtime.events import ensure_audit_stream
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.metrics import register_gauge
from sidelane_runtime.settings import StartupError

log = logging.getLogger(__name__)

# A larger count saves little time, and the process does not release the additional memory.
_MAX_FETCH_COUNT = 120
_CONSUMER_NAME = "audit"
_FETCH_TIMEOUT_SECONDS = 0.2
_FETCH_INTERVAL_SECONDS = 1
_RETRY_DELAY_SECONDS = 1
_START_ATTEMPTS = 15
# The redelivery delay after a replica crashes. A live replica renews it.
_ACK_WAIT_SECONDS = 5
_CHECK_INTERVAL_SECONDS = 2
_MAX_STALLED_CHECKS = 3


class AuditConsumer:
    def __init__(self, runtime: Runtime, store: Callable[[list[bytes]], Awaitable[None]]) -> None:
        """`store` must be idempotent, because a batch can be delivered more than once."""
        self._runtime = runtime
        self._store_batches = store
        self._jetstream = runtime.bus.nats.jetstream(timeout=2)
        self._pending_batch_count = 0
        self._fetch_requested = asyncio.Event()
        # The stream's first sequence, and the consecutive checks at which it was not in flight.
        self._first_sequence = self._stalled_check_count = 0
        register_gauge(
            "sidelane_audit_waiting_batches",
            "Batches not stored yet.",
            lambda: self._pending_batch_count,
        )

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[None]:
        broker = await self._start_broker_with_retries()
        self._runtime.tasks.spawn_periodic(_CHECK_INTERVAL_SECONDS, self._recover_if_stalled)
        try:
            yield
        finally:
            self.request_fetch()
            await broker.stop()

    def request_fetch(self) -> None:
        """End the current wait of `_FETCH_INTERVAL_SECONDS` early."""
        self._fetch_requested.set()

    async def get_last_sequence(self) -> int:
        return (await self._jetstream.stream_info(AUDIT_STREAM)).state.last_seq

    async def has_finished(self, sequence: int) -> bool:
        """Return True if the consumer has acknowledged all batches up to `sequence`.

        The stream's state is unreliable: after a leader change it may retain finished batches.
        """
        info = await self._jetstream.consumer_info(AUDIT_STREAM, _CONSUMER_NAME)
        return _get_ack_floor(info) >= sequence or not (info.num_pending or info.num_ack_pending)

    async def _handle_batches(
        self, batches: list[bytes], message: Annotated[NatsBatchMessage, Context()]
    ) -> None:
        """FastStream acknowledges `message` when this returns, and then fetches again."""
        self._fetch_requested.clear()
        started_at = monotonic()
        renewal = self._runtime.tasks.spawn(_renew_ack_deadline(message))
        try:
            await self._store_batches(batches)
            sequences = [
                raw_message.metadata.sequence.stream for raw_message in message.raw_message
            ]
            await self._delete_batches(sequences)
        except Exception:
            log.warning("storing audit batches failed; JetStream redelivers them", exc_info=True)
            raise NackMessage(delay=_RETRY_DELAY_SECONDS) from None
        finally:
            renewal.cancel()
        if len(batches) < _MAX_FETCH_COUNT:
            await self._wait_before_fetch(monotonic() - started_at)

    async def _wait_before_fetch(self, store_seconds: float) -> None:
        # Replicas update the same usage counters. Without a pause, one replica's consecutive
        # transactions make every attempt of another fail with a write conflict.
        pause_seconds = min(store_seconds, _FETCH_INTERVAL_SECONDS)
        await asyncio.sleep(pause_seconds)
        # Accumulate batches, since a transaction costs about as much for one as for many.
        # Readers are not delayed: deleting a message already advances the ack floor.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FETCH_INTERVAL_SECONDS - pause_seconds):
                await self._fetch_requested.wait()

    async def _delete_batches(self, sequences: list[int]) -> None:
        """An error reply is ignored: `_recover_if_stalled` retries."""
        # `delete_msg` would have the server overwrite the batch first.
        requests = [b'{"seq":%d,"no_erase":true}' % sequence for sequence in sequences]
        await self._runtime.bus.jetstream.send_requests(DELETE_BATCH_SUBJECT, requests, timeout=2)

    async def _start_broker(self) -> NatsBroker:
        options = build_connection_options(self._runtime.settings, self._runtime.name)
        security = BaseSecurity(options.pop("tls")) if "tls" in options else None
        broker = NatsBroker(**options, security=security, logger=None)
        subscriber = broker.subscriber(
            AUDIT_BATCH_SUBJECT,
            stream=JStream(AUDIT_STREAM, declare=False),
            durable=_CONSUMER_NAME,
            inbox_prefix=f"{options['inbox_prefix']}.".encode(),
            pull_sub=PullSub(
                batch_size=_MAX_FETCH_COUNT, timeout=_FETCH_TIMEOUT_SECONDS, batch=True
            ),
            ack_policy=AckPolicy.NACK_ON_ERROR,
            # FastStream's decoding and validation errors contain the message body.
            decoder=_get_raw_bodies,
            no_reply=True,
        )
        subscriber(self._handle_batches)
        try:
            await broker.start()
        except Exception:
            await broker.stop()
            raise
        return broker

    async def _start_broker_with_retries(self) -> NatsBroker:
        """Retry, since a cluster does not respond during a leader election or stream creation."""
        for _ in range(_START_ATTEMPTS):
            try:
                await self._ensure_consumer()
                return await self._start_broker()
            except NatsError, TimeoutError:
                log.warning("the audit stream is not available yet; retrying", exc_info=True)
                await asyncio.sleep(1)
        raise StartupError(
            "JetStream is off, has too little storage for the audit stream, or has fewer servers "
            "than the stream's replicas (SIDELANE_AUDIT_STREAM_REPLICAS)."
        )

    async def _ensure_consumer(self) -> ConsumerInfo:
        """Return the consumer's info. Recreates the stream and consumer if NATS has lost them."""
        info: ConsumerInfo
        try:
            info = await self._jetstream.consumer_info(AUDIT_STREAM, _CONSUMER_NAME)
        except NotFoundError:
            await ensure_audit_stream(self._runtime.bus.nats, self._runtime.settings)
            config = ConsumerConfig(
                durable_name=_CONSUMER_NAME, ack_wait=_ACK_WAIT_SECONDS, max_deliver=-1
            )
            info = await self._jetstream.add_consumer(AUDIT_STREAM, config)
        return info

    async def _recover_if_stalled(self) -> None:
        """Recover if the consumer skips batches or delivers none.

        NATS stores a consumer's position separately from its stream, and a crash can desync them.
        """
        info = await self._ensure_consumer()
        stream = (await self._jetstream.stream_info(AUDIT_STREAM)).state
        self._pending_batch_count = stream.messages
        if (
            stream.first_seq != self._first_sequence
            or not stream.messages
            or _is_in_flight(info, self._first_sequence)
        ):
            self._first_sequence, self._stalled_check_count = stream.first_seq, 0
            return
        self._stalled_check_count += 1
        if self._stalled_check_count < _MAX_STALLED_CHECKS:
            return
        self._stalled_check_count = 0
        if stream.first_seq <= _get_delivered_sequence(info) <= stream.last_seq:
            # Recreating the consumer can leave a concurrently restarting server unhealthy.
            log.warning("JetStream skipped batches; reading them directly")
            await self._fetch_directly(stream.first_seq, _get_delivered_sequence(info))
        else:
            log.warning("JetStream delivers no batches; recreating the consumer")
            await self._jetstream.delete_consumer(AUDIT_STREAM, _CONSUMER_NAME)
            await self._ensure_consumer()

    async def _fetch_directly(self, sequence: int, last_sequence: int) -> None:
        with suppress(NotFoundError):
            while sequence <= last_sequence:
                # The first remaining batch at or after `sequence`.
                batch = await self._jetstream.get_msg(
                    AUDIT_STREAM, sequence, AUDIT_BATCH_SUBJECT, next=True
                )
                assert batch.seq
                await self._store_batches([batch.data or b""])
                await self._delete_batches([batch.seq])
                sequence = batch.seq + 1


async def _get_raw_bodies(message: NatsBatchMessage) -> list[bytes]:
    return [raw_message.data for raw_message in message.raw_message]


async def _renew_ack_deadline(message: NatsBatchMessage) -> None:
    """Prevent redelivery to another replica until this coroutine is cancelled."""
    while True:
        await asyncio.sleep(_ACK_WAIT_SECONDS / 4)
        with suppress(NatsError):
            await message.in_progress()


def _get_ack_floor(info: ConsumerInfo) -> int:
    return info.ack_floor.stream_seq if info.ack_floor else 0


def _get_delivered_sequence(info: ConsumerInfo) -> int:
    return info.delivered.stream_seq if info.delivered else 0


def _is_in_flight(info: ConsumerInfo, sequence: int) -> bool:
    return bool(info.num_ack_pending) and _get_ack_floor(
        info
    ) < sequence <= _get_delivered_sequence(info)
