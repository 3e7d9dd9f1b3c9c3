"""Fetches the tool list of an unsaved server, so that `apply` can validate its dependents."""

from time import time_ns

from sidelane_contracts.base import RawJson
from sidelane_contracts.mcp_preview import DraftServer
from sidelane_mcp_proxy.server_connection import ProxyContext, ServerConnection
from sidelane_mcp_proxy.tool_lists import ToolListRefresher
from sidelane_runtime.records import Record
from sidelane_validation.mcp.server import McpServer


async def preview_tool_list(proxy: ProxyContext, draft: DraftServer) -> RawJson:
    record = Record.from_spec(
        draft.org, McpServer.model_validate_json(draft.text), None, draft.sealed
    )
    # Access tokens are cached by version, and a draft must not share one with a stored version.
    connection = ServerConnection(proxy, record.copy_with(id=draft.id, version=-time_ns()))
    try:
        listing = await ToolListRefresher(proxy, connection).fetch_tool_list(None)
    finally:
        connection.client.sessions.close()
    return RawJson(data=listing.model_dump_json().encode())
