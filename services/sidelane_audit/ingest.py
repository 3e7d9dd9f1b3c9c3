"""Moving batches of events from JetStream to MongoDB, each exactly once."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager, suppress

from nats.errors import Error as NatsError
from pydantic_core import from_json

from sidelane_audit.audit_log import AuditDocument, AuditLog, build_audit_documents
from sidelane_audit.consumer import AuditConsumer
from sidelane_audit.usage import UsageCounters, UsageCounts, count_usage
from sidelane_runtime.events import FLUSH_SECONDS
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import Session

log = logging.getLogger(__name__)

_CATCH_UP_TIMEOUT_SECONDS = 2


class AuditIngester:
    def __init__(self, runtime: Runtime, audit_log: AuditLog, usage: UsageCounters) -> None:
        self._runtime = runtime
        self._log = audit_log
        self._usage = usage
        self._consumer = AuditConsumer(runtime, self._store_batches)

    def consume_batches(self) -> AbstractAsyncContextManager[None]:
        return self._consumer.subscribe()

    async def wait_until_caught_up(self) -> None:
        """Wait briefly until published events are stored, so that a caller sees its own call."""
        with suppress(NatsError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_TIMEOUT_SECONDS):
                await asyncio.sleep(2 * FLUSH_SECONDS)
                last_sequence = await self._consumer.get_last_sequence()
                while not await self._consumer.has_finished(last_sequence):
                    self._consumer.request_fetch()
                    await asyncio.sleep(0.02)

    async def _store_batches(self, batches: list[bytes]) -> None:
        entries = [entry for batch in batches for entry in _parse_batch(batch)]

        async def insert_new_documents(session: Session) -> None:
            new_entries = {document["_id"]: (document, counts) for document, counts in entries}
            id_filter = {"_id": {"$in": list(new_entries)}}
            for existing_id in await self._log.documents.distinct(
                "_id", id_filter, session=session
            ):
                del new_entries[existing_id]
            if new_entries:
                documents, counts = zip(*new_entries.values(), strict=True)
                # The counters are locked first: another replica's commit during a long insert
                # would otherwise make this transaction fail with a write conflict, every time.
                await self._usage.add_counts(counts, session)
                await self._log.documents.insert_many(documents, session=session)

        await self._runtime.store.run_transaction(insert_new_documents)


def _parse_batch(text: bytes) -> list[tuple[AuditDocument, UsageCounts]]:
    """Parse `text` and discard the parsed events, which need several times its memory."""
    try:
        batch = from_json(text)
        return [
            (document, count_usage(events))
            for document, events in build_audit_documents(batch, text)
        ]
    except ValueError, KeyError, TypeError, AttributeError:
        # Redelivering it would block all later batches.
        log.exception("dropped a message that is not a valid event batch")
        return []
