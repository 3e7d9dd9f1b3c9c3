"""The documents of `runs` and `run_parts`. Every key is a stored name and must not change."""

from collections.abc import Sequence
from datetime import datetime
from typing import NotRequired, TypedDict

from sidelane_contracts.runs import Status, SuspendedStatus
from sidelane_runs.encryption import EncryptedValues
from sidelane_runtime.mongo.chunk_store import ChunkDocument

# Inline JSON text or its ciphertext, or a list with only the `whole` of the value's chunks.
type ValueRef = str | bytes | list[str]


class Suspension(TypedDict):
    status: SuspendedStatus
    # The public fields that exist only while the run is suspended, by name.
    fields: dict[str, str | bytes]


class RunChanges(TypedDict, total=False):
    """The fields that are set or removed after a run is created."""

    status: Status
    # Present while the run is open: the time from which a worker may claim it.
    ready_at: datetime
    started_at: datetime
    ended_at: datetime
    lease: str
    attempts: int
    # A suspended run's stored `status` remains "running", so that it keeps its concurrency key.
    suspension: Suspension
    wait_keys: list[str]
    # The error's code and message.
    error: Sequence[str] | None
    input: ValueRef
    values: EncryptedValues
    result: ValueRef
    # The keys of both are encoded by `encode_field_name`.
    progress: dict[str, ValueRef]
    shown: dict[str, ValueRef]


class RunDocument(RunChanges):
    _id: str
    format: int
    # The id without its prefix, which sorts by creation time.
    order: str
    kind: str
    org: str
    entrance: str
    depth: int
    nested: bool
    traceparent: str
    created_at: datetime
    # These are omitted instead of null, because the partial indexes test for existence.
    key: NotRequired[str]
    user: NotRequired[str]
    end_user: NotRequired[str]
    parent: NotRequired[str]
    target: NotRequired[str]
    schedule: NotRequired[str]
    # The concurrency key: runs that share one execute one at a time.
    lane: NotRequired[str]
    # The hash of the idempotency key, and the digest of the request that used it.
    once: NotRequired[str]
    digest: NotRequired[str]
    # The owner's `Caller.conversations`.
    conversations: NotRequired[Sequence[str]]
    in_model_code: NotRequired[bool]


class RunChunkDocument(ChunkDocument):
    run: str
    # A random id that all chunks of one value share.
    whole: str
    # The byte offset within the value.
    n: int
    # Whether the chunk is retained after the run ends.
    lasting: bool
    ended_at: datetime
