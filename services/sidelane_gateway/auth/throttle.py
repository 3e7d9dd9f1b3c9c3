"""Throttles sign-in attempts. The counters are in MongoDB, so all replicas share them."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TypedDict

from pymongo import ReturnDocument

from sidelane_core.errors import ServiceError
from sidelane_gateway.identity import hash_token
from sidelane_runtime.mongo.database import Store

COLLECTION = "sign_in_attempts"
WINDOW_SECONDS = 300
# Lower than the per-user limit, so that one address cannot lock a user out.
MAX_FAILURES_PER_USER_AT_ADDRESS = 10
MAX_FAILURES_PER_USER = 50
MAX_FAILURES_PER_ADDRESS = 100


class AttemptCountDocument(TypedDict):
    _id: str
    format: int
    count: int
    expires_at: datetime


@asynccontextmanager
async def count_attempt(store: Store, counter_name: str, max_failures: int) -> AsyncIterator[None]:
    """Count an attempt under `counter_name`, and reject it above `max_failures`.

    The counter is incremented before the block runs, so that concurrent attempts cannot exceed the
    limit, and decremented if the block succeeds.
    """
    counts, timestamp = store.collection(COLLECTION, AttemptCountDocument), int(time.time())
    remaining_seconds = WINDOW_SECONDS - timestamp % WINDOW_SECONDS
    # Hashed, because users sometimes enter their password as the username.
    window_filter = {"_id": hash_token(f"{timestamp + remaining_seconds} {counter_name}")}
    expires_at = datetime.fromtimestamp(timestamp + remaining_seconds, UTC)
    counter = await counts.find_one_and_update(
        window_filter,
        {"$inc": {"count": 1}, "$set": {"format": 1, "expires_at": expires_at}},
        upsert=True,
        return_document=ReturnDocument.AFTER,
    )
    if counter["count"] > max_failures:
        message = f"Too many failed attempts. Try again in {remaining_seconds} seconds."
        raise ServiceError("rate_limited", message, retry_after=remaining_seconds)
    yield
    await counts.update_one(window_filter, {"$inc": {"count": -1}})
