"""Every query of the `runs` collection. Services access it only through `RunClient`.

An open run has `ready_at`, the time from which a worker may claim it. For a running run that is
the lease expiry, so failover from a crashed worker is an ordinary claim. A worker's writes are
conditional on its lease token, and have no effect once another worker has claimed the run.
A suspended run has no lease, and its `ready_at` is its deadline until it is resumed.
"""

import asyncio
import secrets
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pymongo import IndexModel, InsertOne, UpdateOne
from pymongo.errors import BulkWriteError, OperationFailure

from sidelane_contracts.caller import Caller
from sidelane_contracts.runs import RunFilter, Status
from sidelane_runs.chunk_store import encode_field_name
from sidelane_runs.documents import RunChanges, RunDocument, Suspension, ValueRef
from sidelane_runs.models import OPEN_STATUSES, SUSPENDED_STATUSES, RunState, get_status
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.mongo.database import (
    Document,
    ensure_indexes,
    get_utc_now,
    iterate_documents,
    retry_transient_errors,
    write_unique,
)

_COLLECTION = "runs"
FORMAT_VERSION = 1
# Fields that only a worker needs. The write that ends the run removes them.
_SUSPENSION_FIELDS = dict.fromkeys(("suspension", "wait_keys"), True)
_WORKER_FIELDS = dict.fromkeys(
    ("ready_at", "input", "values", "progress", *_SUSPENSION_FIELDS), True
)
_READ_PROJECTION = dict.fromkeys(("input", "values", "progress"), False)
_IS_CANCELLABLE = {f"shown.{encode_field_name('cancellable')}": {"$ne": "false"}}
_IS_OPEN = {"ready_at": {"$exists": True}}

_STATUS_INDEX = "org_1_status_1"
_WRITE_RETRY_SECONDS = 0.25
_CONCURRENCY_RETRY_DELAY = timedelta(seconds=0.5)


def _build_partial_index(
    field: str, *keys: str, unique: bool = False, **conditions: str
) -> IndexModel:
    partial_filter = {field: {"$exists": True}, **conditions}
    return IndexModel(keys or field, unique=unique, partialFilterExpression=partial_filter)


_INDEXES = [
    IndexModel(["org", "order"]),
    IndexModel(["key", "order"]),
    _build_partial_index("ready_at", "kind", "ready_at", "org"),
    _build_partial_index("ready_at", "org", "status"),
    _build_partial_index("end_user", "end_user", "order"),
    _build_partial_index("schedule", "schedule", "order"),
    _build_partial_index("parent", "parent", "order"),
    _build_partial_index("lane", "lane", "ready_at"),
    _build_partial_index("wait_keys"),
    _build_partial_index("once", unique=True),
    _build_partial_index("lane", unique=True, status="running"),
]


class _LeasedUpdate(NamedTuple):
    """A worker's update, applied only if the run still has `lease` and one of `statuses`."""

    run: str
    lease: str
    update: Document
    statuses: Sequence[str]


class RunRepository:
    def __init__(self, runtime: Runtime) -> None:
        self._store = runtime.store
        self._runs = runtime.store.collection(_COLLECTION, RunDocument)
        self._enqueue_change = WriteBatcher(runtime.tasks, self._write_changes).add_item

    async def create_indexes(self) -> None:
        await ensure_indexes(self._runs, _INDEXES)

    async def set_retention(self, seconds: float) -> None:
        await self._store.ensure_ttl_index(_COLLECTION, "ended_at", seconds)

    async def find_by_id(self, org: str, run_id: str) -> RunDocument | None:
        return await self._runs.find_one({"_id": run_id, "org": org}, _READ_PROJECTION)

    async def find_by_idempotency_hash(self, idempotency_hash: str) -> RunDocument | None:
        return await self._runs.find_one({"once": idempotency_hash}, _READ_PROJECTION)

    async def list_runs(
        self, org: str, run_filter: RunFilter, limit: int, reader: Caller | None = None
    ) -> list[RunDocument]:
        """Return at most `limit` runs of `org` that match `run_filter`, newest first."""
        filters = {
            "status": run_filter.status,
            "kind": run_filter.kind,
            "target": run_filter.target,
            "key": run_filter.key,
            "schedule": run_filter.schedule,
            "parent": run_filter.parent,
        }
        query: Document = {name: value for name, value in filters.items() if value is not None}
        query["org"] = org
        if reader and "read" not in reader.scopes:
            query["$and"] = [{"key": reader.key, "end_user": reader.end_user}]
        elif reader and reader.end_user:
            query["end_user"] = reader.end_user
        if run_filter.cursor:
            query["order"] = {"$lt": run_filter.cursor}
        if run_filter.status in OPEN_STATUSES:
            query |= _IS_OPEN
        if run_filter.status in SUSPENDED_STATUSES:
            query |= {"status": "running", "suspension.status": run_filter.status}
        elif run_filter.status == "running":
            query["suspension"] = {"$exists": False}
        cursor = self._runs.find(query, _READ_PROJECTION, sort=[("order", -1)], limit=limit)
        return await cursor.to_list(None)

    async def list_child_ids(self, org: str, parent_ids: list[str]) -> list[str]:
        return await self._runs.distinct("_id", {"parent": {"$in": parent_ids}, "org": org})

    async def list_run_ids(self, org: str, limit: int) -> list[str]:
        cursor = self._runs.find({"org": org}, ["_id"], limit=limit)
        return [run["_id"] for run in await cursor.to_list(None)]

    async def list_organization_ids(self) -> list[str]:
        return await self._runs.distinct("org")

    async def get_states(self, run_ids: list[str]) -> dict[str, RunState]:
        cursor = self._runs.find({"_id": {"$in": run_ids}}, ["status", "suspension", "ended_at"])
        return {
            run["_id"]: RunState(get_status(run), run.get("ended_at"))
            for run in await cursor.to_list(None)
        }

    async def count_open_by_concurrency_key(self, concurrency_key: str) -> int:
        # `count_documents` can count a run twice, since a lease renewal moves it in the index.
        return len(await self._runs.distinct("_id", {"lane": concurrency_key, **_IS_OPEN}))

    async def delete_runs(self, run_ids: list[str]) -> None:
        await self._runs.delete_many({"_id": {"$in": run_ids}})

    async def save_progress(
        self,
        run: RunDocument,
        values_by_path: Mapping[str, ValueRef],
        removed_paths: Collection[str] = (),
        statuses: Sequence[Status] = ("running",),
    ) -> bool:
        """Set and remove entries of `progress` and `shown`. Return False if the lease was lost."""
        update = {"$set": values_by_path, "$unset": dict.fromkeys(removed_paths, True)}
        return await self._update_leased(run, update, statuses)

    async def finish_run(self, run: RunDocument, changes: RunChanges) -> bool:
        return await self._update_leased(run, {"$set": changes, "$unset": _WORKER_FIELDS})

    async def release_lease(self, run: RunDocument, ready_at: datetime, *, requeue: bool) -> None:
        changes: RunChanges = {"ready_at": ready_at}
        removed = {"lease": True}
        if requeue:
            changes["status"] = "queued"
            removed["started_at"] = True
        await self._update_leased(run, {"$set": changes, "$unset": removed})

    async def set_wait_keys(self, run: RunDocument, wait_keys: list[str]) -> bool:
        return await self._update_leased(run, {"$set": {"wait_keys": wait_keys}})

    async def suspend_run(
        self, run: RunDocument, suspension: Suspension, deadline: datetime
    ) -> bool:
        """Release the lease until `deadline`. Return False if `wait_keys` was removed meanwhile."""
        query = {"_id": run["_id"], "lease": run["lease"], "wait_keys": {"$exists": True}}
        # `attempts` limits consecutive failures, and a suspension is not one.
        changes: RunChanges = {"suspension": suspension, "ready_at": deadline, "attempts": 0}
        update = {"$set": changes, "$unset": {"lease": True}}
        result = await retry_transient_errors(lambda: self._runs.update_one(query, update))
        return result.matched_count == 1

    async def resume_run(self, run_id: str, values_by_path: Mapping[str, ValueRef]) -> bool:
        result = await self._runs.update_one(
            {"_id": run_id, "suspension": {"$exists": True}},
            {"$set": {"ready_at": get_utc_now(), **values_by_path}, "$unset": _SUSPENSION_FIELDS},
        )
        return result.matched_count == 1

    async def has_waiting_run(self, org: str, wait_key: str) -> bool:
        return await self._runs.find_one({"wait_keys": wait_key, "org": org}, ["_id"]) is not None

    async def resume_waiting_runs(self, org: str, wait_key: str) -> list[str]:
        """Resume the runs that wait for `wait_key`, or are about to. Return their kinds."""
        query = {"wait_keys": wait_key, "org": org}
        kinds: list[str] = await self._runs.distinct("kind", query)
        if kinds:
            # The `ready_at` of a run that is not suspended yet is the expiry of its lease.
            ready_at = {"$cond": ["$suspension", get_utc_now(), "$ready_at"]}
            update: list[Document] = [
                {"$set": {"ready_at": ready_at}},
                {"$unset": list(_SUSPENSION_FIELDS)},
            ]
            await self._runs.update_many(query, update)
        return kinds

    async def insert_runs(self, runs: list[RunDocument]) -> list[bool]:
        """Insert `runs`. Return, per run, False if it violated a unique index."""
        duplicate_indexes = await write_unique(self._runs, [InsertOne(run) for run in runs])
        return [index not in duplicate_indexes for index in range(len(runs))]

    async def claim_runs(
        self,
        kind: str,
        limit: int,
        excluded_orgs: Collection[str],
        lease: timedelta,
        *,
        held_leases: Collection[str] = (),
        skip_expired_leases: bool = False,
    ) -> tuple[list[RunDocument], bool]:
        """Claim at most `limit` runs of `kind`. Return them, and whether more may be ready."""
        claimed_at, token = get_utc_now(), secrets.token_hex(8)
        ready: Document = {"ready_at": {"$lte": claimed_at}}
        if skip_expired_leases:
            ready["lease"] = {"$exists": False}
        elif held_leases:
            # The caller still executes these runs, and will renew their leases.
            ready["lease"] = {"$nin": list(held_leases)}
        query = {"kind": kind, "org": {"$nin": list(excluded_orgs)}, **ready}
        cursor = self._runs.find(query, {"lane": True}, sort=[("ready_at", 1)], limit=limit)
        # Without a hint the planner tries three indexes, one of which contains every ended run.
        candidates = await cursor.hint("kind_1_ready_at_1_org_1").to_list(None)
        if not candidates:
            return [], False
        claim = {
            "$set": {"status": "running", "lease": token, "ready_at": claimed_at + lease},
            "$min": {"started_at": claimed_at},
            "$inc": {"attempts": 1},
            "$unset": _SUSPENSION_FIELDS,
        }
        if unkeyed_ids := [run["_id"] for run in candidates if "lane" not in run]:
            await self._runs.update_many({"_id": {"$in": unkeyed_ids}, **ready}, claim, hint="_id_")
        if keyed_ids := [run["_id"] for run in candidates if "lane" in run]:
            await self._claim_exclusive_runs(keyed_ids, ready, claim)
        # A run that was cancelled concurrently still has the lease token, but no input.
        claimed = self._runs.find(
            {"_id": {"$in": unkeyed_ids + keyed_ids}, "lease": token, **_IS_OPEN}
        )
        return await claimed.hint("_id_").to_list(None), len(candidates) == limit

    async def renew_leases(self, leases: dict[str, str], lease: timedelta) -> set[str]:
        """Extend `leases` (token by run id) by `lease`. Return the ids that are still leased."""
        tokens = list(set(leases.values()))
        query = {"_id": {"$in": list(leases)}, "lease": {"$in": tokens}, "status": "running"}
        result = await self._runs.update_many(query, {"$set": {"ready_at": get_utc_now() + lease}})
        if result.matched_count == len(leases):
            return set(leases)
        return set(await self._runs.distinct("_id", query))

    async def prioritize_expired_leases(self, kind: str) -> None:
        """Move runs of `kind` with expired leases forward, or they would wait behind the queue."""
        expired = {"status": "running", "kind": kind, "ready_at": {"$lte": get_utc_now()}}
        update = [{"$set": {"ready_at": "$created_at"}}]
        await self._runs.update_many(expired, update, hint=_STATUS_INDEX)

    async def count_open_runs(self, org: str, limit: int) -> int:
        open_runs = {"org": org, **_IS_OPEN}
        return await self._runs.count_documents(open_runs, limit=limit, hint=_STATUS_INDEX)

    async def cancel_run(self, run_id: str) -> RunDocument | None:
        """Return the run if this call cancelled it. `cancellable: false` in its view blocks it.

        The returned document still has the `progress` and `wait_keys` that this write removes.
        """
        changes: RunChanges = {"status": "cancelled", "ended_at": get_utc_now()}
        run: RunDocument | None = await self._runs.find_one_and_update(
            {"_id": run_id, "status": {"$in": OPEN_STATUSES}, **_IS_CANCELLABLE},
            {"$set": changes, "$unset": _WORKER_FIELDS},
            {name: False for name in _WORKER_FIELDS if name not in ("progress", "wait_keys")},
        )
        return {**run, **changes} if run else None

    async def erase_output(self, run_id: str) -> None:
        await self._runs.update_one(
            {"_id": run_id}, {"$set": {"shown": {}}, "$unset": {"result": 1}}
        )

    async def _claim_exclusive_runs(self, ids: list[str], ready: Document, claim: Document) -> None:
        """Claim `ids`. A unique index allows one running run per concurrency key; others wait."""
        conflicts = await write_unique(
            self._runs, [UpdateOne({"_id": run_id, **ready}, claim) for run_id in ids]
        )
        if conflicts:
            query = {"_id": {"$in": [ids[index] for index in conflicts]}, "status": "queued"}
            await self._runs.update_many(
                query, {"$set": {"ready_at": get_utc_now() + _CONCURRENCY_RETRY_DELAY}}
            )

    async def _update_leased(
        self, run: RunDocument, update: Document, statuses: Sequence[Status] = ("running",)
    ) -> bool:
        """Apply `update` with retries, until MongoDB responds or the worker cancels the task."""
        change = _LeasedUpdate(run["_id"], run["lease"], update, statuses)
        while True:
            try:
                return await retry_transient_errors(lambda: self._enqueue_change(change))
            except BulkWriteError:
                raise
            except OperationFailure:
                # The server rejected the command, not a document, as it does just after a restart.
                await asyncio.sleep(_WRITE_RETRY_SECONDS)

    async def _write_changes(self, changes: list[_LeasedUpdate]) -> list[bool]:
        writes = [
            UpdateOne({"_id": run, "lease": lease, "status": {"$in": statuses}}, update)
            for run, lease, update, statuses in changes
        ]
        if (await self._runs.bulk_write(writes)).matched_count == len(changes):
            return [True] * len(changes)
        query = {"_id": {"$in": [change.run for change in changes]}}
        runs_by_id = {
            run["_id"]: run
            async for run in iterate_documents(self._runs.find(query, ["lease", "status"]))
        }
        return [_was_applied(change, runs_by_id.get(change.run)) for change in changes]


def _was_applied(change: _LeasedUpdate, run: RunDocument | None) -> bool:
    """Return True if `change` matched `run`. A retried write sees the status that it set."""
    statuses = (*change.statuses, change.update.get("$set", {}).get("status"))
    return run is not None and run.get("lease") == change.lease and run["status"] in statuses
