"""An in-memory cache of the watched records, so that a call does not read the database.

A write takes effect immediately in its process. Other processes receive a broadcast, and poll each
second in case it is lost. A cache miss synchronizes first, so a new record is visible everywhere.
A record of an unmirrored collection is loaded by a synchronization, so that no change can fall
between its read and its insertion, and it is evicted when it changes.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any

from pymongo.errors import PyMongoError

from sidelane_contracts.broadcasts import RECORDS_CHANGED, Revision
from sidelane_core.cooperative import map_cooperatively
from sidelane_core.errors import ServiceError
from sidelane_runtime.bus import Bus
from sidelane_runtime.metrics import register_gauge
from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.mongo.database import Document, Store, get_utc_now
from sidelane_runtime.records.documents import DeletionMarker, RecordDocument
from sidelane_runtime.records.record import Record
from sidelane_runtime.records.registry import Registry
from sidelane_runtime.records.storage import DELETION_MARKER_TTL, RecordDeletion, RecordStorage
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_validation.declaration import Declaration

_POLL_SECONDS = 1
_MAX_STALENESS_SECONDS = 30
# Cache misses cause at most one read in this interval.
_MIN_SYNC_INTERVAL_SECONDS = 0.01
_SYNC_TIMEOUT_SECONDS = 5
_SYNC_AFTER_WRITE_TIMEOUT_SECONDS = 20
_MAX_UNMIRRORED_RECORDS = 10_000

# An id and its record, which is None after a deletion.
type _Change = tuple[str, Record[Any] | None]


class LiveRegistry(Registry):
    def __init__(self, store: Store, bus: Bus, tasks: BackgroundTasks) -> None:
        super().__init__(RecordStorage(store))
        self._bus = bus
        self._tasks = tasks
        self._revision = self._broadcast_revision = 0
        self._synced_at = self._attempted_at = 0.0
        self._lock = asyncio.Lock()
        self._next_sync: asyncio.Task[bool] | None = None
        self._pending_queries: list[Document] = []
        # The ids of the cached unmirrored records, oldest first.
        self._unmirrored_ids: dict[str, None] = {}
        self._insert_batcher = WriteBatcher(tasks, self._insert_together)

    async def watch_collections(self, *models: type[Declaration]) -> None:
        async with self._lock:
            if not self._models:
                await self._start_syncing()
            new_models = {
                model.collection: model for model in models if model.collection not in self._models
            }
            self._models |= new_models
            self._apply_documents(
                await self.storage.read_current_records(_select_collections(new_models))
            )

    def require_fresh(self) -> None:
        if monotonic() - self._synced_at > _MAX_STALENESS_SECONDS:
            raise _make_unavailable_error()

    async def sync(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SYNC_TIMEOUT_SECONDS):
                if await asyncio.shield(self._request_sync()):
                    return
        raise _make_unavailable_error()

    async def load_unmirrored(self, query: Document) -> None:
        self._pending_queries.append(query)
        await self.sync()

    async def sync_if_behind(self) -> None:
        self.require_fresh()
        if self._broadcast_revision > self._revision:
            await self.sync()

    async def write_records(
        self,
        put: Sequence[Record[Any]] = (),
        delete: Sequence[Record[Any]] = (),
        *,
        retain_marker: bool = False,
    ) -> None:
        if not delete and len(put) == 1 and put[0].version == 1 and not put[0].model.is_mirrored:
            if error := await self._insert_batcher.add_item(put[0]):
                raise error
            return await self._sync_after_write()
        deletions = [
            RecordDeletion(record.model.collection, record.id, record.version, retain_marker)
            for record in delete
        ]
        await self._publish_revision(await self.storage.write_records(put, deletions))
        return None

    async def delete_org_records(self, org: str) -> None:
        while deletions := await self.storage.build_org_deletions(org, limit=500):
            await self._publish_revision(await self.storage.write_records((), deletions))

    async def _insert_together(self, records: list[Record[Any]]) -> list[ServiceError | None]:
        """Insert `records` in one transaction, or split them to find those that conflict."""
        try:
            revision = await self.storage.write_records(records, ())
        except ServiceError as error:
            if len(records) == 1:
                return [error]
            middle = len(records) // 2
            first_errors = await self._insert_together(records[:middle])
            return first_errors + await self._insert_together(records[middle:])
        await self._bus.publish_broadcast(RECORDS_CHANGED, Revision(revision=revision))
        return [None] * len(records)

    async def _start_syncing(self) -> None:
        await self.storage.initialize_collections()
        await self._bus.subscribe_broadcast(RECORDS_CHANGED, self._handle_broadcast)
        self._revision, self._synced_at = await self.storage.read_revision(), monotonic()
        self._tasks.spawn_periodic(_POLL_SECONDS, self.sync)
        self._tasks.spawn_periodic(60, self._evict_purged_records)
        register_gauge(
            "sidelane_records_age_seconds",
            "Time since keys and declarations were last confirmed in MongoDB.",
            lambda: monotonic() - self._synced_at,
        )

    async def _publish_revision(self, revision: int) -> None:
        await self._bus.publish_broadcast(RECORDS_CHANGED, Revision(revision=revision))
        await self._sync_after_write()

    async def _sync_after_write(self) -> None:
        """Retry through an election: a failure loses the write's event, and a new key's value."""
        try:
            async with asyncio.timeout(_SYNC_AFTER_WRITE_TIMEOUT_SECONDS):
                while not await asyncio.shield(self._request_sync()):
                    pass  # `_run_sync` spaces the attempts.
        except TimeoutError:
            raise _make_unavailable_error() from None

    async def _handle_broadcast(self, broadcast: Revision) -> None:
        self._broadcast_revision = max(self._broadcast_revision, broadcast.revision)
        if broadcast.revision > self._revision:
            self._request_sync()

    def _request_sync(self) -> asyncio.Task[bool]:
        if self._next_sync is None:
            self._next_sync = self._tasks.spawn(self._run_sync())
        return self._next_sync

    async def _run_sync(self) -> bool:
        async with self._lock:
            await asyncio.sleep(self._attempted_at + _MIN_SYNC_INTERVAL_SECONDS - monotonic())
            # A later caller may have written after this read began, so it needs a new sync.
            self._next_sync = None
            queries, self._pending_queries = self._pending_queries, []
            self._attempted_at = started_at = monotonic()
            try:
                await self._load_changes(started_at)
                if queries:
                    self._cache_unmirrored(await self.storage.read_matching(queries))
            except PyMongoError:
                return False
            self._synced_at = started_at
            return True

    async def _load_changes(self, started_at: float) -> None:
        revision = await self.storage.read_revision()
        if revision < self._revision:
            # A rollback would reactivate revoked keys, so confirm that the database was restored.
            revision = await self.storage.read_revision(linearizable=True)
        if is_restored := revision < self._revision:
            self._broadcast_revision = 0
        if is_restored or started_at - self._synced_at > DELETION_MARKER_TTL.total_seconds() / 2:
            documents = await self.storage.read_current_records(_select_collections(self._models))
            for record in list(self._by_id.values()):
                self._remove_record(record)
            self._apply_documents(documents)
        elif revision > self._revision:
            changes = await self.storage.read_changes(
                _select_collections(self._models), self._revision
            )
            # Only indexing must be atomic, and one write may change thousands of records.
            parsed_changes = await map_cooperatively(self._parse_document, changes)
            await self._evict_changed_records()
            self._apply_changes(parsed_changes)
        self._revision = revision

    async def _evict_changed_records(self) -> None:
        if not self._unmirrored_ids:
            return
        collections = _select_collections(self._models, is_mirrored=False)
        changes = self.storage.read_changed_versions(collections, self._revision)
        async for record_id, version in changes:
            if (record := self._by_id.get(record_id)) and record.version != version:
                self._remove_record(record)

    def _cache_unmirrored(self, documents: Sequence[RecordDocument]) -> None:
        collections = _select_collections(self._models, is_mirrored=False)
        documents = [document for document in documents if document["collection"] in collections]
        self._apply_documents(documents)
        self._unmirrored_ids |= dict.fromkeys(document["_id"] for document in documents)
        excess_count = len(self._unmirrored_ids) - max(_MAX_UNMIRRORED_RECORDS, len(documents))
        for record_id in list(islice(self._unmirrored_ids, max(excess_count, 0))):
            # A listener that loaded the record again would evict the next one, without end.
            self._unindex_record(self._by_id[record_id])

    def _unindex_record(self, record: Record[Any]) -> None:
        self._unmirrored_ids.pop(record.id, None)
        super()._unindex_record(record)

    def _apply_documents(self, documents: Sequence[RecordDocument | DeletionMarker]) -> None:
        self._apply_changes(map(self._parse_document, documents))

    def _parse_document(self, document: RecordDocument | DeletionMarker) -> _Change:
        if "name" not in document:
            return document["_id"], None
        return document["_id"], Record.from_document(self._models[document["collection"]], document)

    def _apply_changes(self, changes: Iterable[_Change]) -> None:
        for record_id, record in changes:
            previous = self._by_id.get(record_id)
            if previous and record and previous.version == record.version:
                continue
            if previous:
                self._remove_record(previous)
            if record:
                self._add_record(record)

    async def _evict_purged_records(self) -> None:
        current_time = get_utc_now()
        for record in [
            record
            for record in self._by_id.values()
            if record.purge_at and record.purge_at < current_time
        ]:
            self._remove_record(record)


def _make_unavailable_error() -> ServiceError:
    return ServiceError("unavailable", "The database cannot be reached.", retry_after=1)


def _select_collections(
    models: Mapping[str, type[Declaration]], *, is_mirrored: bool = True
) -> list[str]:
    return [name for name, model in models.items() if model.is_mirrored == is_mirrored]
