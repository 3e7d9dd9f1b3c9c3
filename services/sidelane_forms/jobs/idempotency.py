"""Runs a request that has an `Idempotency-Key` at most once, and replays its response."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from time import monotonic

from pydantic_core import from_json, to_json
from pymongo.errors import DuplicateKeyError

from sidelane_core.errors import ServiceError
from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.digests import compute_request_digest
from sidelane_forms.jobs.documents import (
    JobRequestDocument,
)
from sidelane_forms.js_values import JsonObject, hash_json
from sidelane_runtime.change_notifier import RECONCILE_INTERVAL_SECONDS, wait_for_change
from sidelane_runtime.mongo.database import Collection, Store, get_utc_now

_COLLECTION = "job_requests"
_RETENTION = timedelta(days=1)
_MAX_KEY_LENGTH = 1024
_WAIT_TIMEOUT_SECONDS = 10


async def create_indexes(store: Store) -> None:
    await store.ensure_ttl_index(_COLLECTION, "created_at", _RETENTION.total_seconds())


async def run_once(
    context: RequestContext,
    key: str,
    tool: str,
    arguments: JsonObject,
    handler: Callable[[], Awaitable[JsonObject]],
) -> JsonObject:
    if not 0 < len(key) <= _MAX_KEY_LENGTH:
        message = f"Idempotency-Key must have 1 to {_MAX_KEY_LENGTH} characters."
        raise FormError("invalid_request", message)
    collection = context.forms.runtime.store.collection(_COLLECTION, JobRequestDocument)
    # A client may resolve the form again before it retries, and get another hash.
    compared_arguments = {
        name: value for name, value in arguments.items() if name != "expectedPayloadHash"
    }
    request = [tool, compared_arguments, context.variables.reveal()]
    query = {"_id": hash_json([context.caller.principal, key])}
    # Without an encryption key, `key` is the salt: it is not stored.
    digest = await compute_request_digest(context, request, hash_json([key, request]))
    record: JobRequestDocument = {
        "_id": query["_id"],
        "format": 1,
        "digest": digest,
        "created_at": get_utc_now(),
        "response": None,
    }
    notifier = context.forms.request_notifier
    with notifier.watch_document(record["_id"]) as has_ended:
        if (stored_response := await _reserve_key(collection, record, has_ended)) is not None:
            return stored_response
    try:
        response = await handler()
    except ServiceError as error:
        # After any other failure a job may exist, so the key stays reserved.
        if error.code not in ("outcome_unknown", "timeout"):
            await collection.delete_one(query)
            await notifier.publish_change(record["_id"])
        raise
    await collection.update_one(query, {"$set": {"response": to_json(response).decode()}})
    await notifier.publish_change(record["_id"])
    return response


async def _reserve_key(
    collection: Collection[JobRequestDocument], record: JobRequestDocument, has_ended: asyncio.Event
) -> JsonObject | None:
    """Insert `record` and return None, or return the response of the request that has its key."""
    deadline = monotonic() + _WAIT_TIMEOUT_SECONDS
    while True:
        existing = await collection.find_one({"_id": record["_id"]})
        if existing is None:
            try:
                await collection.insert_one(record)
            except DuplicateKeyError:
                continue
            return None
        if existing["digest"] != record["digest"]:
            message = (
                "An earlier request with this Idempotency-Key and other arguments was accepted. "
                "Check the jobs and planned runs before you send this one with a new key."
            )
            raise FormError("conflict", message)
        if existing["response"] is not None:
            response: JsonObject = from_json(existing["response"])
            return response
        if (remaining_seconds := deadline - monotonic()) <= 0:
            break
        await wait_for_change(has_ended, min(remaining_seconds, RECONCILE_INTERVAL_SECONDS))
    message = (
        "An earlier request with this Idempotency-Key is in progress or was interrupted. "
        "Retry, or check the jobs and planned runs."
    )
    raise ServiceError("outcome_unknown", message)
