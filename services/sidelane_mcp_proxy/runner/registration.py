"""Maintains one MCP server record for each runner server in each of its organisations."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sidelane_contracts.events import DeclarationChanged
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_egress import EgressClient, EgressError, EgressRequest
from sidelane_mcp_proxy.runner.egress import PLACEHOLDER_ORIGIN
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records import Record
from sidelane_tools.runner_servers import RUNNER_CREATOR, is_runner_server
from sidelane_validation.identity import DEPLOYMENT, Organization
from sidelane_validation.mcp.server import McpServer

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 5
_REQUEST_TIMEOUT_SECONDS = 5


class RunnerEntry(BaseModel):
    name: str
    variables: list[str]
    organizations: list[str]


class _ServerListing(BaseModel):
    servers: list[RunnerEntry]


def build_server_spec(entry: RunnerEntry, org: str, timeout_seconds: float) -> McpServer:
    variables = sorted(entry.variables)
    fields = {
        "name": entry.name,
        "description": "Hosted by the MCP runner.",
        "url": f"{PLACEHOLDER_ORIGIN}/servers/{entry.name}/mcp",
        "headers": {"Sidelane-Organization": org}
        | {f"Sidelane-Variable-{name}": f"{{@{name}}}" for name in variables},
        "call_variables": {
            "properties": {name: {"type": "string", "x-secret": True} for name in variables},
            "required": variables,
        },
        "timeout_seconds": timeout_seconds,
    }
    return parse_model(McpServer, fields)


class RunnerRegistrar:
    """Every proxy replica runs one. Writes are conditional, so concurrent replicas converge."""

    def __init__(self, runtime: Runtime, timeout_seconds: float) -> None:
        self._runtime = runtime
        self._registry = runtime.registry
        self._timeout_seconds = timeout_seconds
        self._sync_requested = asyncio.Event()
        self._warnings: set[str] = set()

    async def start(self, egress: EgressClient | None) -> None:
        """Start polling the runner through `egress`, which is None if no runner is configured."""
        if egress is None:
            # Only at startup: during a rollout, a newer replica may already have a runner.
            self._log_new_warnings(await self._sync_records([]))
            return
        await self._registry.watch_collections(Organization)
        self._registry.add_change_listener(self._on_record_change)
        self._runtime.tasks.spawn(self._poll_runner(egress))

    def _on_record_change(self, record: Record[Any]) -> None:
        if record.model is Organization:
            self._sync_requested.set()

    async def _poll_runner(self, egress: EgressClient) -> None:
        while True:
            self._sync_requested.clear()
            try:
                warnings = await self._sync_records(await _fetch_entries(egress))
            except (EgressError, ServiceError) as error:
                warnings = {f"the runner's servers were not read: {error.message}"}
            except Exception as error:
                warnings = {f"the runner's servers were not stored: {type(error).__name__}"}
            self._log_new_warnings(warnings)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sync_requested.wait(), _POLL_INTERVAL_SECONDS)

    def _log_new_warnings(self, warnings: set[str]) -> None:
        for warning in sorted(warnings - self._warnings):
            log.warning("%s", warning)
        self._warnings = warnings

    async def _sync_records(self, entries: list[RunnerEntry]) -> set[str]:
        """Make the stored runner records match `entries`. Return a warning for each failure."""
        warnings: set[str] = set()
        obsolete_records = {
            (record.org, record.name): record
            for record in self._registry.list_records(McpServer)
            if is_runner_server(record)
        }
        for entry in entries:
            for org in entry.organizations:
                if not self._registry.get_by_name(Organization, DEPLOYMENT, org):
                    continue
                obsolete_records.pop((org, entry.name), None)
                try:
                    await self._store_record(entry, org)
                except ServiceError as error:
                    if error.code != "stale":
                        reason = error.message
                        warnings.add(f"runner server {entry.name} is not in {org}: {reason}")
        for record in obsolete_records.values():
            try:
                await self._registry.write_records(delete=[record])
                self._emit_change_event(record, "deleted")
            except ServiceError as error:
                if error.code != "stale":
                    warnings.add(f"runner server {record.name} was not removed: {error.message}")
        return warnings

    async def _store_record(self, entry: RunnerEntry, org: str) -> None:
        previous = self._registry.get_by_name(McpServer, org, entry.name)
        if previous and not is_runner_server(previous):
            raise ServiceError("conflict", "A registered MCP server already has this name.")
        spec = build_server_spec(entry, org, self._timeout_seconds)
        record = Record.from_spec(org, spec, previous).copy_with(created_by=RUNNER_CREATOR)
        if previous is None or previous.text != record.text:
            spec.check_rules(self._runtime.settings)
            await self._registry.write_records([record])
            self._emit_change_event(record, "updated" if previous else "created")

    def _emit_change_event(
        self, record: Record[McpServer], action: Literal["created", "updated", "deleted"]
    ) -> None:
        event = DeclarationChanged(
            key=None,
            action=action,
            collection=McpServer.collection,
            id=record.id,
            name=record.name,
            version=record.version,
        )
        self._runtime.events.emit_event(record.org, event)


async def _fetch_entries(egress: EgressClient) -> list[RunnerEntry]:
    request = EgressRequest("GET", f"{PLACEHOLDER_ORIGIN}/servers", [])
    response = await egress.fetch_response(request, timeout=_REQUEST_TIMEOUT_SECONDS)
    if response.status == 200:
        with suppress(ValidationError):
            return _ServerListing.model_validate_json(response.body).servers
    raise ServiceError(
        "unavailable",
        f"GET /servers returned HTTP {response.status} without a server list. "
        "Check SIDELANE_MCP_RUNNER_URL and SIDELANE_MCP_RUNNER_TOKEN.",
    )
