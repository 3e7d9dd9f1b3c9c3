"""The conversations that have received untrusted text.

Nothing is cached: a mark is stored before the result that caused it is returned, and each replica
reads the database whenever a condition needs the mark.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, NotRequired, TypedDict

from pymongo import UpdateOne
from pymongo.errors import PyMongoError

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.mongo.database import Store, ensure_index, get_utc_now, write_unique
from sidelane_runtime.tasks import BackgroundTasks

_COLLECTION = "untrusted_marks"
_DEFAULT_CONVERSATION_TTL = timedelta(hours=1)
NAMED_CONVERSATION_TTL = timedelta(days=30)


class UntrustedMarkDocument(TypedDict):
    # From `Caller.derive_conversation_id`, or the id of the first turn of a chain.
    _id: NotRequired[str]
    format: int
    org: str
    expires_at: NotRequired[datetime]


class _Marking(NamedTuple):
    org: str
    ids: Collection[str]
    ttl: timedelta


class UntrustedMarks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._documents = store.collection(_COLLECTION, UntrustedMarkDocument)

    async def create_indexes(self) -> None:
        await self._store.ensure_ttl_index(_COLLECTION, "expires_at", 0)
        await ensure_index(self._documents, "org")

    async def is_untrusted(self, caller: Caller) -> bool:
        return await self.has_mark(caller.conversations or [caller.derive_conversation_id()])

    async def mark_caller(self, caller: Caller) -> None:
        if caller.conversations:
            await self.add_marks(caller.org, caller.conversations, NAMED_CONVERSATION_TTL)
        else:
            ids = [caller.derive_conversation_id()]
            await self.add_marks(caller.org, ids, _DEFAULT_CONVERSATION_TTL)

    async def has_mark(self, ids: Collection[str]) -> bool:
        try:
            return await self._read_mark(ids)
        except PyMongoError:
            raise _make_unavailable_error() from None

    async def add_marks(self, org: str, ids: Collection[str], ttl: timedelta) -> None:
        try:
            await self._write_marking(_Marking(org, ids, ttl))
        except PyMongoError:
            raise _make_unavailable_error() from None

    async def list_organizations(self) -> list[str]:
        return await self._documents.distinct("org")

    async def delete_organization_marks(self, org: str) -> None:
        await self._documents.delete_many({"org": org})

    async def _read_mark(self, ids: Collection[str]) -> bool:
        [is_marked] = await self._read_marks([ids])
        return is_marked

    async def _write_marking(self, marking: _Marking) -> None:
        await self._write_markings([marking])

    async def _read_marks(self, id_groups: Sequence[Collection[str]]) -> list[bool]:
        """Return, for each of `id_groups`, whether any of its ids is marked."""
        ids = list({mark_id for group in id_groups for mark_id in group})
        query = {"_id": {"$in": ids}, "expires_at": {"$gt": get_utc_now()}}
        cursor = self._documents.find(query, ["_id"], hint="_id_", batch_size=len(ids) + 1)
        marked_ids = {document["_id"] for document in await cursor.to_list(None)}
        return [not marked_ids.isdisjoint(group) for group in id_groups]

    async def _write_markings(self, markings: Sequence[_Marking]) -> list[None]:
        now = get_utc_now()
        writes = [
            UpdateOne(
                {"_id": mark_id},
                {
                    "$setOnInsert": UntrustedMarkDocument(format=1, org=org),
                    "$max": {"expires_at": now + ttl},
                },
                upsert=True,
            )
            for org, mark_id, ttl in {
                (org, mark_id, ttl) for org, ids, ttl in markings for mark_id in ids
            }
        ]
        await write_unique(self._documents, writes)
        return [None] * len(markings)


class BatchedUntrustedMarks(UntrustedMarks):
    """Concurrent calls share one database operation.

    A read never joins a query that has started, so it sees every mark that was stored before it.
    """

    def __init__(self, store: Store, tasks: BackgroundTasks) -> None:
        super().__init__(store)
        self._reads = WriteBatcher(tasks, self._read_marks)
        self._writes = WriteBatcher(tasks, self._write_markings)

    async def _read_mark(self, ids: Collection[str]) -> bool:
        return await self._reads.add_item(ids)

    async def _write_marking(self, marking: _Marking) -> None:
        await self._writes.add_item(marking)


def _make_unavailable_error() -> ServiceError:
    return ServiceError("unavailable", "The database cannot be reached.", retry_after=1)
