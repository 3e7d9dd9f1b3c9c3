"""MongoDB. This is the only module that imports motor.

Where PyMongo's own asynchronous client differs from motor (sessions, `aggregate`, closing), `Store`
has a method, so callers use only what both offer.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from datetime import UTC, datetime
from time import monotonic
from typing import Any, Self, cast

import pymongo
from motor.motor_asyncio import (
    AsyncIOMotorClient,
    AsyncIOMotorClientSession,
    AsyncIOMotorCollection,
    AsyncIOMotorCursor,
)
from pymongo.errors import (
    BulkWriteError,
    ConfigurationError,
    ConnectionFailure,
    OperationFailure,
    PyMongoError,
    WriteConcernError,
)
from pymongo.read_concern import ReadConcern

from sidelane_runtime.errors import is_transient_database_error
from sidelane_runtime.settings import Settings, StartupError

log = logging.getLogger(__name__)


Document = dict[str, Any]
type Collection[Model: Mapping[str, Any] = Document] = AsyncIOMotorCollection[Model]
Session = AsyncIOMotorClientSession

DUPLICATE_KEY = 11000
_INDEX_OPTIONS_CONFLICT = 85
_TRANSIENT_ERROR_LABEL = "TransientTransactionError"
_APP_NAME = "sidelane"
_TIMEOUT_SECONDS = 10
# Sidelane never waits inside a transaction, so one that is idle this long has lost its process.
_ORPHAN_IDLE_SECONDS = 3
_MAX_BACKOFF_SECONDS = 0.25
_RETRY_DELAY_SECONDS = 0.25
_INDEX_ATTEMPTS = 5


def get_utc_now() -> datetime:
    """Return the current UTC time, truncated to MongoDB's millisecond precision."""
    timestamp = datetime.now(UTC)
    return timestamp.replace(microsecond=timestamp.microsecond // 1000 * 1000)


def use_startup_timeout() -> AbstractContextManager[None]:
    """Raise the MongoDB timeout to 600 s for startup work. Tasks started inside inherit it."""
    return pymongo.timeout(600)


async def ensure_indexes(
    collection: Collection[Any], indexes: Sequence[pymongo.IndexModel]
) -> None:
    """Create `indexes`, also across a change of primary, when the driver does not retry."""
    with use_startup_timeout():
        for attempt in range(1, _INDEX_ATTEMPTS + 1):
            try:
                await collection.create_indexes(list(indexes))
                return
            except ConnectionFailure, WriteConcernError:
                if attempt == _INDEX_ATTEMPTS:
                    raise
            await asyncio.sleep(_RETRY_DELAY_SECONDS)


async def ensure_index(collection: Collection[Any], keys: Any, **options: Any) -> None:
    await ensure_indexes(collection, [pymongo.IndexModel(keys, **options)])


def iterate_documents[Model: Mapping[str, Any]](
    cursor: AsyncIOMotorCursor[Model],
) -> AsyncIterator[Model]:
    """For `async for`: motor's type stubs declare the items of a cursor as `Any`."""
    return cursor


async def retry_transient_errors[T](
    operation: Callable[[], Awaitable[T]], retry_seconds: float = math.inf
) -> T:
    """Repeats an idempotent `operation` until it succeeds, or fails after `retry_seconds`."""
    deadline = time.monotonic() + retry_seconds
    while True:
        try:
            return await operation()
        except PyMongoError as error:
            if not is_transient_database_error(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_DELAY_SECONDS)


async def write_unique[Model: Mapping[str, Any]](
    collection: Collection[Model], writes: Sequence[pymongo.InsertOne[Model] | pymongo.UpdateOne]
) -> set[int]:
    """Attempt all `writes`, and return the indexes of those that violated a unique index."""
    try:
        await collection.bulk_write(writes, ordered=False)
    except BulkWriteError as error:
        write_errors = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(
            write_error["code"] != DUPLICATE_KEY for write_error in write_errors
        ):
            raise
        return {write_error["index"] for write_error in write_errors}
    return set()


class Store:
    def __init__(self, client: AsyncIOMotorClient[Document]) -> None:
        self._client = client
        self._database = client.get_default_database("sidelane")

    @classmethod
    @asynccontextmanager
    async def connect(cls, settings: Settings) -> AsyncIterator[Self]:
        tls: Document = {"tlsCAFile": str(settings.mongo_ca_file)} if settings.mongo_ca_file else {}
        try:
            client: AsyncIOMotorClient[Document] = AsyncIOMotorClient(
                settings.mongo_url.get_secret_value(),
                w="majority",
                journal=True,
                readConcernLevel="majority",
                tz_aware=True,
                tzinfo=UTC,
                appname=_APP_NAME,
                timeoutMS=_TIMEOUT_SECONDS * 1000,
                # After the sum of these two, an unresponsive member and its operations are dropped.
                heartbeatFrequencyMS=2000,
                connectTimeoutMS=5000,
                **tls,
            )
            hello = await client.admin.command("hello")
            await client.get_default_database("sidelane").list_collection_names()
        except ConfigurationError, ValueError:
            raise StartupError("SIDELANE_MONGO_URL is not a valid MongoDB URL.") from None
        except PyMongoError:
            message = (
                "Cannot connect to MongoDB at SIDELANE_MONGO_URL: "
                "server unreachable or authentication failed."
            )
            raise StartupError(message) from None
        try:
            if "setName" not in hello and hello.get("msg") != "isdbgrid":
                raise StartupError("MongoDB must be a replica set; one member is enough.")
            yield cls(client)
        finally:
            client.close()

    def collection[Model: Mapping[str, Any] = Document](
        self, name: str, model: type[Model] | None = None
    ) -> Collection[Model]:
        """`model` is the documents' TypedDict. Only the type checker uses it."""
        return cast("Collection[Model]", self._database[name])

    async def run_transaction[T](
        self,
        operation: Callable[[Session], Coroutine[Any, Any, T]],
        seconds: float = _TIMEOUT_SECONDS,
    ) -> T:
        """Run `operation`, and retry it on a write conflict. It must have no other side effects."""
        started_at = monotonic()
        # Motor's `with_transaction` has no backoff, retries for two minutes and retries no commit.
        async with await self._client.start_session() as session:
            while True:
                try:
                    async with session.start_transaction():
                        return await operation(session)
                except PyMongoError as error:
                    elapsed_seconds = monotonic() - started_at
                    if elapsed_seconds > seconds or not error.has_error_label(
                        _TRANSIENT_ERROR_LABEL
                    ):
                        raise
                if elapsed_seconds > _ORPHAN_IDLE_SECONDS / 2:
                    await self._abort_orphaned_transactions()
                await asyncio.sleep(min(elapsed_seconds / 4, _MAX_BACKOFF_SECONDS))

    async def _abort_orphaned_transactions(self) -> None:
        """Abort idle transactions: those of a killed or suspended process lock for a minute.

        Any MongoDB user may kill its own sessions. A process that was only slow retries.
        """
        idle_filter = {"$gt": _ORPHAN_IDLE_SECONDS * 1_000_000}
        pipeline: list[Document] = [
            {"$currentOp": {"idleSessions": True}},
            {"$match": {"appName": _APP_NAME, "transaction.timeInactiveMicros": idle_filter}},
        ]
        admin = self._client.admin.with_options(read_concern=ReadConcern())
        try:
            if orphans := await admin.aggregate(pipeline).to_list(None):
                await admin.command(
                    "killSessions", [{"id": orphan["lsid"]["id"]} for orphan in orphans]
                )
                log.warning("aborted %d transactions of unresponsive processes", len(orphans))
        except OperationFailure:
            log.debug("orphaned transactions cannot be aborted", exc_info=True)

    async def run_aggregation(
        self, name: str, pipeline: Sequence[Mapping[str, Any]]
    ) -> list[Document]:
        return await self._database[name].aggregate(pipeline).to_list(None)

    async def ensure_ttl_index(self, name: str, field: str, seconds: float) -> None:
        """Expire new and existing documents in collection `name`, `seconds` after `field`."""
        try:
            await ensure_index(self._database[name], field, expireAfterSeconds=int(seconds))
        except OperationFailure as error:
            if error.code != _INDEX_OPTIONS_CONFLICT:
                raise
            index = {"keyPattern": {field: 1}, "expireAfterSeconds": int(seconds)}
            await self._database.command("collMod", name, index=index)
