"""The documents that the turns service stores. Every key is a stored name and must not change."""

from collections.abc import Sequence
from datetime import datetime
from typing import NotRequired, TypedDict

from sidelane_runtime.mongo.chunk_store import ChunkDocument


class ResponseDocument(TypedDict):
    _id: str
    format: int
    org: str
    key: str
    end_user: NotRequired[str]
    created_at: datetime
    # The ids of the preceding responses of the conversation.
    earlier: Sequence[str]
    tasks: list[str]
    # The ids of the output items, for `item_reference`. Release 0.1.0 did not write it.
    item_ids: NotRequired[list[str]]
    # The first chunk of the response's JSON, a newline, and the JSON of the turn's items.
    data: bytes
    # The ids of the remaining chunks.
    parts: list[str]


class ResponseTombstone(TypedDict):
    """Replaces a deleted response under the same `_id`."""

    format: int
    org: str
    created_at: datetime
    deleted: bool


class ResponseChunkDocument(ChunkDocument):
    """Its `_id` is `RESPONSE/INDEX`, or `RESPONSE/events/INDEX` for a chunk of its stream."""

    _id: str
    org: str
    created_at: datetime


class TurnAttemptDocument(TypedDict):
    """Its `_id` is the request's fingerprint."""

    format: int
    at: datetime
