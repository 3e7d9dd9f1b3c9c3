"""Rewrites the resource URIs in tool definitions and results into a toolset's namespace."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_protocols.mcp.apps import is_app_tool, map_app_uris
from sidelane_protocols.mcp.namespace import ServerNamespace
from sidelane_runtime.process_pool import offload_if_large
from sidelane_tools.tool import Tool
from sidelane_tools.toolsets import ToolsetExpansion


def expose_listing(expansion: ToolsetExpansion, tool: Tool) -> Mapping[str, Any]:
    """Return `tool.listing` with the URI of its MCP App as the toolset exposes it."""
    servers, listing = expansion.record.spec.servers, tool.listing
    if not (servers and is_app_tool(listing) and (server := _find_server(expansion, tool))):
        return listing
    expose_uri = partial(ServerNamespace(servers).expose_uri, server)
    return {**listing, "_meta": map_app_uris(listing["_meta"], expose_uri)}


async def expose_result(expansion: ToolsetExpansion, tool: Tool, result: ToolResult) -> ToolResult:
    """Return `result` with its links and embedded resources in the toolset's namespace."""
    servers, content = expansion.record.spec.servers, result.content
    if not (servers and b'"uri"' in content and (server := _find_server(expansion, tool))):
        return result
    namespace = ServerNamespace(servers)
    content = await offload_if_large(len(content), _expose_content, content, namespace, server)
    return result.model_copy(update={"content": content})


def expose_blocks(blocks: list[dict[str, Any]], namespace: ServerNamespace, server: str) -> None:
    """Rewrite, in place, the URIs in `blocks`, which `server` returned."""
    for block in blocks:
        if block["type"] not in ("resource", "resource_link"):
            continue
        resource = block["resource"] if block["type"] == "resource" else block
        # An unlisted server's URI is prefixed too, so that the first server never receives it.
        # A web URL is not, since the client can fetch it without the toolset.
        if server in namespace.servers or not resource["uri"].startswith(("https://", "http://")):
            resource["uri"] = namespace.expose_uri(server, resource["uri"])


def _expose_content(content: bytes, namespace: ServerNamespace, server: str) -> bytes:
    blocks = from_json(content)
    expose_blocks(blocks, namespace, server)
    return to_json(blocks)


def _find_server(expansion: ToolsetExpansion, tool: Tool) -> str | None:
    """Return the name of the MCP server that runs `tool`, directly or through aliases."""
    target: Tool | None = tool
    while target and target.kind == "alias" and target.dependencies:
        target = expansion.snapshot.get_tool(target.dependencies[0].name)
    return target.name.split("__")[1] if target and target.kind == "mcp" else None
