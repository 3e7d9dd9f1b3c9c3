"""Stored responses. Each contains only its turn, and the ids of the preceding responses.

Retention counts from `created_at`, which is advanced when a later response depends on this one.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from pydantic import TypeAdapter
from pydantic_core import to_json
from pymongo import InsertOne

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ErrorCode, ServiceError, make_validation_error
from sidelane_runtime.encryption.cipher import ENCRYPTED_FORMAT
from sidelane_runtime.encryption.migration import start_migration
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.mongo.chunk_store import ChunkStore
from sidelane_runtime.mongo.database import Document, ensure_index, get_utc_now, write_unique
from sidelane_turns.conversation import Item, Json
from sidelane_turns.documents import ResponseChunkDocument, ResponseDocument, ResponseTombstone
from sidelane_turns.write_coalescing import WriteCoalescer

_RESPONSE_COLLECTION, _CHUNK_COLLECTION = "responses", "response_parts"
_NOT_DELETED = {"deleted": {"$exists": False}}
# MongoDB rejects a document over 16 MiB, and a turn with images can be larger.
_CHUNK_BYTES = 8 * 1024 * 1024
# Avoids updating every response of an active conversation on each turn.
_RENEWAL_MARGIN = timedelta(hours=1)
_TURN_ADAPTER = TypeAdapter(tuple[list[Item], list[Item]])


@dataclass(frozen=True, slots=True)
class ConversationHistory:
    """The state that a turn inherits from its `previous_response_id` chain."""

    response_ids: Sequence[str] = ()
    items: Sequence[Item] = ()
    task_ids: Collection[str] = ()
    chunk_ids: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class ResponseSummary:
    """A stored response that contains an item to which a request refers."""

    id: str
    # The id of the first response of its conversation.
    chain_id: str
    item_ids: Sequence[str]
    chunk_ids: Sequence[str]
    has_referenced_input: bool


@dataclass(frozen=True, slots=True)
class StoredResponse:
    key: str
    end_user: str | None
    response: bytes
    turn: bytes

    def parse_items(self) -> tuple[list[Item], list[Item]]:
        """Return the turn's input items and output items."""
        return _TURN_ADAPTER.validate_json(self.turn)


def make_not_found_error() -> ServiceError:
    return ServiceError("not_found", "There is no such response.")


def _build_event_query(response_id: str) -> Document:
    # Every index starts with a digit, and ":" follows "9".
    return {"_id": {"$gte": f"{response_id}/events/0", "$lt": f"{response_id}/events/:"}}


class ResponseRepository:
    def __init__(self, runtime: Runtime, coalescer: WriteCoalescer) -> None:
        store = runtime.store
        self._store, self._cipher, self._coalescer = store, runtime.cipher, coalescer
        self._insert_document = WriteBatcher(runtime.tasks, self._insert_all).add_item
        self._responses = store.collection(_RESPONSE_COLLECTION, ResponseDocument)
        self._chunk_store = ChunkStore(
            store.collection(_CHUNK_COLLECTION, ResponseChunkDocument), _CHUNK_BYTES
        )

    async def create_indexes(self, retention_seconds: float) -> None:
        for name in _RESPONSE_COLLECTION, _CHUNK_COLLECTION:
            await self._store.ensure_ttl_index(name, "created_at", retention_seconds)
        keys = [(name, 1) for name in ("item_ids", "org", "end_user", "key")]
        await ensure_index(self._responses, keys)

    def start_migrations(self, runtime: Runtime) -> None:
        """Encrypt the responses and chunks that were stored in plaintext."""

        async def encrypt_data(collection_name: str, document: Document) -> Document:
            if "data" not in document:
                return {}
            encryptor = await self._cipher.get_encryptor(document["org"])
            context = collection_name, document["_id"]
            return {"data": encryptor.encrypt_bytes(document["data"], *context)}

        for name in _RESPONSE_COLLECTION, _CHUNK_COLLECTION:
            start_migration(runtime, self._store.collection(name), partial(encrypt_data, name))

    async def load_key(self, org: str) -> None:
        """Cache the data key of `org`, so that a vault outage rejects a turn before it runs."""
        await self._cipher.get_encryptor(org)

    async def save(
        self,
        caller: Caller,
        response: Json,
        turn: tuple[list[Item], list[Item]],
        history: ConversationHistory,
        tasks: Collection[str],
    ) -> None:
        data = b"%b\n%b" % (to_json(response), _TURN_ADAPTER.dump_json(turn, by_alias=True))
        encryptor, timestamp = await self._cipher.get_encryptor(caller.org), get_utc_now()
        await self._extend_retention(history, timestamp)
        chunk_ids: list[str] = []

        def create_chunk(offset: int, chunk_data: bytes) -> ResponseChunkDocument:
            chunk_ids.append(f"{response['id']}/{offset // _CHUNK_BYTES}")
            return {
                "_id": chunk_ids[-1],
                "format": encryptor.format,
                "org": caller.org,
                "created_at": timestamp,
                "data": encryptor.encrypt_bytes(chunk_data, _CHUNK_COLLECTION, chunk_ids[-1]),
            }

        await self._chunk_store.write_chunks(data[_CHUNK_BYTES:], create_chunk)
        document: ResponseDocument = {
            "_id": response["id"],
            "format": encryptor.format,
            "org": caller.org,
            "key": caller.key,
            "created_at": timestamp,
            "earlier": history.response_ids,
            "tasks": list(tasks),
            "item_ids": [item["id"] for item in response["output"]],
            "data": encryptor.encrypt_bytes(
                data[:_CHUNK_BYTES], _RESPONSE_COLLECTION, response["id"]
            ),
            "parts": chunk_ids,
        }
        if caller.end_user:
            document["end_user"] = caller.end_user
        await self._coalescer.wait_for_batch()
        await self._insert_document(document)

    async def get(self, caller: Caller, response_id: str) -> StoredResponse | None:
        document = await self._find_document(caller, response_id)
        return await self._load_response(document) if document else None

    async def delete(self, org: str, response_id: str) -> None:
        """Replace `response_id` with a tombstone, so that it is not rebuilt from its run."""
        tombstone: ResponseTombstone = {
            "format": ENCRYPTED_FORMAT,
            "org": org,
            "created_at": get_utc_now(),
            "deleted": True,
        }
        previous_document = await self._responses.find_one_and_replace(
            {"_id": response_id}, tombstone, {"parts": True}, upsert=True
        )
        if previous_document and previous_document.get("parts"):
            await self._chunk_store.delete_chunks({"_id": {"$in": previous_document["parts"]}})
        await self.delete_events(response_id)

    async def append_events(self, org: str, response_id: str, index: int, data: bytes) -> int:
        """Store `data` from the chunk `index` on, and return the number of chunks written."""
        encryptor = await self._cipher.get_encryptor(org, retry=True)

        def create_chunk(offset: int, chunk_data: bytes) -> ResponseChunkDocument:
            chunk_id = f"{response_id}/events/{index + offset // _CHUNK_BYTES}"
            return {
                "_id": chunk_id,
                "format": encryptor.format,
                "org": org,
                "created_at": get_utc_now(),
                "data": encryptor.encrypt_bytes(chunk_data, _CHUNK_COLLECTION, chunk_id),
            }

        await self._chunk_store.write_chunks(data, create_chunk, retry=True)
        return math.ceil(len(data) / _CHUNK_BYTES)

    async def read_events(self, org: str, response_id: str, index: int) -> bytes | None:
        chunks = await self._read_chunks(org, [f"{response_id}/events/{index}"])
        return chunks[0] if chunks else None

    async def count_event_chunks(self, response_id: str) -> int:
        return await self._chunk_store.collection.count_documents(_build_event_query(response_id))

    async def delete_events(self, response_id: str) -> None:
        await self._chunk_store.delete_chunks(_build_event_query(response_id))

    async def find_sources(
        self, caller: Caller, item_ids: Collection[str], response_ids: Collection[str]
    ) -> list[ResponseSummary]:
        """Find the responses with one of the unique `item_ids`, or with one of `response_ids`."""
        owner = {} if "read" in caller.scopes else {"key": caller.key}
        query = {"$or": [{"item_ids": {"$in": [*item_ids]}}, {"_id": {"$in": [*response_ids]}}]}
        limit = len(item_ids) + len(response_ids)
        return (
            await self._list_summaries(caller, query | owner, limit, response_ids) if limit else []
        )

    async def find_own_sources(
        self, caller: Caller, item_ids: Collection[str]
    ) -> list[ResponseSummary]:
        """Find the key's responses with one of `item_ids`, and enough to show if an id recurs."""
        query = {"item_ids": {"$in": [*item_ids]}, "key": caller.key}
        return await self._list_summaries(caller, query, len(item_ids) + 1)

    async def renew_sources(self, sources: Sequence[ResponseSummary]) -> None:
        """Extend the retention of `sources`, since the conversation's next turn refers to them."""
        chunk_ids = [chunk_id for source in sources for chunk_id in source.chunk_ids]
        history = ConversationHistory([source.id for source in sources], chunk_ids=chunk_ids)
        await self._extend_retention(history, get_utc_now())

    async def was_deleted(self, response_id: str) -> bool:
        return bool(await self._responses.find_one({"_id": response_id, "deleted": True}))

    async def load_history(self, caller: Caller, response_id: str) -> ConversationHistory:
        field = "previous_response_id"
        last_document = await self._find_document(caller, response_id)
        # The scope `read` does not allow mixing an end user's results with another's values.
        if last_document is None or last_document.get("end_user") != caller.end_user:
            # The error is the same for an unknown id and for that of another end user.
            code: ErrorCode = "not_found" if caller.end_user else "invalid_request"
            raise ServiceError(code, f"{field} names no stored response that has ended.", field)
        documents = {response_id: last_document}
        if last_document["earlier"]:
            cursor = self._responses.find(
                {"_id": {"$in": last_document["earlier"]}, **_NOT_DELETED}
            )
            documents |= {document["_id"]: document for document in await cursor.to_list(None)}
        ids = [*last_document["earlier"], response_id]
        if len(documents) < len(ids):
            raise make_validation_error(
                field, "An earlier response of this conversation is deleted or expired."
            )
        items: list[Item] = []
        for ancestor_id in ids:
            input_items, output = (await self._load_response(documents[ancestor_id])).parse_items()
            items += input_items + output
        # The scope `read` lets a key continue another key's conversation, but not use its tasks.
        task_ids = {
            task_id
            for document in documents.values()
            if document["key"] == caller.key
            for task_id in document["tasks"]
        }
        return ConversationHistory(
            ids,
            items,
            task_ids,
            [chunk_id for document in documents.values() for chunk_id in document["parts"]],
        )

    async def _list_summaries(
        self, caller: Caller, query: Document, limit: int, response_ids: Collection[str] = ()
    ) -> list[ResponseSummary]:
        # As in `load_history`, no scope gives access to the items of another end user.
        cursor = self._responses.find(
            {**query, "org": caller.org, "end_user": caller.end_user, **_NOT_DELETED},
            {"earlier": {"$slice": 1}, "item_ids": True, "parts": True},
            limit=limit,
        )
        return [
            ResponseSummary(
                document["_id"],
                (document["earlier"] or [document["_id"]])[0],
                document.get("item_ids", ()),
                document["parts"],
                document["_id"] in response_ids,
            )
            for document in await cursor.to_list(None)
        ]

    async def _extend_retention(self, history: ConversationHistory, timestamp: datetime) -> None:
        """Ensure that `history` does not expire before a response stored at `timestamp`."""
        update = {"$set": {"created_at": timestamp + _RENEWAL_MARGIN}}
        for collection, ids in (
            (self._chunk_store.collection, history.chunk_ids),
            (self._responses, history.response_ids),
        ):
            if ids:
                query = {"_id": {"$in": ids}, "created_at": {"$lt": timestamp}}
                await collection.update_many(query, update, hint="_id_")

    async def _insert_all(self, documents: list[ResponseDocument]) -> list[None]:
        # A duplicate key is the tombstone of a background response deleted while it ran.
        await write_unique(self._responses, [InsertOne(document) for document in documents])
        return [None] * len(documents)

    async def _find_document(self, caller: Caller, response_id: str) -> ResponseDocument | None:
        document = await self._responses.find_one(
            {"_id": response_id, "org": caller.org, **_NOT_DELETED}
        )
        can_read = document and caller.can_read(document["key"], document.get("end_user"))
        return document if can_read else None

    async def _read_chunks(self, org: str, chunk_ids: Sequence[str]) -> list[bytes] | None:
        chunks = await self._chunk_store.read_chunks_by_id(chunk_ids)
        if chunks is None:
            return None
        return [
            await self._cipher.decrypt_bytes(org, chunk, _CHUNK_COLLECTION, chunk_id)
            for chunk_id, chunk in zip(chunk_ids, chunks, strict=True)
        ]

    async def _load_response(self, document: ResponseDocument) -> StoredResponse:
        org, context = document["org"], (_RESPONSE_COLLECTION, document["_id"])
        chunks = await self._read_chunks(org, document["parts"])
        if chunks is None:
            raise make_not_found_error()
        first_chunk = await self._cipher.decrypt_bytes(org, document["data"], *context)
        response, _, turn = b"".join([first_chunk, *chunks]).partition(b"\n")
        return StoredResponse(document["key"], document.get("end_user"), response, turn)
