"""Daily counters that all replicas share, without a database operation for every call."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import NamedTuple, NotRequired, TypedDict
from weakref import WeakValueDictionary

from pymongo import UpdateOne

from sidelane_runtime.mongo.database import Store, iterate_documents

SECONDS_PER_DAY = 86_400
_COLLECTION = "budget_counters"
_MAX_CACHED_COUNTERS = 10_000
# A process admits up to 1/100 of a limit between two reads of the stored count.
_CREDIT_DIVISOR = 100
# Another process may release a call, so an exhausted counter is read again after this time.
_RECHECK_SECONDS = 1


class BudgetCounterDocument(TypedDict):
    _id: NotRequired[str]
    format: int
    org: str
    expires_at: datetime
    calls: NotRequired[int]
    tokens: NotRequired[int]


class CounterKey(NamedTuple):
    org: str
    # A key's id, optionally followed by a slash and an end user's digest.
    owner: str
    # Days since 1970-01-01, in UTC.
    day: int

    @property
    def document_id(self) -> str:
        return f"{self.day}/{self.owner}"

    def build_document(self) -> BudgetCounterDocument:
        # The second day covers clock skew between replicas.
        expires_at = datetime.fromtimestamp((self.day + 2) * SECONDS_PER_DAY, UTC)
        return BudgetCounterDocument(format=1, org=self.org, expires_at=expires_at)


@dataclass(slots=True)
class _CachedCounter:
    limit: int
    # The number of calls that may be admitted before the next read.
    credit: int
    exhausted_until: float = 0


class BudgetCounters:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._documents = store.collection(_COLLECTION, BudgetCounterDocument)
        self._cache: OrderedDict[CounterKey, _CachedCounter] = OrderedDict()
        self._unwritten_calls: dict[CounterKey, int] = {}
        self._flush_lock = asyncio.Lock()
        self._read_locks = WeakValueDictionary[CounterKey, asyncio.Lock]()

    async def create_indexes(self) -> None:
        await self._store.ensure_ttl_index(_COLLECTION, "expires_at", 0)

    async def reserve_call(self, key: CounterKey, limit: int) -> bool:
        """Count one call and return True, or return False if `key` has reached `limit`."""
        if (is_admitted := self._reserve_from_cache(key, limit)) is not None:
            return is_admitted
        # Concurrent reads would each grant credit, and multiply the overshoot.
        async with self._read_locks.setdefault(key, asyncio.Lock()):
            if (is_admitted := self._reserve_from_cache(key, limit)) is not None:
                return is_admitted
            return await self._reserve_from_database(key, limit)

    def _reserve_from_cache(self, key: CounterKey, limit: int) -> bool | None:
        """Return None if the stored count must be read."""
        counter = self._cache.get(key)
        if counter is None or counter.limit != limit:
            return None
        self._cache.move_to_end(key)
        if counter.credit > 0:
            counter.credit -= 1
            self._add_unwritten_calls(key, 1)
            return True
        return False if monotonic() < counter.exhausted_until else None

    async def _reserve_from_database(self, key: CounterKey, limit: int) -> bool:
        previous_count = await self._increment_below_limit(key, limit)
        is_admitted, remaining_count = previous_count < limit, limit - previous_count - 1
        self._cache[key] = _CachedCounter(
            limit,
            credit=min(limit // _CREDIT_DIVISOR, remaining_count),
            exhausted_until=0 if is_admitted else monotonic() + _RECHECK_SECONDS,
        )
        if len(self._cache) > _MAX_CACHED_COUNTERS:
            self._cache.popitem(last=False)
        return is_admitted

    def release_call(self, key: CounterKey) -> None:
        """Undo `reserve_call`, for a call that did not run."""
        self._add_unwritten_calls(key, -1)
        if counter := self._cache.get(key):
            counter.exhausted_until = 0

    async def read_counts(self, keys: Sequence[CounterKey]) -> list[tuple[int, int]]:
        """Return the numbers of calls and tokens for each of `keys`."""
        cursor = self._documents.find({"_id": {"$in": [key.document_id for key in keys]}})
        counts = {
            document["_id"]: (document.get("calls", 0), document.get("tokens", 0))
            async for document in iterate_documents(cursor)
        }
        stored_counts = [counts.get(key.document_id, (0, 0)) for key in keys]
        return [
            (call_count + self._unwritten_calls.get(key, 0), token_count)
            for key, (call_count, token_count) in zip(keys, stored_counts, strict=True)
        ]

    async def add_tokens(self, keys: Sequence[CounterKey], token_count: int) -> None:
        await self._add_counts("tokens", dict.fromkeys(keys, token_count))

    async def flush_calls(self) -> None:
        async with self._flush_lock:
            call_counts, self._unwritten_calls = self._unwritten_calls, {}
            try:
                await self._add_counts("calls", call_counts)
            except Exception:
                # If the write was stored after all, these calls count twice, never not at all.
                for key, call_count in call_counts.items():
                    self._add_unwritten_calls(key, call_count)
                raise

    def _add_unwritten_calls(self, key: CounterKey, call_count: int) -> None:
        self._unwritten_calls[key] = self._unwritten_calls.get(key, 0) + call_count

    async def _add_counts(self, field: str, counts: dict[CounterKey, int]) -> None:
        updates = [
            UpdateOne(
                {"_id": key.document_id},
                {"$inc": {field: count}, "$set": key.build_document()},
                upsert=True,
            )
            for key, count in counts.items()
            if count
        ]
        if updates:
            await self._documents.bulk_write(updates, ordered=False)

    async def _increment_below_limit(self, key: CounterKey, limit: int) -> int:
        """Write the unwritten calls, plus one if that stays within `limit`.

        Return the count without that one.
        """
        # The stored count must include the calls of a flush that is in progress.
        async with self._flush_lock:
            unwritten_count = self._unwritten_calls.pop(key, 0)
        count = {"$add": [{"$ifNull": ["$calls", 0]}, unwritten_count]}
        next_count = {"$cond": [{"$lt": [count, limit]}, {"$add": [count, 1]}, count]}
        try:
            previous = await self._documents.find_one_and_update(
                {"_id": key.document_id},
                [{"$set": {**key.build_document(), "calls": next_count}}],
                upsert=True,
            )
        except Exception:
            self._add_unwritten_calls(key, unwritten_count)
            raise
        return (previous.get("calls", 0) if previous else 0) + unwritten_count
