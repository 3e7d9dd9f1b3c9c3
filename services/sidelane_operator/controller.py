"""Decides when each resource of one namespace is reconciled."""

import asyncio
import logging
from contextlib import suppress

from sidelane import SidelaneError
from sidelane_operator.declarations import ReconcileError, find_secret_references
from sidelane_operator.kinds import JsonObject, Kind
from sidelane_operator.kubernetes import KubernetesError
from sidelane_operator.reconciler import Outcome, Reconciler, ResourceKey
from sidelane_operator.status import APPLIED, UNAVAILABLE, describe_error
from sidelane_operator.work_queue import WorkQueue
from sidelane_validation.publication import Publication
from sidelane_validation.upstream import UpstreamDeclaration

log = logging.getLogger(__name__)

_WORKER_COUNT = 4
_MAX_RETRY_SECONDS = 60


class NamespaceController:
    def __init__(self, namespace: str, reconciler: Reconciler, resync_seconds: float) -> None:
        self._namespace = namespace
        self._reconciler = reconciler
        self._resync_seconds = resync_seconds
        self._queue: WorkQueue[ResourceKey] = WorkQueue()
        self._resources: dict[ResourceKey, JsonObject] = {}
        self._secret_names: dict[ResourceKey, set[str]] = {}
        # No Secret's data is retained.
        self._secret_versions: dict[str, str] = {}
        self._failure_counts: dict[ResourceKey, int] = {}
        # A publication copies its tool, so it may be outdated without any change of its own.
        self._outdated_publications: set[ResourceKey] = set()
        self._change_count = 0
        self._has_unannounced_changes = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._repair_drift())
            for _ in range(_WORKER_COUNT):
                tasks.create_task(self._process_queue())

    def observe_resource(self, kind: Kind, resource: JsonObject, *, is_deleted: bool) -> None:
        key = ResourceKey(kind, resource["metadata"]["name"])
        if is_deleted:
            self._forget_resource(key)
            return
        previous, self._resources[key] = self._resources.get(key), resource
        # The operator's own writes change neither the generation nor the deletion timestamp.
        if previous and _get_revision(previous) == _get_revision(resource):
            return
        self._secret_names[key] = set()
        with suppress(ReconcileError):
            references = find_secret_references(kind, resource.get("spec", {}))
            self._secret_names[key] = {reference.name for reference in references}
        if kind.model is Publication:
            self._outdated_publications.add(key)
        self._queue.add_key(key)

    def observe_secret(self, name: str, version: str, *, is_deleted: bool) -> None:
        if is_deleted:
            self._secret_versions.pop(name, None)
        else:
            self._secret_versions[name] = version
        for key, names in self._secret_names.items():
            if name in names:
                self._queue.add_key(key)

    def _forget_resource(self, key: ResourceKey) -> None:
        for mapping in self._resources, self._secret_names, self._failure_counts:
            mapping.pop(key, None)
        self._outdated_publications.discard(key)

    def _is_current(self, key: ResourceKey) -> bool:
        return (
            key not in self._outdated_publications
            and key not in self._failure_counts
            and self._reconciler.is_current(key, self._resources[key], self._secret_versions)
        )

    async def _repair_drift(self) -> None:
        while True:
            try:
                await self._reconciler.load_members(refresh=True)
            except (ReconcileError, SidelaneError) as error:
                log.warning(
                    "%s: cannot detect drift: %s", self._namespace, describe_error(error)[1]
                )
            else:
                for key in self._resources:
                    if key not in self._failure_counts and not self._is_current(key):
                        self._queue.add_key(key)
            await asyncio.sleep(self._resync_seconds)

    async def _process_queue(self) -> None:
        while True:
            key = await self._queue.take_key()
            try:
                if key in self._resources and not self._is_current(key):
                    await self._process_resource(key)
            finally:
                self._queue.release_key(key)
            # Dependants are retried once for each burst of changes, not once for each change.
            if self._has_unannounced_changes and self._queue.is_drained:
                self._has_unannounced_changes = False
                for dependant in (*self._failure_counts, *self._outdated_publications):
                    self._queue.add_key(dependant)

    async def _process_resource(self, key: ResourceKey) -> None:
        label = f"{self._namespace}/{key.kind.name}/{key.name}"
        change_count, resource = self._change_count, self._resources[key]
        self._outdated_publications.discard(key)
        outcome: Outcome | None = Outcome(UNAVAILABLE)
        try:
            outcome = await self._reconciler.reconcile_resource(
                key, force=key.kind.model is Publication
            )
        except KubernetesError as error:
            log.warning("%s: %s", label, error)
        except Exception:
            log.exception("%s: reconciliation failed", label)
        if outcome is None:
            # Its deletion happened while the watch was disconnected, unless it was created again.
            if self._resources.get(key) is resource:
                self._forget_resource(key)
        elif outcome.reason == APPLIED:
            self._failure_counts.pop(key, None)
            if outcome.has_changes:
                log.info("%s: applied", label)
                self._record_change(key.kind)
        elif key in self._resources:
            count = self._failure_counts[key] = self._failure_counts.get(key, 0) + 1
            if count == 1:
                log.info("%s: not ready: %s", label, outcome.reason)
            self._queue.add_key_later(key, min(2 ** (count - 1), _MAX_RETRY_SECONDS))
            # Another worker may have stored its dependency meanwhile.
            self._has_unannounced_changes |= change_count != self._change_count

    def _record_change(self, kind: Kind) -> None:
        self._change_count += 1
        self._has_unannounced_changes = True
        if issubclass(kind.model, UpstreamDeclaration):
            self._outdated_publications.update(
                key for key in self._resources if key.kind.model is Publication
            )


def _get_revision(resource: JsonObject) -> tuple[object, ...]:
    return tuple(map(resource["metadata"].get, ("uid", "generation", "deletionTimestamp")))
