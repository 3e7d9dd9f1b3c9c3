"""Encrypts the documents that were stored in plaintext, while the services run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from pymongo import IndexModel

from sidelane_core.errors import ServiceError
from sidelane_runtime.encryption.cipher import ENCRYPTED_FORMAT, PLAINTEXT_FORMAT
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import Collection, Document, ensure_indexes

log = logging.getLogger(__name__)

# Returns the fields to set on a document, or None to skip it in this pass.
type DocumentEncryptor = Callable[[Any], Awaitable[Document | None]]

_POLL_INTERVAL_SECONDS = 5
_PASS_INTERVAL_SECONDS = 60
_IS_PLAINTEXT = {"format": PLAINTEXT_FORMAT}
# It is empty once the migration is complete, so a later pass reads no document.
_INDEX = IndexModel(["format", "_id"], partialFilterExpression=_IS_PLAINTEXT)


def start_migration(
    runtime: Runtime,
    collection: Collection[Any],
    encrypt_document: DocumentEncryptor,
    condition: Document | None = None,
) -> None:
    """Encrypt each plaintext document of `collection` that matches `condition`."""
    query, next_pass_at = _IS_PLAINTEXT | (condition or {}), 0.0

    async def migrate_if_due() -> None:
        nonlocal next_pass_at
        if monotonic() < next_pass_at or not await runtime.cipher.is_enabled():
            return
        if not next_pass_at:
            await ensure_indexes(collection, [_INDEX])
        try:
            if count := await _migrate_collection(collection, encrypt_document, query):
                log.info("encrypted %d documents of %s", count, collection.name)
        finally:
            next_pass_at = monotonic() + _PASS_INTERVAL_SECONDS

    runtime.tasks.spawn_periodic(_POLL_INTERVAL_SECONDS, migrate_if_due)


async def _migrate_collection(
    collection: Collection[Any], encrypt_document: DocumentEncryptor, query: Document
) -> int:
    count, remaining = 0, query
    # One document at a time: each can be 16 MiB, and other replicas migrate concurrently.
    while document := await collection.find_one(remaining, sort=[("_id", 1)]):
        started_at, remaining = monotonic(), query | {"_id": {"$gt": document["_id"]}}
        try:
            changes = await encrypt_document(document)
        except ServiceError as error:
            if error.code != "not_found":
                raise
            # The organisation was deleted, so it has no key and nobody can read this document.
            await collection.delete_one({"_id": document["_id"]})
            continue
        if changes is not None:
            # A field that was erased or replaced since the read must not be restored.
            unchanged = {name: {"$eq": document.get(name)} for name in changes}
            result = await collection.update_one(
                {"_id": document["_id"], **query, **unchanged},
                {"$set": {**changes, "format": ENCRYPTED_FORMAT}},
            )
            count += result.modified_count
        # Limits the migration to half of the time of one connection.
        await asyncio.sleep(monotonic() - started_at)
    return count
