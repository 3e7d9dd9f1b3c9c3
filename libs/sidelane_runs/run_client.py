"""Submitting, reading and cancelling runs, from any service."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, Literal, Self

from pydantic_core import from_json

from sidelane_contracts.base import Message
from sidelane_contracts.caller import Caller
from sidelane_contracts.runs import (
    RUN_ENDED,
    RUN_RESUMED,
    RUN_SUSPENDED,
    RUNS_QUEUED,
    KindsQueued,
    RunEnded,
    RunFilter,
    RunId,
    RunKind,
    RunQueued,
)
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import FairSemaphore
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_runs.admission import OpenRunQuota, build_run_document, hash_idempotency_key
from sidelane_runs.chunk_store import RunValueStore, encode_field_name
from sidelane_runs.documents import RunDocument
from sidelane_runs.encryption import ValueEncryptor, get_encryption_context
from sidelane_runs.models import RunOwner, RunPage, RunRecord, RunState, encode_json
from sidelane_runs.repository import RunRepository
from sidelane_runs.settings import RunSettings
from sidelane_runs.upstream_tasks import cancel_upstream_task
from sidelane_runs.waiters import RunWaiters
from sidelane_runtime.change_notifier import RECONCILE_INTERVAL_SECONDS, wait_for_change
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.records.record import generate_id
from sidelane_runtime.settings import load_settings
from sidelane_tools.pipeline import ToolPipeline
from sidelane_validation.identity import Key
from sidelane_validation.issuer import Issuer
from sidelane_validation.users import UserAccount

_DELETE_BATCH_SIZE = 1000
_OUTCOMES: dict[str, Literal["ok", "error"]] = {"completed": "ok", "failed": "error"}


class RunClient:
    _instances: dict[Runtime, Any] = {}

    def __init__(self, runtime: Runtime, tools: ToolPipeline) -> None:
        self.runtime = runtime
        self.tools = tools
        self.settings = load_settings(RunSettings)
        self.repository = RunRepository(runtime)
        self.value_store = RunValueStore(runtime.store, runtime.cipher)
        self.encryptor = ValueEncryptor(runtime.vault, tools.catalog)
        # Callbacks for a run's end, by run id. The broadcast that triggers them may be lost.
        self.end_listeners: dict[str, set[Callable[[], object]]] = defaultdict(set)
        self.waiters = RunWaiters(self.repository)
        # Thousands of waiters can wake at once, and the driver's queue is shared by all queries.
        self._read_slots = FairSemaphore(16, max_per_org=8)
        self._enqueue_insert = WriteBatcher(runtime.tasks, self._insert_and_notify).add_item
        self._quota = OpenRunQuota(self.repository, self.settings.max_open_runs)

    @classmethod
    async def start(cls, runtime: Runtime, tools: ToolPipeline) -> Self:
        """Return the single instance for `runtime`, starting it on the first call."""
        if runtime not in cls._instances:
            client = cls._instances[runtime] = cls(runtime, tools)
            await asyncio.gather(
                client.repository.create_indexes(), client.value_store.create_indexes()
            )
            await runtime.registry.watch_collections(Key, UserAccount, Issuer)
            await runtime.bus.subscribe_broadcast(RUN_ENDED, client._on_run_ended)
            for topic in RUN_SUSPENDED, RUN_RESUMED:
                await runtime.bus.subscribe_broadcast(topic, client.waiters.notify_suspension)
            runtime.tasks.spawn_periodic(
                RECONCILE_INTERVAL_SECONDS, client.waiters.reconcile_states
            )
        runs: Self = cls._instances[runtime]
        return runs

    async def submit_run[Request: Message](
        self,
        owner: Caller | RunOwner,
        kind: RunKind[Request],
        request: Request,
        variables: Variables,
        *,
        target: str | None = None,
        secrets: Mapping[str, Secret] | None = None,
        public_fields: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
        original_request: object = None,
        parent: str | None = None,
        schedule: str | None = None,
        concurrency_key: str | None = None,
    ) -> RunRecord:
        """Store a run and return it. For a known `idempotency_key`, return the existing run.

        `target` names what is run, and is published. `public_fields` extend the run's view.
        Retries are compared by `original_request` if `request` contains more than the caller sent.
        Cancelling `parent` cancels this run. Runs that share a `concurrency_key` never overlap.
        """
        org, run_id, text = (
            owner.org,
            generate_id(kind.id_prefix),
            request.model_dump_json(by_alias=True),
        )
        self.runtime.events.check_backlog_capacity()
        run = build_run_document(
            run_id,
            kind.name,
            owner,
            parent=parent,
            target=target,
            schedule=schedule,
            concurrency_key=concurrency_key,
        )
        if (key := idempotency_key) is not None:
            run["once"] = hash_idempotency_key(owner, key, schedule)
            original_request = [
                kind.name,
                from_json(text) if original_request is None else original_request,
            ]
            run["digest"] = await self.encryptor.compute_digest(
                org, key, original_request, variables
            )
        if kind.budget and isinstance(owner, Caller):
            try:
                await self.tools.budgets.check_remaining(owner, {kind.budget})
            except ServiceError:
                if existing_run := await self._find_duplicate(run):
                    return existing_run
                raise
        if not await self._quota.try_acquire(org):
            return await self._find_duplicate(run) or self._quota.raise_exceeded()
        context = get_encryption_context(run_id)
        run["values"] = await self.encryptor.encrypt_values(org, context, variables, secrets or {})
        run["format"] = (await self.runtime.cipher.get_encryptor(org)).format
        run["input"] = await self.value_store.store_value(org, run_id, "input", text.encode())
        fields = {name: encode_json(value) for name, value in (public_fields or {}).items()}
        for name, value in fields.items():
            field = encode_field_name(name)
            run["shown"][field] = await self.value_store.store_value(
                org, run_id, f"shown.{field}", value
            )
        if not await self._enqueue_insert(run):
            existing_run = await self._find_duplicate(run)
            # If there is no other run, the driver retried this insert.
            if existing_run and existing_run.id != run_id:
                await self.value_store.finalize_run(run_id)
                return existing_run
        accepted = RunRecord.from_document(run, public_fields=fields)
        self.runtime.events.emit_event(org, RunQueued(**_get_event_fields(accepted)))
        return accepted

    async def get_run(self, org: str, run_id: str) -> RunRecord | None:
        await self._read_slots.acquire(org)
        try:
            document = await self.repository.find_by_id(org, run_id)
        finally:
            self._read_slots.release(org)
        return await self._load_run(document) if document else None

    async def find_existing_run(
        self, owner: RunOwner, idempotency_key: str, schedule: str
    ) -> RunRecord | None:
        """Return the run of `schedule` with `idempotency_key`, without comparing requests."""
        idempotency_hash = hash_idempotency_key(owner, idempotency_key, schedule)
        document = await self.repository.find_by_idempotency_hash(idempotency_hash)
        return await self._load_run(document) if document else None

    async def get_authorized_run(self, caller: Caller, run_id: str) -> RunRecord:
        """Return the run `run_id`, or raise `not_found` if `caller` may not read it."""
        run = await self.get_run(caller.org, run_id)
        if run is None or not caller.can_read(run.key, run.end_user):
            raise ServiceError("not_found", "There is no such run.")
        return run

    async def list_runs(
        self, org: str, run_filter: RunFilter, reader: Caller | None = None
    ) -> RunPage:
        """Return a page of the runs that match `run_filter` and `reader` may read, newest first."""
        documents = await self.repository.list_runs(org, run_filter, run_filter.limit + 1, reader)
        runs = [
            await self._load_run(_omit_chunked_values(document))
            for document in documents[: run_filter.limit]
        ]
        return RunPage(runs, documents[-2]["order"] if len(documents) > run_filter.limit else None)

    async def wait_for_run(
        self, run: RunRecord, timeout_seconds: float, *, until_suspended: bool = False
    ) -> RunRecord:
        """Return the current state of `run` when it ends, or after `timeout_seconds`.

        With `until_suspended`, also return as soon as it is suspended.
        """
        deadline = monotonic() + timeout_seconds
        with self.waiters.watch_runs(run.id, until_suspended=until_suspended) as has_changed:
            while (run := await self.get_run(run.org, run.id) or run).is_open:
                if until_suspended and run.is_suspended:
                    break
                if (remaining_seconds := deadline - monotonic()) <= 0:
                    break
                await wait_for_change(has_changed, remaining_seconds)
            return run

    async def resume_run(self, run: RunRecord, progress: Mapping[str, object]) -> bool:
        """Resume `run` and add `progress` in one write. Return False if it is not suspended."""
        entries = {f"progress.{encode_field_name(name)}": value for name, value in progress.items()}
        values_by_path = {
            path: await self.value_store.store_value(run.org, run.id, path, encode_json(value))
            for path, value in entries.items()
        }
        if is_resumed := await self.repository.resume_run(run.id, values_by_path):
            await self.runtime.bus.publish_broadcast(RUN_RESUMED, RunId(id=run.id))
            await self.notify_workers([run.kind])
        return is_resumed

    async def resume_waiting_runs(self, org: str, wait_key: str) -> None:
        """Resume the runs of `org` that wait for `wait_key`. Call it after storing the event."""
        if kinds := await self.repository.resume_waiting_runs(org, wait_key):
            await self.notify_workers(kinds)

    async def cancel_run(self, run: RunRecord) -> RunRecord:
        """Cancel `run` and its descendants. A run that has ended is not modified."""
        # An earlier cancellation may have been interrupted before it reached every descendant.
        is_cancelled = await self._cancel_single_run(run.id) or run.status == "cancelled"
        parents = [run.id] if is_cancelled else []
        while parents:
            # Ended runs are traversed too, since their children may still be running.
            parents = await self.repository.list_child_ids(run.org, parents)
            for run_id in parents:
                await self._cancel_single_run(run_id)
        return await self.get_run(run.org, run.id) or run

    async def erase_run(self, run: RunRecord) -> None:
        """Cancel `run`, and delete its result and public fields. Its metadata is retained."""
        await self.cancel_run(run)
        await self.repository.erase_output(run.id)
        await self.value_store.delete_values(run.id)

    async def get_states(self, run_ids: list[str]) -> dict[str, RunState]:
        """Return states by run id, in one query. Unknown `run_ids` are omitted."""
        return await self.repository.get_states(run_ids)

    async def count_open_by_concurrency_key(self, concurrency_key: str) -> int:
        return await self.repository.count_open_by_concurrency_key(concurrency_key)

    async def list_organization_ids(self) -> list[str]:
        """Return the ids of the organisations that have at least one run."""
        return await self.repository.list_organization_ids()

    async def delete_organization_runs(self, org: str) -> None:
        """Delete the runs of `org`. A worker stops a deleted run at its next lease renewal."""
        while run_ids := await self.repository.list_run_ids(org, _DELETE_BATCH_SIZE):
            await self.value_store.delete_values(*run_ids)
            await self.repository.delete_runs(run_ids)

    async def apply_retention(self) -> None:
        """Set the TTL indexes that delete ended runs after `run_retention_days`."""
        seconds = self.settings.run_retention_days * 86400
        await self.repository.set_retention(seconds)
        await self.value_store.set_retention(seconds)

    async def publish_run_ended(self, run: RunRecord) -> None:
        event = RunEnded(
            **_get_event_fields(run),
            status=run.status,
            outcome=_OUTCOMES.get(run.status, "cancelled"),
            error=run.error.code if run.error else None,
        )
        self.runtime.events.emit_event(run.org, event)
        await self.runtime.bus.publish_broadcast(RUN_ENDED, RunId(id=run.id))

    async def publish_run_suspended(self, run: RunRecord) -> None:
        await self.runtime.bus.publish_broadcast(RUN_SUSPENDED, RunId(id=run.id))

    async def notify_workers(self, kinds: list[str]) -> None:
        await self.runtime.bus.publish_broadcast(RUNS_QUEUED, KindsQueued(kinds=kinds))

    def remove_end_listener(self, run_id: str, listener: Callable[[], object]) -> None:
        self.end_listeners[run_id].discard(listener)
        if not self.end_listeners[run_id]:
            del self.end_listeners[run_id]

    async def _cancel_single_run(self, run_id: str) -> bool:
        if document := await self.repository.cancel_run(run_id):
            await self.publish_run_ended(RunRecord.from_document(document))
            await cancel_upstream_task(self.runtime, self.value_store, document)
            await self._expire_approvals(document)
            await self.value_store.finalize_run(run_id)
        return document is not None

    async def _expire_approvals(self, cancelled_run: RunDocument) -> None:
        """Expire the approvals that only `cancelled_run` waited for. Identical calls share one."""
        org = cancelled_run["org"]
        for wait_key in cancelled_run.get("wait_keys", ()):
            if not await self.repository.has_waiting_run(org, wait_key):
                await self.tools.approvals.repository.expire_run_approval(org, wait_key)

    async def _on_run_ended(self, broadcast: RunId) -> None:
        self.waiters.notify_end(broadcast.id)
        for listener in self.end_listeners.get(broadcast.id, ()):
            listener()

    async def _insert_and_notify(self, runs: list[RunDocument]) -> list[bool]:
        inserted = await self.repository.insert_runs(runs)
        await self.notify_workers(list({run["kind"] for run in runs}))
        return inserted

    async def _find_duplicate(self, run: RunDocument) -> RunRecord | None:
        if "once" not in run:
            return None
        document = await self.repository.find_by_idempotency_hash(run["once"])
        if not document:
            return None
        if document["digest"] != run["digest"]:
            message = "This idempotency key was used with another body or other variables."
            raise ServiceError("conflict", message, "Idempotency-Key")
        return await self._load_run(document)

    async def _load_run(self, document: RunDocument) -> RunRecord:
        store, value_ref = self.value_store, document.get("result")
        result = await store.load_value(document, "result", value_ref) if value_ref else None
        return RunRecord.from_document(document, result, await store.load_public_fields(document))


def _omit_chunked_values(document: RunDocument) -> RunDocument:
    inline = document.copy()
    inline["shown"] = {
        name: text for name, text in document["shown"].items() if not isinstance(text, list)
    }
    if isinstance(document.get("result"), list):
        del inline["result"]
    return inline


def _get_event_fields(run: RunRecord) -> dict[str, Any]:
    names = ("key", "end_user", "kind", "target", "schedule", "parent")
    return {"run": run.id} | {name: getattr(run, name) for name in names}
