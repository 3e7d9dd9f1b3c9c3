"""Prevents an SDK's automatic retry from running a tool twice.

An error after a tool call tells the SDK not to retry. A timeout or a lost connection cannot, so an
SDK's request is recorded before its first tool call, and a retry is checked against that record.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pymongo import UpdateOne

from sidelane_contracts.turns import TURN_TIMEOUT_SECONDS, TurnAttempt
from sidelane_core.errors import ServiceError
from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.mongo.database import Store, get_utc_now
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_turns.documents import TurnAttemptDocument
from sidelane_turns.write_coalescing import WriteCoalescer

_COLLECTION = "turn_attempts"


class RetryGuard:
    def __init__(self, store: Store, tasks: BackgroundTasks, coalescer: WriteCoalescer) -> None:
        self._store, self._coalescer = store, coalescer
        self._upsert_attempt = WriteBatcher(tasks, self._upsert_attempts).add_item
        self._attempts = store.collection(_COLLECTION, TurnAttemptDocument)

    async def create_indexes(self) -> None:
        await self._store.ensure_ttl_index(_COLLECTION, "at", TURN_TIMEOUT_SECONDS)

    async def check_retry(self, attempt: TurnAttempt) -> None:
        if not attempt.is_retry:
            return
        if await self._attempts.find_one({"_id": attempt.fingerprint}):
            raise _make_duplicate_error()

    async def record_attempt(self, attempt: TurnAttempt) -> None:
        await self._coalescer.wait_for_batch()
        is_first = await self._upsert_attempt(attempt.fingerprint)
        # The earlier attempt may have called a tool since this one was checked.
        if attempt.is_retry and not is_first:
            raise _make_duplicate_error()

    @asynccontextmanager
    async def guard_submission(self, attempt: TurnAttempt) -> AsyncIterator[None]:
        """Record `attempt`, and delete the record if a `ServiceError` prevents the submission."""
        await self.record_attempt(attempt)
        try:
            yield
        except ServiceError:
            await self._attempts.delete_one({"_id": attempt.fingerprint})
            raise

    async def _upsert_attempts(self, fingerprints: list[str]) -> list[bool]:
        update = {"$set": TurnAttemptDocument(format=1, at=get_utc_now())}
        updates = [
            UpdateOne({"_id": fingerprint}, update, upsert=True) for fingerprint in fingerprints
        ]
        upserted_ids = (await self._attempts.bulk_write(updates)).upserted_ids or {}
        return [index in upserted_ids for index in range(len(updates))]


def _make_duplicate_error() -> ServiceError:
    return ServiceError(
        "conflict",
        "This is a retry of a request that has already had effects, so it was not run again. "
        "For long turns, raise the client's timeout or use stream or background.",
    )
