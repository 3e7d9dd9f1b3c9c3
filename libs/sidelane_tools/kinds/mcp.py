"""The tools of upstream MCP servers, called `mcp__SERVER__TOOL`."""

from collections.abc import Iterator, Mapping

from sidelane_runtime.records import Record
from sidelane_tools.catalog import CatalogSnapshot, ToolKind
from sidelane_tools.mcp_methods import create_tool_factory
from sidelane_tools.tool import Tool
from sidelane_validation.identity import compile_globs
from sidelane_validation.mcp.server import McpServer, McpToolList, UpstreamTool


def _get_upstream_tools(
    snapshot: CatalogSnapshot, server: Record[McpServer]
) -> Mapping[str, UpstreamTool]:
    record = snapshot.registry.get_by_name(McpToolList, snapshot.org, server.id)
    return record.spec.tools if record else {}


def _list_names(snapshot: CatalogSnapshot) -> Iterator[str]:
    for server in snapshot.registry.list_records(McpServer, snapshot.org):
        yield from (f"{server.name}__{member}" for member in _get_upstream_tools(snapshot, server))


def _find_tool(snapshot: CatalogSnapshot, name: str) -> Tool | None:
    server_name, _, member = name.partition("__")
    server = snapshot.registry.get_by_name(McpServer, snapshot.org, server_name)
    upstream_tool = _get_upstream_tools(snapshot, server).get(member) if server else None
    if server is None or upstream_tool is None:
        return None
    # Never idempotent: the annotations are hints from an untrusted server.
    return create_tool_factory(server, member)(
        description=upstream_tool.description,
        parameters=upstream_tool.parameters,
        requires_task=upstream_tool.requires_task,
        read_only=bool(compile_globs(server.spec.read_only_tools)(member)),
        listing=upstream_tool.listing,
    )


KIND = ToolKind("mcp", [McpServer, McpToolList], _list_names, _find_tool)
