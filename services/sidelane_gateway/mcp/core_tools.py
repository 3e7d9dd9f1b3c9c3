"""The tools that replace the members of a toolset with `router` or `code_mode`."""

import math
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_protocols.mcp.apps import is_app_tool
from sidelane_protocols.mcp.client_features import is_tool_usable
from sidelane_runtime.bus import Bus
from sidelane_tools import tool_search
from sidelane_tools.code_mode import RUN_CODE_DESCRIPTION, RUN_CODE_PARAMETERS, build_code_tool
from sidelane_tools.tool import Tool
from sidelane_tools.toolsets import ToolsetExpansion, is_model_tool
from sidelane_tools.visibility import build_visibility_filter
from sidelane_validation.agent import CALL_TOOL, SEARCH_TOOLS
from sidelane_validation.parameters import Parameters
from sidelane_validation.toolset import RUN_CODE, Toolset


def _build_definition(
    name: str, description: str, parameters: Parameters, *, is_read_only: bool
) -> dict[str, Any]:
    return {
        "name": name,
        "description": description,
        "inputSchema": parameters.schema,
        "annotations": {"readOnlyHint": is_read_only},
    }


_SEARCH_DEFINITION = _build_definition(
    SEARCH_TOOLS, tool_search.SEARCH_DESCRIPTION, tool_search.SEARCH_PARAMETERS, is_read_only=True
)
_CALL_DEFINITION = _build_definition(
    CALL_TOOL, tool_search.CALL_DESCRIPTION, tool_search.CALL_PARAMETERS, is_read_only=False
)
_CODE_DEFINITION = _build_definition(
    RUN_CODE, RUN_CODE_DESCRIPTION, RUN_CODE_PARAMETERS, is_read_only=False
)


def list_core_definitions(toolset: Toolset) -> list[dict[str, Any]]:
    definitions = [_CALL_DEFINITION] * toolset.router + [_CODE_DEFINITION] * toolset.code_mode
    return [_SEARCH_DEFINITION, *definitions] if definitions else []


def is_listed(toolset: Toolset, tool: Tool) -> bool:
    """An app or a conditional tool stays listed, because the client must read its `_meta`."""
    return (
        not toolset.hides_members or is_app_tool(tool.listing) or not is_tool_usable(tool.listing)
    )


async def fetch_visible_members(
    bus: Bus, caller: Caller, expansion: ToolsetExpansion
) -> dict[str, Tool]:
    members = expansion.get_permitted_tools(caller)
    is_visible = await build_visibility_filter(bus, caller, [t.name for t in members.values()])
    return {name: tool for name, tool in members.items() if is_visible(tool.name)}


def find_core_tool(bus: Bus, expansion: ToolsetExpansion, name: str) -> Tool | None:
    """Return the search or code tool `name`, if the toolset offers it."""
    record = expansion.record
    if name == RUN_CODE and record.spec.code_mode:
        return build_code_tool(record.org, [record.id])
    if name != SEARCH_TOOLS or not record.spec.hides_members:
        return None

    async def search_members(call: ToolCall) -> ToolResult:
        members = await fetch_visible_members(bus, call.caller, expansion)
        tools = {name: tool for name, tool in members.items() if is_model_tool(tool)}
        return tool_search.search_tools(tools, call.arguments, lambda tool: tool.parameters.schema)

    return Tool(
        name=name,
        kind="builtin",
        description=tool_search.SEARCH_DESCRIPTION,
        parameters=tool_search.SEARCH_PARAMETERS,
        executor=search_members,
        ref=ToolRef(org=record.org, id=name, version=1),
        timeout=math.inf,
        idempotent=True,
        read_only=True,
        # It returns definitions, which contain no variable.
        masks_own_result=True,
    )
