"""Refreshes one server's stored tool list.

Each replica fetches independently and writes only if the list has changed. A write is conditional
on the version stored before the fetch started, so a slow fetch never overwrites a later one.
"""

import asyncio
import logging
import random
from time import monotonic

from sidelane_contracts.caller import Caller
from sidelane_contracts.mcp_tool_changes import McpToolsChanged, build_changes_event
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_mcp_proxy.client.messages import UpstreamError
from sidelane_mcp_proxy.conditional_tools import ConditionalTools
from sidelane_mcp_proxy.discovery import is_unauthorized
from sidelane_mcp_proxy.server_connection import ProxyContext, ServerConnection
from sidelane_mcp_proxy.tool_normalization import normalize_tools
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.skills import parse_skills_capability
from sidelane_runtime.argument_validation import validate_schema
from sidelane_runtime.records import Record, retry_on_conflict
from sidelane_validation.mcp.server import McpToolList
from sidelane_validation.mcp.tool_changes import compare_definitions, pin_definitions
from sidelane_validation.parameters import Parameters

log = logging.getLogger(__name__)

_MAX_WRITE_ATTEMPTS = 3
_MAX_ERROR_CHARS = 4000
_FIRST_RETRY_SECONDS = 2.0
_DISCOVERY_HINT = (
    " Background reads send no call variables: check discovery_auth and auth, or refresh with "
    "tool_variables."
)


class ToolListRefresher:
    def __init__(self, proxy: ProxyContext, connection: ServerConnection) -> None:
        self._registry = proxy.runtime.registry
        self._events = proxy.runtime.events
        self._interval_seconds = proxy.settings.mcp_refresh_seconds
        self._connection = connection
        self._server = connection.record
        self._conditional_tools = ConditionalTools(connection)
        self._refresh_lock = asyncio.Lock()
        self._last_started_at = 0.0

    @property
    def list_record(self) -> Record[McpToolList] | None:
        return self._registry.get_by_name(McpToolList, self._server.org, self._server.id)

    async def refresh_periodically(self) -> None:
        backoff_seconds = _FIRST_RETRY_SECONDS
        # Jitter spreads the fetches of many servers after a restart.
        delay_seconds = random.uniform(0, self._interval_seconds) if self._is_up_to_date() else 0
        while True:
            await asyncio.sleep(delay_seconds)
            try:
                await self.refresh(is_periodic=True)
            except Exception:
                log.warning("the tool list of %s was not stored", self._server.id, exc_info=True)
            if self._is_up_to_date():
                delay_seconds, backoff_seconds = self._interval_seconds, _FIRST_RETRY_SECONDS
            else:
                delay_seconds, backoff_seconds = (
                    min(backoff_seconds, self._interval_seconds),
                    backoff_seconds * 2,
                )

    async def refresh(
        self,
        variables: Variables | None = None,
        caller: Caller | None = None,
        *,
        is_periodic: bool = False,
    ) -> None:
        """Wait until a fetch started after this call is stored.

        Concurrent callers without `variables` share one fetch.
        """
        requested_at = monotonic()

        async def read_if_outdated() -> None:
            if variables is not None or self._last_started_at <= requested_at:
                if not is_periodic:
                    self._conditional_tools.invalidate_cache()
                await self._read_and_store(variables, caller)

        async with self._refresh_lock:
            await retry_on_conflict(
                self._registry, read_if_outdated, max_attempts=_MAX_WRITE_ATTEMPTS
            )

    def _is_up_to_date(self) -> bool:
        spec = self.list_record.spec if self.list_record else None
        return bool(spec and spec.server_version == self._server.version and not spec.error)

    def _is_expected(self, failure: Exception, previous_list: McpToolList) -> bool:
        """Return True if `failure` only means that the server lists its tools to callers alone."""
        return (
            previous_list.is_read_with_variables
            and previous_list.server_version == self._server.version
            and isinstance(failure, UpstreamError)
            and failure.status in (401, 403)
        )

    async def _read_and_store(self, variables: Variables | None, caller: Caller | None) -> None:
        started_at, previous = monotonic(), self.list_record
        listing = await self.fetch_tool_list(previous.spec if previous else None, variables, caller)
        record = Record.from_spec(self._server.org, listing, previous)
        outdated = previous and previous.spec.server_version > self._server.version
        if not outdated and (previous is None or previous.text != record.text):
            await self._registry.write_records([record])
            if previous and previous.spec.has_definitions:
                self._report_changes(previous.spec, listing)
        self._last_started_at = started_at

    def _report_changes(self, previous_list: McpToolList, tool_list: McpToolList) -> None:
        if changes := compare_definitions(
            previous_list.get_upstream_definitions(), tool_list.get_upstream_definitions()
        ):
            is_held = tool_list.pending is not None
            event = build_changes_event(
                McpToolsChanged, None, self._server.name, changes, held=is_held
            )
            self._events.emit_event(self._server.org, event)

    async def fetch_tool_list(
        self,
        previous_list: McpToolList | None,
        variables: Variables | None = None,
        caller: Caller | None = None,
    ) -> McpToolList:
        empty_list = McpToolList(name=self._server.id, server_version=self._server.version)
        try:
            listing = await self._connection.list_tools(variables, caller=caller)
        except (UpstreamError, ServiceError) as failure:
            # An error such as `connection_required` is about the caller, not the server.
            if caller and isinstance(failure, ServiceError):
                raise
            if variables is None and previous_list and self._is_expected(failure, previous_list):
                return previous_list
            error = failure.message[:_MAX_ERROR_CHARS]
            if variables is None and is_unauthorized(failure):
                error += _DISCOVERY_HINT
            error_fields = {"server_version": empty_list.server_version, "error": error}
            return (previous_list or empty_list).model_copy(update=error_fields)
        instructions = listing.instructions
        if variables is not None:
            # Instructions that were read with one customer's values must not reach the others.
            instructions = (previous_list or empty_list).get_upstream_definitions().instructions
        revision = self._connection.client.revision
        is_stateless = revision == constants.STATELESS_REVISION
        definitions = await self._conditional_tools.extend_definitions(
            listing.definitions, variables, caller, is_stateless=is_stateless
        )
        loop = asyncio.get_running_loop()

        def check_schema(schema: Parameters) -> None:
            schema.check_schema()
            if schema.is_slow_to_compile:
                validation = validate_schema(self._server.org, schema)
                asyncio.run_coroutine_threadsafe(validation, loop).result()

        # Validating thousands of schemas on the event loop would block in-flight calls.
        tools, warnings = await asyncio.to_thread(
            normalize_tools,
            definitions,
            check_schema,
            is_stateless=is_stateless,
        )
        warnings = listing.warnings + warnings
        fetched_list = empty_list.model_copy(
            update={
                "tools": tools,
                "warnings": warnings,
                "protocol_version": revision,
                "instructions": instructions,
                "skills": parse_skills_capability(listing.capabilities),
                "is_read_with_variables": variables is not None,
            }
        )
        if self._server.spec.pin_tools and previous_list and previous_list.has_definitions:
            return pin_definitions(fetched_list, previous_list.get_served_definitions())
        return fetched_list
