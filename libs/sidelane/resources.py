"""The API's resources: collections, tools, runs and approvals."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

from sidelane.drivers import AsyncDriver, SyncDriver
from sidelane.errors import StillRunning
from sidelane.models import Approval, ApprovalStatus, NewKey, Record, Run, RunStatus, Tool
from sidelane.operations import (
    Operation,
    PagedOperation,
    ResourceBase,
    iter_pages,
    operation,
    paged_operation,
)
from sidelane.requests import ApiRequest, build_path

# Below the 60 s after which load balancers close an idle connection.
_LONG_POLL_SECONDS = 25


class _CollectionBase[Driver: (SyncDriver, AsyncDriver)](ResourceBase[Driver]):
    def __init__(self, driver: Driver, *path: str) -> None:
        self._driver: Driver = driver
        self._path = build_path(*path)

    @paged_operation
    def list(self, *, limit: int | None = None) -> PagedOperation[Record]:
        """List all entries, or the first `limit`. Pages are fetched lazily."""
        return iter_pages(Record, self._path, {}, limit)

    @operation
    def get(self, name_or_id: str) -> Operation[Record]:
        return Record((yield ApiRequest("GET", self._path + build_path(name_or_id))))

    @operation
    def update(
        self, name_or_id: str, fields: Mapping[str, Any], *, if_version: int | None = None
    ) -> Operation[Record]:
        """Replace each of `fields` entirely. None resets a field to its default."""
        path = self._path + build_path(name_or_id)
        return Record(
            (yield ApiRequest("PATCH", path, fields, headers=_build_if_match_header(if_version)))
        )

    @operation
    def delete(self, name_or_id: str, *, if_version: int | None = None) -> Operation[None]:
        yield ApiRequest(
            "DELETE",
            self._path + build_path(name_or_id),
            headers=_build_if_match_header(if_version),
        )


class Collection[Driver: (SyncDriver, AsyncDriver)](_CollectionBase[Driver]):
    @operation
    def create(self, fields: Mapping[str, Any]) -> Operation[Record]:
        return Record((yield ApiRequest("POST", self._path, fields)))

    @paged_operation
    def versions(self, name_or_id: str, *, limit: int | None = None) -> PagedOperation[Record]:
        """List the versions of `name_or_id`, newest first."""
        return iter_pages(Record, self._path + build_path(name_or_id, "versions"), {}, limit)

    @operation
    def restore(
        self,
        name_or_id: str,
        version: int,
        *,
        secrets: Mapping[str, Any] | None = None,
        if_version: int | None = None,
    ) -> Operation[Record]:
        """Write `version` as a new version. `secrets` has those to give again, by path."""
        path = self._path + build_path(name_or_id, "versions", str(version), "restore")
        body, headers = {"secrets": dict(secrets or {})}, _build_if_match_header(if_version)
        return Record((yield ApiRequest("POST", path, body, headers=headers)))


class KeyedCollection[Driver: (SyncDriver, AsyncDriver)](_CollectionBase[Driver]):
    @operation
    def create(self, fields: Mapping[str, Any]) -> Operation[NewKey]:
        return NewKey((yield ApiRequest("POST", self._path, fields)))


class Tools[Driver: (SyncDriver, AsyncDriver)](ResourceBase[Driver]):
    @paged_operation
    def list(self, *, limit: int | None = None) -> PagedOperation[Tool]:
        """List the tools that this key may call."""
        return iter_pages(Tool, "/tools", {}, limit)

    @operation
    def get(self, name: str) -> Operation[Tool]:
        return Tool((yield ApiRequest("GET", build_path("tools", name))))


class Runs[Driver: (SyncDriver, AsyncDriver)](ResourceBase[Driver]):
    @paged_operation
    def list(
        self,
        *,
        status: RunStatus | None = None,
        kind: str | None = None,
        target: str | None = None,
        limit: int | None = None,
    ) -> PagedOperation[Run]:
        """List runs, newest first."""
        return iter_pages(Run, "/runs", {"status": status, "kind": kind, "target": target}, limit)

    @operation
    def get(self, run_id: str) -> Operation[Run]:
        return Run((yield ApiRequest("GET", build_path("runs", run_id))))

    @operation
    def wait(self, run_id: str, *, timeout: float = float("inf")) -> Operation[Run]:
        """Return the run once it has ended, with any status. Raise `StillRunning` on `timeout`."""
        deadline = monotonic() + timeout
        while True:
            wait = max(0, min(deadline - monotonic(), _LONG_POLL_SECONDS))
            run = Run((yield ApiRequest("GET", build_path("runs", run_id), query={"wait": wait})))
            if run.has_ended:
                return run
            if monotonic() >= deadline:
                raise StillRunning(f"The run {run.id} is still {run.status}.")

    @operation
    def cancel(self, run_id: str) -> Operation[Run]:
        return Run((yield ApiRequest("POST", build_path("runs", run_id, "cancel"))))


class Approvals[Driver: (SyncDriver, AsyncDriver)](ResourceBase[Driver]):
    @paged_operation
    def list(
        self,
        *,
        status: ApprovalStatus | None = None,
        tool: str | None = None,
        limit: int | None = None,
    ) -> PagedOperation[Approval]:
        """List approvals, newest first."""
        return iter_pages(Approval, "/approvals", {"status": status, "tool": tool}, limit)

    @operation
    def get(self, approval_id: str) -> Operation[Approval]:
        return Approval((yield ApiRequest("GET", build_path("approvals", approval_id))))

    @operation
    def approve(self, approval_id: str, payload_hash: str) -> Operation[Approval]:
        """Let the call run once. `payload_hash` is that of the approval that was reviewed."""
        path = build_path("approvals", approval_id, "approve")
        return Approval((yield ApiRequest("POST", path, {"payload_hash": payload_hash})))

    @operation
    def reject(self, approval_id: str, reason: str = "") -> Operation[Approval]:
        """Deny the call. The caller or its model reads `reason`."""
        path = build_path("approvals", approval_id, "reject")
        return Approval((yield ApiRequest("POST", path, {"reason": reason})))


def _build_if_match_header(version: int | None) -> dict[str, str]:
    return {} if version is None else {"If-Match": f'"{version}"'}
