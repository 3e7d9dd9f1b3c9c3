"""Sessions and one-time links. The permissions of their key or user are read on each use."""

import secrets
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from sidelane_core.errors import ServiceError
from sidelane_gateway.identity import hash_token
from sidelane_runtime.identity import find_owner, get_effective_key
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import Document, get_utc_now
from sidelane_runtime.records import Record
from sidelane_validation.identity import Key

TokenKind = Literal["session", "link"]

_COLLECTION = "sessions"


class SessionDocument(TypedDict):
    # The hash of the token.
    _id: str
    format: int
    kind: TokenKind
    org: str
    owner: str
    # A hash of the owner's credentials when the session was issued.
    proof: str
    expires_at: datetime


class SessionStore:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._collection = runtime.store.collection(_COLLECTION, SessionDocument)

    async def create_indexes(self) -> None:
        await self._runtime.store.ensure_ttl_index(_COLLECTION, "expires_at", 0)

    async def issue_token(self, kind: TokenKind, owner: Record[Any], ttl: timedelta) -> str:
        token = secrets.token_urlsafe(32)
        session: SessionDocument = {
            "_id": hash_token(token),
            "format": 1,
            "kind": kind,
            "org": owner.org,
            "owner": owner.id,
            "proof": _fingerprint_credentials(owner),
            "expires_at": get_utc_now() + ttl,
        }
        await self._collection.insert_one(session)
        return token

    async def resume_session(self, token: str) -> Record[Key]:
        document = await self._collection.find_one(_build_token_query("session", token))
        return get_effective_key(
            await self._get_owner(document, "This session has ended. Sign in again.")
        )

    async def redeem_link(self, link: str) -> Record[Any]:
        document = await self._collection.find_one_and_delete(_build_token_query("link", link))
        return await self._get_owner(document, "This link was used already, or has expired.")

    async def end_session(self, token: str) -> None:
        await self._collection.delete_one(_build_token_query("session", token))

    async def _get_owner(self, document: SessionDocument | None, error_message: str) -> Record[Any]:
        if document:
            owner = await find_owner(self._runtime.registry, document["org"], document["owner"])
            if owner and _fingerprint_credentials(owner) == document["proof"]:
                return owner
        raise ServiceError("unauthenticated", error_message)


def _build_token_query(kind: TokenKind, token: str) -> Document:
    return {"_id": hash_token(token), "kind": kind, "expires_at": {"$gt": get_utc_now()}}


def _fingerprint_credentials(owner: Record[Any]) -> str:
    """Hash the credentials of `owner`, so that a new password or admin key ends its sessions."""
    return hash_token(f"{owner.lookup} {owner.sealed.get('password')}")
