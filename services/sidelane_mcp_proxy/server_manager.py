"""Tracks changes to registered servers, and handles requests for them."""

import asyncio
from dataclasses import dataclass
from typing import Any

from sidelane_contracts.base import Empty
from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_contracts.mcp import VariableRefresh
from sidelane_core.errors import ServiceError
from sidelane_mcp_proxy.client.accepted_calls import map_errors_after_accept
from sidelane_mcp_proxy.client.messages import DEFAULT_OPTIONS, RequestOptions, UpstreamError
from sidelane_mcp_proxy.client.tools import StaleToolListError
from sidelane_mcp_proxy.content_requests import request_content
from sidelane_mcp_proxy.server_connection import ProxyContext, ServerConnection
from sidelane_mcp_proxy.session_affinity import SessionAffinity
from sidelane_mcp_proxy.tool_lists import ToolListRefresher
from sidelane_protocols.mcp.content_methods import CONTENT_METHODS
from sidelane_runtime.records import Record
from sidelane_tools.results import build_failure_result
from sidelane_validation.mcp.server import McpServer, McpToolList, UpstreamTool


@dataclass(frozen=True)
class _ManagedServer:
    connection: ServerConnection
    refresher: ToolListRefresher
    refresh_task: asyncio.Task[None]


class ServerManager:
    def __init__(self, proxy: ProxyContext) -> None:
        self._proxy = proxy
        self._registry = proxy.runtime.registry
        self._servers: dict[str, _ManagedServer] = {}
        self.session_affinity = SessionAffinity(proxy.runtime)
        self._closed = False

    async def start(self) -> None:
        await self._registry.watch_collections(McpServer, McpToolList)
        self._registry.add_change_listener(self._on_record_change)
        for record in self._registry.list_records(McpServer):
            self._start_server(record)
        await self.session_affinity.start(self.call_on_replica)

    def close(self) -> None:
        self._closed = True
        for server_id in list(self._servers):
            self._stop_server(server_id)

    async def call_tool(self, call: ToolCall) -> ToolResult:
        server = await self._get_server(call.ref)
        if not server.connection.client.is_sessionless:
            timeout = server.connection.record.spec.timeout_seconds
            if result := await self.session_affinity.forward_to_owner(call, timeout):
                return result
        return await self.call_on_replica(call)

    async def call_on_replica(
        self, call: ToolCall, options: RequestOptions = DEFAULT_OPTIONS
    ) -> ToolResult:
        """Execute `call` on this replica, whichever replica owns its session."""
        is_accepted = options.is_accepted and call.ref.member not in CONTENT_METHODS
        try:
            with map_errors_after_accept(is_accepted=is_accepted):
                return await self._call_locally(call, options)
        except UpstreamError as error:
            return build_failure_result(call.tool, error.code, error.message, error.retry_after)

    async def _call_locally(self, call: ToolCall, options: RequestOptions) -> ToolResult:
        server = await self._get_server(call.ref)
        if call.ref.member in CONTENT_METHODS:
            return await request_content(server.connection, call, call.ref.member, options)
        tool = await self._get_tool(server, call.ref)
        try:
            return await server.connection.call_tool(call, tool, options)
        except StaleToolListError:
            await server.refresher.refresh()
        tool = await self._get_tool(server, call.ref)
        return await server.connection.call_tool(call, tool, options)

    async def get_connection(self, ref: ToolRef) -> ServerConnection:
        return (await self._get_server(ref)).connection

    async def refresh_tool_list(self, ref: ToolRef) -> Empty:
        await (await self._get_server(ref)).refresher.refresh()
        return Empty()

    async def refresh_with_variables(self, request: VariableRefresh) -> Empty:
        await (await self._get_server(request.ref)).refresher.refresh(
            request.variables, request.caller
        )
        return Empty()

    async def remove_stale_state(self) -> None:
        """End idle sessions, and delete the tool lists of deleted servers."""
        for server in self._servers.values():
            server.connection.client.sessions.end_idle_sessions(
                self._proxy.settings.mcp_session_idle_seconds
            )
        tool_lists = self._registry.list_records(McpToolList)
        if orphaned_lists := [
            tool_list
            for tool_list in tool_lists
            if not self._registry.get_record(McpServer, tool_list.org, tool_list.name)
        ]:
            await self._registry.write_records(delete=orphaned_lists)

    async def _get_server(self, ref: ToolRef) -> _ManagedServer:
        return self._start_server(
            await self._registry.get_at_version(McpServer, ref.org, ref.id, ref.version)
        )

    async def _get_tool(self, server: _ManagedServer, ref: ToolRef) -> UpstreamTool:
        def find_tool() -> UpstreamTool | None:
            list_record = server.refresher.list_record
            return list_record.spec.tools.get(ref.member or "") if list_record else None

        if tool := find_tool():
            return tool
        await self._registry.sync()
        if tool := find_tool():
            return tool
        raise ServiceError("stale", "The server no longer lists this tool, so it did not run.")

    def _on_record_change(self, record: Record[Any]) -> None:
        # An update arrives as a removal and an addition, so sync after both.
        if record.model is McpServer:
            asyncio.get_running_loop().call_soon(self._sync_server, record.org, record.id)

    def _sync_server(self, org: str, server_id: str) -> None:
        record = self._registry.get_record(McpServer, org, server_id)
        if record and not self._closed:
            self._start_server(record)
        else:
            self._stop_server(server_id)

    def _start_server(self, record: Record[McpServer]) -> _ManagedServer:
        server = self._servers.get(record.id)
        if server is None or server.connection.record.version != record.version:
            self._stop_server(record.id)
            connection = ServerConnection(self._proxy, record)
            refresher = ToolListRefresher(self._proxy, connection)
            refresh_task = self._proxy.runtime.tasks.spawn(refresher.refresh_periodically())
            server = self._servers[record.id] = _ManagedServer(connection, refresher, refresh_task)
        return server

    def _stop_server(self, server_id: str) -> None:
        if server := self._servers.pop(server_id, None):
            server.refresh_task.cancel()
            server.connection.client.sessions.close()
