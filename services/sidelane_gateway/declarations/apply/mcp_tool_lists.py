"""Fetches an MCP server's tool list during apply, because other declarations reference it."""

from contextlib import suppress

from sidelane_contracts.mcp_preview import PREVIEW_MCP_SERVER, DraftServer
from sidelane_core.errors import ServiceError
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.mcp_servers import get_refresh_timeout, request_tool_refresh
from sidelane_runtime.records import Record
from sidelane_validation.mcp.server import McpServer, McpToolList


async def preview_tools(snapshot: CollectionContext, server: Record[McpServer]) -> list[str]:
    """Write the tool list of `server` to `snapshot`. Return a warning if it cannot be fetched."""
    request = DraftServer(
        org=server.org, id=server.id, text=server.text, sealed=dict(server.sealed)
    )
    reply = await snapshot.bus.request(PREVIEW_MCP_SERVER, request, get_refresh_timeout(server))
    listing = McpToolList.model_validate_json(reply.data)
    if listing.error:
        return [f"Its tools could not be read: {listing.error}"]
    previous = snapshot.registry.get_by_name(McpToolList, server.org, server.id)
    await snapshot.registry.write_records([Record.from_spec(server.org, listing, previous)])
    return []


async def refresh_and_sync_tools(context: CollectionContext, server: Record[McpServer]) -> None:
    """Make the tools of `server` callable before the response. On failure, the proxy retries."""
    with suppress(ServiceError):
        await request_tool_refresh(context.bus, server)
        await context.registry.sync()
