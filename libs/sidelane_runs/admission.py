"""Admission of a new run: the open-run quota, the idempotency hash and the initial document."""

import hashlib
from time import monotonic
from typing import Literal, NoReturn

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_runs.documents import RunDocument
from sidelane_runs.models import RunOwner, encode_json
from sidelane_runs.repository import FORMAT_VERSION, RunRepository
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.telemetry.tracing import Span, get_current_traceparent

_MAX_IDEMPOTENCY_KEY_CHARS = 1024
_RECOUNT_INTERVAL_SECONDS = 1

type _OptionalField = Literal["key", "user", "end_user", "parent", "target", "schedule", "lane"]


class OpenRunQuota:
    def __init__(self, repository: RunRepository, max_open_runs: int) -> None:
        self._repository = repository
        self._max_open_runs = max_open_runs
        self._counts: dict[str, tuple[float, int]] = {}

    async def try_acquire(self, org: str) -> bool:
        """Reserve a run for `org`. Between recounts, only this process's additions are counted."""
        counted_at, count = self._counts.get(org, (0, 0))
        if monotonic() - counted_at > _RECOUNT_INTERVAL_SECONDS:
            self._counts[org] = monotonic(), count
            count = await self._repository.count_open_runs(org, self._max_open_runs)
            counted_at = monotonic()
        self._counts[org] = counted_at, count + 1
        return count < self._max_open_runs

    def raise_exceeded(self) -> NoReturn:
        message = f"An organisation may have at most {self._max_open_runs} queued or running runs."
        raise ServiceError("rate_limited", message, retry_after=5)


def build_run_document(
    run_id: str,
    kind: str,
    owner: Caller | RunOwner,
    *,
    parent: str | None,
    target: str | None,
    schedule: str | None,
    concurrency_key: str | None,
) -> RunDocument:
    created_at = get_utc_now()
    depth, partition = (owner.depth, owner.partition) if isinstance(owner, Caller) else (0, None)
    run: RunDocument = {
        "_id": run_id,
        "format": FORMAT_VERSION,
        # Ids sort by creation time only if their prefixes are equal.
        "order": run_id.rpartition("_")[2],
        "kind": kind,
        "org": owner.org,
        "entrance": owner.entrance,
        "depth": depth,
        "nested": bool(depth or partition or parent) or schedule is not None,
        "status": "queued",
        "traceparent": get_current_traceparent() or Span("run").traceparent,
        "created_at": created_at,
        "ready_at": created_at,
        "shown": {},
    }
    optional_fields: dict[_OptionalField, str | None] = {
        "key": owner.key,
        "user": owner.user,
        "end_user": owner.end_user,
        "parent": parent,
        "target": target,
        "schedule": schedule,
        "lane": concurrency_key,
    }
    for name, value in optional_fields.items():
        if value is not None:
            run[name] = value
    if isinstance(owner, Caller) and owner.conversations:
        run["conversations"] = owner.conversations
    if isinstance(owner, Caller) and owner.in_model_code:
        run["in_model_code"] = True
    return run


def hash_idempotency_key(owner: Caller | RunOwner, key: str, schedule: str | None) -> str:
    """Hash `key` with its scope. With `schedule`, the hash does not depend on the owner's key."""
    if not 0 < len(key) <= _MAX_IDEMPOTENCY_KEY_CHARS:
        message = f"An idempotency key must have 1 to {_MAX_IDEMPOTENCY_KEY_CHARS} characters."
        raise make_validation_error("Idempotency-Key", message)
    scope: object = schedule or owner.key or [owner.user]
    if owner.end_user and not schedule:
        scope = [scope, owner.end_user]
    return hashlib.sha256(encode_json([owner.org, scope, key])).hexdigest()
