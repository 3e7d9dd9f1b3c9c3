"""Events about the tool definitions of an upstream MCP server."""

from pydantic import Field

from sidelane_contracts.events import DomainEvent
from sidelane_validation.mcp.tool_changes import ToolChanges

_MAX_LISTED_TOOLS = 100


class _ToolChangesEvent(DomainEvent):
    server: str
    added: list[str] = Field(description="Tool names. Each of the three lists has at most 100.")
    changed: list[str]
    removed: list[str]
    instructions_changed: bool


class McpToolsChanged(_ToolChangesEvent):
    """An MCP server's tool definitions or instructions differ from those that it last sent."""

    event_type = "mcp_server.tools_changed"

    held: bool = Field(description="Whether changes await a manager, because of `pin_tools`.")


class McpToolsAccepted(_ToolChangesEvent):
    """A manager accepted changed definitions of an MCP server with `pin_tools`."""

    event_type = "mcp_server.tools_accepted"


def build_changes_event[E: _ToolChangesEvent](
    model: type[E], key: str | None, server: str, changes: ToolChanges, **fields: bool
) -> E:
    return model(
        key=key,
        server=server,
        added=changes.added[:_MAX_LISTED_TOOLS],
        changed=changes.changed[:_MAX_LISTED_TOOLS],
        removed=changes.removed[:_MAX_LISTED_TOOLS],
        instructions_changed=changes.instructions_changed,
        **fields,
    )
