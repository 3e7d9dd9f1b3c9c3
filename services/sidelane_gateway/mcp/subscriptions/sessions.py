"""Resource subscriptions of handshake-revision clients, whose POST and GET may reach any replica.

They are stored encrypted, so they also survive a reconnection of the GET stream. A broadcast tells
the replica that has the stream to read them again.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import TypedDict

from pydantic_core import from_json, to_json

from sidelane_contracts.mcp_subscriptions import SESSION_CHANGED, SessionChange
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.mcp.subscriptions.streams import MAX_URIS, ClientStream, Subscription
from sidelane_protocols.mcp.subscriptions import CAPABILITY_BY_FIELD, URIS_FIELD
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import get_utc_now

_COLLECTION = "mcp_subscriptions"
_TTL = timedelta(hours=1)
_RENEWAL_SECONDS = 1200
_APPLY_TIMEOUT_SECONDS = 2
_LIST_CHANGES = Subscription(dict.fromkeys(CAPABILITY_BY_FIELD, True))


class SubscriptionDocument(TypedDict):
    # A hash of the URI and the client's session id, which is not stored.
    _id: str
    format: int
    session: str
    # The encrypted URI and request variables.
    sealed: str
    expires_at: datetime


class SessionSubscriptions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._collection = runtime.store.collection(_COLLECTION, SubscriptionDocument)
        self._streams: dict[str, dict[str, tuple[ClientStream, asyncio.Lock]]] = {}
        self._unapplied_changes: dict[str, asyncio.Event] = {}

    async def start(self) -> None:
        await self._runtime.store.ensure_ttl_index(_COLLECTION, "expires_at", 0)
        await self._collection.create_index("session")
        await self._runtime.bus.subscribe_broadcast(SESSION_CHANGED, self._handle_change)
        self._runtime.tasks.spawn_periodic(_RENEWAL_SECONDS, self._renew_open_sessions)

    async def add_subscription(
        self, org: str, session: str, document_id: str, uri: str, variables: object
    ) -> None:
        others = {"session": session, "_id": {"$ne": document_id}}
        if await self._collection.count_documents(others) >= MAX_URIS:
            message = f"A session may subscribe to at most {MAX_URIS} resources."
            raise ServiceError("invalid_request", message)
        plaintext = {document_id: Secret(to_json([uri, variables]).decode())}
        sealed = await self._runtime.vault.seal_secrets(org, session, plaintext)
        document: SubscriptionDocument = {
            "_id": document_id,
            "format": 1,
            "session": session,
            "sealed": sealed[document_id],
            "expires_at": get_utc_now() + _TTL,
        }
        await self._collection.replace_one({"_id": document_id}, document, upsert=True)
        await self._announce_change(session)

    async def remove_subscription(self, session: str, document_id: str) -> None:
        if (await self._collection.delete_one({"_id": document_id})).deleted_count:
            await self._announce_change(session)

    async def end_session(self, session: str) -> None:
        await self._collection.delete_many({"session": session})
        await self._end_other_streams(session, "")

    @asynccontextmanager
    async def attach_stream(self, session: str, stream: ClientStream) -> AsyncIterator[None]:
        """Make `stream` the only stream of `session`, and keep its subscriptions current."""
        stream_id, lock = secrets.token_hex(8), asyncio.Lock()
        self._streams.setdefault(session, {})[stream_id] = stream, lock
        try:
            await self._end_other_streams(session, stream_id)
            async with lock:
                await self._load_subscriptions(session, stream)
            if len(stream.subscriptions) > 1:
                await self._renew_sessions([session])
            yield
        finally:
            stream.end()
            del self._streams[session][stream_id]
            if not self._streams[session]:
                del self._streams[session]

    async def _end_other_streams(self, session: str, stream_id: str) -> None:
        change = SessionChange(session=session, change=stream_id, ends_streams=True)
        await self._runtime.bus.publish_broadcast(SESSION_CHANGED, change)

    async def _announce_change(self, session: str) -> None:
        """Wait until the session's stream has the change, or time out if it has no stream."""
        change = SessionChange(session=session, change=secrets.token_hex(8))
        is_applied = self._unapplied_changes[change.change] = asyncio.Event()
        try:
            await self._runtime.bus.publish_broadcast(SESSION_CHANGED, change)
            with suppress(TimeoutError):
                await asyncio.wait_for(is_applied.wait(), _APPLY_TIMEOUT_SECONDS)
        finally:
            del self._unapplied_changes[change.change]

    async def _handle_change(self, change: SessionChange) -> None:
        if change.is_applied:
            if is_applied := self._unapplied_changes.get(change.change):
                is_applied.set()
            return
        for stream_id, (stream, lock) in self._streams.get(change.session, {}).items():
            if not change.ends_streams:
                self._runtime.tasks.spawn(self._apply_change(change, stream, lock))
            elif stream_id != change.change:
                stream.end()

    async def _apply_change(
        self, change: SessionChange, stream: ClientStream, lock: asyncio.Lock
    ) -> None:
        try:
            async with lock:
                await self._load_subscriptions(change.session, stream)
        except Exception:
            # The client reconnects, which loads the subscriptions again.
            stream.end()
            raise
        await stream.wait_for_watches()
        applied = change.model_copy(update={"is_applied": True})
        await self._runtime.bus.publish_broadcast(SESSION_CHANGED, applied)

    async def _load_subscriptions(self, session: str, stream: ClientStream) -> None:
        documents = self._collection.find({"session": session}, limit=MAX_URIS)
        sealed = {document["_id"]: document["sealed"] async for document in documents}
        opened = await self._runtime.vault.open_secrets(stream.toolset.org, session, sealed)
        entries = (from_json(plaintext.reveal()) for plaintext in opened.values())
        stream.subscriptions = [
            _LIST_CHANGES,
            *(Subscription({URIS_FIELD: [uri]}, variables) for uri, variables in entries),
        ]
        await stream.update_watches()

    async def _renew_open_sessions(self) -> None:
        if self._streams:
            await self._renew_sessions(list(self._streams))

    async def _renew_sessions(self, sessions: list[str]) -> None:
        await self._collection.update_many(
            {"session": {"$in": sessions}}, {"$set": {"expires_at": get_utc_now() + _TTL}}
        )
