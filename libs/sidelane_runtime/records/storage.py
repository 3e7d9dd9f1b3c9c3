"""Records in MongoDB.

Each write takes the next number from one revision document, in the same transaction. So "all
records above revision N" is a complete list of changes, and a deletion leaves a marker in it.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, cast

from pymongo import InsertOne, ReplaceOne, ReturnDocument
from pymongo.errors import BulkWriteError
from pymongo.read_concern import ReadConcern

from sidelane_core.errors import ServiceError
from sidelane_runtime.mongo.database import (
    DUPLICATE_KEY,
    Document,
    Session,
    Store,
    ensure_index,
    get_utc_now,
    iterate_documents,
    use_startup_timeout,
)
from sidelane_runtime.records.documents import (
    FORMAT,
    DeletionMarker,
    RecordDocument,
    RecordVersionDocument,
    RevisionDocument,
)
from sidelane_runtime.records.record import Record
from sidelane_validation.declaration import Declaration

DELETION_MARKER_TTL = timedelta(days=1)
_NOT_DELETED_FILTER = {"name": {"$exists": True}}


class RecordDeletion(NamedTuple):
    collection: str
    id: str
    version: int
    # The marker never expires, so that `was_deleted` can distinguish deletion from a purge.
    retain_marker: bool = False


class RecordStorage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._records = store.collection("records")
        self._versions = store.collection("record_versions")
        self._revision = store.collection("revision")
        # Writers conflict on the revision document. A local lock is cheaper than retries.
        self._write_lock = asyncio.Lock()

    async def initialize_collections(self) -> None:
        # Two transactions that both create a collection are not retried.
        with use_startup_timeout():
            await self._revision.update_one(
                {"_id": "records"}, {"$setOnInsert": {"revision": 0, "format": FORMAT}}, upsert=True
            )
        await asyncio.gather(
            ensure_index(
                self._records,
                [("org", 1), ("collection", 1), ("name", 1)],
                unique=True,
                partialFilterExpression=_NOT_DELETED_FILTER,
            ),
            ensure_index(self._records, [("collection", 1), ("revision", 1)]),
            ensure_index(self._records, "lookup"),
            ensure_index(self._records, [("org", 1), ("collection", 1), ("_id", 1)]),
            ensure_index(self._versions, [("record", 1), ("version", -1)]),
            self._store.ensure_ttl_index("records", "purge_at", 0),
        )

    async def read_revision(self, *, linearizable: bool = False) -> int:
        """Return the revision. Unless `linearizable`, a new primary may return a stale one."""
        concern = ReadConcern("linearizable" if linearizable else "majority")
        counter = self._revision.with_options(read_concern=concern)
        document = cast(RevisionDocument | None, await counter.find_one({"_id": "records"}))
        return document["revision"] if document else 0

    async def read_changes(
        self, collections: Collection[str], after_revision: int
    ) -> list[RecordDocument | DeletionMarker]:
        query = {"collection": {"$in": list(collections)}, "revision": {"$gt": after_revision}}
        documents = await self._records.find(query).to_list(None)
        return cast(list[RecordDocument | DeletionMarker], documents)

    async def read_current_records(self, collections: Collection[str]) -> list[RecordDocument]:
        query = {"collection": {"$in": list(collections)}, **_NOT_DELETED_FILTER}
        return cast(list[RecordDocument], await self._records.find(query).to_list(None))

    async def read_changed_versions(
        self, collections: Collection[str], after_revision: int
    ) -> AsyncIterator[tuple[str, int | None]]:
        """Yield the id and version of each changed record. A deleted one has no version."""
        query = {"collection": {"$in": list(collections)}, "revision": {"$gt": after_revision}}
        async for document in iterate_documents(self._records.find(query, ["version"])):
            yield document["_id"], document.get("version")

    async def read_matching(self, queries: Sequence[Document]) -> list[RecordDocument]:
        """Return the records that match any of `queries`, each of which must use an index."""
        documents = await self._records.find({"$or": queries}).to_list(None)
        return [cast(RecordDocument, document) for document in documents if "name" in document]

    async def read_page[D: Declaration](
        self, model: type[D], org: str, after_id: str, limit: int
    ) -> list[Record[D]]:
        query = {"org": org, "collection": model.collection, "_id": {"$gt": after_id}}
        documents = await self._records.find(query, sort=[("_id", 1)], limit=limit).to_list(None)
        return [Record.from_document(model, cast(RecordDocument, entry)) for entry in documents]

    async def read_page_by_name[D: Declaration](
        self, model: type[D], org: str, name_prefix: str, after_name: str, limit: int
    ) -> list[Record[D]]:
        # An anchored, case-sensitive pattern is a range scan. The index requires `$exists`.
        name_filter = {"$exists": True, "$gt": after_name, "$regex": f"^{re.escape(name_prefix)}"}
        query = {"org": org, "collection": model.collection, "name": name_filter}
        documents = await self._records.find(query, sort=[("name", 1)], limit=limit).to_list(None)
        return [Record.from_document(model, cast(RecordDocument, entry)) for entry in documents]

    async def scan_records[D: Declaration](
        self, model: type[D], org: str, query: Document
    ) -> list[Record[D]]:
        """Return the records of `model` in `org` that match `query`, which needs no index."""
        query = {"org": org, "collection": model.collection, **query}
        with use_startup_timeout():
            documents = await self._records.find(query).to_list(None)
        return [Record.from_document(model, cast(RecordDocument, entry)) for entry in documents]

    async def was_deleted(self, record_id: str) -> bool:
        marker = {"_id": record_id, "name": {"$exists": False}}
        return bool(await self._records.find_one(marker))

    async def read_versions(
        self, record_id: str, below: int | None, limit: int
    ) -> list[RecordVersionDocument]:
        query: Document = {"record": record_id}
        if below is not None:
            query["version"] = {"$lt": below}
        documents = await self._versions.find(query).sort("version", -1).to_list(limit)
        return cast(list[RecordVersionDocument], documents)

    async def write_records(
        self, put: Sequence[Record[Any]], delete: Sequence[RecordDeletion]
    ) -> int:
        """Write `put` and `delete` atomically. Raises `stale` on a version mismatch."""

        async def write_in_transaction(session: Session) -> int:
            counter = await self._revision.find_one_and_update(
                {"_id": "records"},
                {"$inc": {"revision": 1}, "$set": {"format": FORMAT}},
                upsert=True,
                return_document=ReturnDocument.AFTER,
                session=session,
            )
            revision = cast(RevisionDocument, counter)["revision"]
            writes = [_build_deletion_write(record, revision) for record in delete] + [
                _build_put_write(record, revision) for record in put
            ]
            result = await self._records.bulk_write(writes, session=session)
            if result.inserted_count + result.matched_count < len(writes):
                raise ServiceError("stale", "Another request modified this record concurrently.")
            if history := [
                dict(_build_version_document(record))
                for record in put
                if record.model.has_version_history
            ]:
                await self._versions.insert_many(history, session=session)
            if delete:
                versions_filter = {"record": {"$in": [record.id for record in delete]}}
                await self._versions.delete_many(versions_filter, session=session)
            return revision

        try:
            async with self._write_lock:
                return await self._store.run_transaction(write_in_transaction)
        except BulkWriteError as error:
            if error.details["writeErrors"][0]["code"] == DUPLICATE_KEY:
                raise ServiceError("conflict", "This name is taken.", "name") from None
            raise

    async def build_org_deletions(self, org: str, limit: int) -> list[RecordDeletion]:
        query = {"org": org, **_NOT_DELETED_FILTER}
        documents = cast(
            list[RecordDocument], await self._records.find(query, limit=limit).to_list(None)
        )
        return [
            RecordDeletion(document["collection"], document["_id"], document["version"])
            for document in documents
        ]


def _build_put_write(record: Record[Any], revision: int) -> Any:
    document = record.to_document(revision)
    if record.version == 1:
        return InsertOne(document)
    return ReplaceOne({"_id": record.id, "version": record.version - 1}, document)


def _build_deletion_write(record: RecordDeletion, revision: int) -> Any:
    marker: DeletionMarker = {
        "_id": record.id,
        "format": FORMAT,
        "collection": record.collection,
        "revision": revision,
        "purge_at": None if record.retain_marker else get_utc_now() + DELETION_MARKER_TTL,
    }
    return ReplaceOne({"_id": record.id, "version": record.version}, marker)


def _build_version_document(record: Record[Any]) -> RecordVersionDocument:
    """Build the history entry of `record`. It omits ciphertext, so old secrets are not retained."""
    return {
        "format": FORMAT,
        "record": record.id,
        "version": record.version,
        "updated_at": record.updated_at,
        "text": record.text,
        "secret_ids": list(record.compute_secret_ids().items()),
    }
