"""The context that a handler receives for a claimed run."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic_core import from_json

from sidelane_contracts.base import Message
from sidelane_contracts.caller import Caller
from sidelane_contracts.runs import RunKind
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_runs.chunk_store import encode_field_name
from sidelane_runs.documents import RunChanges, RunDocument, Suspension, ValueRef
from sidelane_runs.encryption import get_encryption_context
from sidelane_runs.models import RunError, RunRecord, encode_json
from sidelane_runs.run_client import RunClient
from sidelane_runs.suspension import RunSuspendedError
from sidelane_runtime.identity import load_current_caller
from sidelane_runtime.mongo.database import get_utc_now

# The share of MongoDB's 16 MiB document limit that inline values may use.
_MAX_INLINE_TOTAL_BYTES = 4 * 1024 * 1024


def is_transient(error: ServiceError) -> bool:
    """Return True if `error` means that a Sidelane service is unavailable or overloaded."""
    return error.code in ("unavailable", "overloaded")


class RunContext[Request: Message]:
    input: Request
    variables: Variables
    secrets: Mapping[str, Secret]

    def __init__(self, runs: RunClient, document: RunDocument) -> None:
        self.runs = runs
        self.run = RunRecord.from_document(document)
        self.attempt: int = document["attempts"]
        self.lease: str = document["lease"]
        # The entries saved by this attempt and earlier ones.
        self.progress: dict[str, Any] = {}
        # Set before the handler's task is cancelled, if the cause is the run's cancellation.
        self.cancelled = False
        # The JWT of a caller who is waiting for this run. It is only in memory.
        self.subject_token: Secret | None = None
        self._document = document
        self._has_progress = bool(document.get("progress"))
        self._inline_sizes: dict[str, int] = {}
        self._has_chunks = False
        for group, entries in (
            ("progress", document.get("progress", {})),
            ("shown", document["shown"]),
        ):
            for field, value_ref in entries.items():
                self._track_size(f"{group}.{field}", value_ref)
        self._track_size("input", document["input"])

    async def get_caller(self) -> Caller:
        """Return the owner with current permissions. Raise if the key is revoked or expired."""
        run, document = self.run, self._document
        registry = self.runs.runtime.registry
        caller = await load_current_caller(
            registry, run.org, run.key or "", document["entrance"], run.end_user
        )
        # A nested run may have only some of its request's variables, too few to derive a partition.
        nested = {"depth": document["depth"], "partition": run.id} if document["nested"] else {}
        conversations = tuple(document.get("conversations", ()))
        return caller.model_copy(
            update={
                "parent": run.id,
                "subject_token": self.subject_token,
                "conversations": conversations,
                "in_model_code": document.get("in_model_code", False),
                **nested,
            }
        )

    async def save_progress(
        self, progress: Mapping[str, object], public_fields: Mapping[str, object] | None = None
    ) -> None:
        """Store entries of `progress` and `public_fields` in one write.

        An entry whose value is None is removed. If the lease was lost, this never returns.
        """
        updated = {name: value for name, value in progress.items() if value is not None}
        removed = [
            f"progress.{encode_field_name(name)}" for name in progress if name not in updated
        ]
        fields = await self._store_values("progress", updated) | await self._store_values(
            "shown", public_fields or {}
        )
        if not await self.runs.repository.save_progress(self._document, fields, removed):
            # The worker detects the cause at its next lease renewal, and cancels the handler.
            await asyncio.Future()
        self.progress.update(updated)
        for name in progress.keys() - updated.keys():
            self.progress.pop(name, None)
        self._has_progress = bool(self.progress)

    async def update_public_fields(self, public_fields: Mapping[str, object]) -> None:
        """Set `public_fields` in the run's view. This also works after the run is cancelled."""
        fields = await self._store_values("shown", public_fields)
        await self.runs.repository.save_progress(
            self._document, fields, statuses=("running", "cancelled")
        )

    # Only the worker calls the methods below.

    async def load_input(self, kind: RunKind[Request]) -> None:
        run, document, store, encryptor = (
            self.run,
            self._document,
            self.runs.value_store,
            self.runs.encryptor,
        )
        self.input = kind.input.model_validate_json(
            await store.load_value(document, "input", document["input"])
        )
        saved = await store.load_named_values(document, "progress", document.get("progress", {}))
        self.progress = {name: from_json(value) for name, value in saved.items()}
        arguments = run.org, get_encryption_context(run.id), document["values"]
        self.variables = await encryptor.decrypt_variables(*arguments)
        self.secrets = await encryptor.decrypt_secrets(*arguments)

    async def finish_run(self, result: object, error: RunError | None) -> None:
        fields: RunChanges = {"status": "failed" if error else "completed", "error": error}
        if result is not None:
            fields["result"] = await self._store_value("result", result)
        fields["ended_at"] = get_utc_now()
        if await self.runs.repository.finish_run(self._document, fields):
            await self.runs.publish_run_ended(RunRecord.from_document({**self._document, **fields}))
        if self._has_chunks:
            await self.runs.value_store.finalize_run(self.run.id)

    async def suspend_run(self, request: RunSuspendedError) -> None:
        """Suspend the run. If its event has already occurred, make it ready again instead."""
        repository, document = self.runs.repository, self._document
        if not await repository.set_wait_keys(document, request.wait_keys):
            return
        fields = await self.runs.value_store.encrypt_suspension_fields(
            document, {name: encode_json(value) for name, value in request.public_fields.items()}
        )
        suspension = Suspension(status=request.status, fields=fields)
        is_ready = request.is_ready is not None and await request.is_ready()
        if not is_ready and await repository.suspend_run(document, suspension, request.deadline):
            await self.runs.publish_run_suspended(self.run)
        else:
            await self.release_lease(0)
            await self.runs.notify_workers([self.run.kind])

    async def release_lease(self, delay_seconds: float) -> None:
        """Release the lease, so that any worker can claim the run after `delay_seconds`."""
        ready_at = get_utc_now() + timedelta(seconds=delay_seconds)
        await self.runs.repository.release_lease(
            self._document, ready_at, requeue=not self._has_progress
        )

    async def _store_values(self, group: str, values: Mapping[str, object]) -> dict[str, ValueRef]:
        paths = {f"{group}.{encode_field_name(name)}": value for name, value in values.items()}
        return {path: await self._store_value(path, value) for path, value in paths.items()}

    async def _store_value(self, path: str, value: object) -> ValueRef:
        remaining_bytes = _MAX_INLINE_TOTAL_BYTES - sum(self._inline_sizes.values())
        value_ref = await self.runs.value_store.store_value(
            self.run.org,
            self.run.id,
            path,
            encode_json(value),
            max_inline_bytes=remaining_bytes,
            retry=True,
        )
        self._track_size(path, value_ref)
        return value_ref

    def _track_size(self, path: str, value_ref: ValueRef) -> None:
        self._inline_sizes[path] = len(value_ref)
        self._has_chunks |= isinstance(value_ref, list)
