"""The difference between two tool lists of an MCP server, and pinning to the reviewed one."""

import hashlib
import json
from collections.abc import Collection
from typing import NamedTuple

from sidelane_validation.mcp.server import McpToolList, ToolDefinitions


class ToolChanges(NamedTuple):
    added: list[str]
    changed: list[str]
    removed: list[str]
    instructions_changed: bool


def compare_definitions(before: ToolDefinitions, after: ToolDefinitions) -> ToolChanges | None:
    """Return None if `before` and `after` are equal."""
    changes = ToolChanges(
        sorted(after.tools.keys() - before.tools.keys()),
        sorted(
            name
            for name in after.tools.keys() & before.tools.keys()
            if after.tools[name] != before.tools[name]
        ),
        sorted(before.tools.keys() - after.tools.keys()),
        before.instructions != after.instructions,
    )
    return changes if any(changes) else None


def compute_digest(definitions: ToolDefinitions) -> str:
    tools = {name: tool.model_dump() for name, tool in definitions.tools.items()}
    encoded = json.dumps([tools, definitions.instructions], sort_keys=True).encode()
    return hashlib.sha256(encoded).hexdigest()


def pin_definitions(fetched_list: McpToolList, reviewed: ToolDefinitions) -> McpToolList:
    """Return `fetched_list`, serving `reviewed` and holding its own definitions if they differ."""
    upstream = fetched_list.get_upstream_definitions()
    return fetched_list.model_copy(
        update={
            "tools": reviewed.tools,
            "instructions": reviewed.instructions,
            "pending": upstream if compare_definitions(reviewed, upstream) else None,
        }
    )


def accept_changes(tool_list: McpToolList, names: Collection[str] | None) -> McpToolList:
    """Serve the upstream's definitions of the tools `names`. None accepts every change."""
    upstream = tool_list.get_upstream_definitions()
    if names is None:
        return pin_definitions(tool_list, upstream)
    tools = {name: tool for name, tool in tool_list.tools.items() if name not in names}
    tools |= {name: tool for name, tool in upstream.tools.items() if name in names}
    return pin_definitions(
        tool_list, ToolDefinitions(tools=tools, instructions=tool_list.instructions)
    )
