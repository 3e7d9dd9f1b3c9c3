"""Omits from `tools/list` the tools that need a capability that the client did not declare."""

from dataclasses import dataclass, replace
from typing import Any

from sidelane_gateway.mcp.method_table import Handler, McpExtension
from sidelane_gateway.mcp.methods import ToolServer
from sidelane_gateway.mcp.requests import McpRequest
from sidelane_gateway.mcp.session_ids import get_client_features
from sidelane_gateway.mcp.tool_list import ToolList
from sidelane_protocols.mcp.client_features import format_handshake_feature


@dataclass(frozen=True, slots=True)
class _FilteredServer:
    server: ToolServer
    features: tuple[str, ...]

    async def list_tools(self) -> ToolList:
        return (await self.server.list_tools()).filter_by_features(self.features)


async def _filter_tool_list(list_tools: Handler, request: McpRequest[Any]) -> bytes:
    features = get_client_features(request)
    if not request.is_stateless:
        features += tuple(map(format_handshake_feature, features))
    return await list_tools(replace(request, server=_FilteredServer(request.server, features)))


EXTENSION = McpExtension(middleware={"tools/list": _filter_tool_list})
