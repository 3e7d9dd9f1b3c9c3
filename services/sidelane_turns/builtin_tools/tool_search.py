"""The tool router and code mode: the model searches the offered tools, and calls them by name."""

from sidelane_contracts.calls import ToolResult
from sidelane_tools import tool_search
from sidelane_tools.code_mode import RUN_CODE_DESCRIPTION, RUN_CODE_PARAMETERS, build_code_tool
from sidelane_tools.tool import Tool
from sidelane_turns.conversation import Json
from sidelane_turns.tool_executor import (
    ToolExecutor,
    TurnTool,
    build_function_definition,
    reject_variable_arguments,
)
from sidelane_turns.tool_normalization import normalize_name
from sidelane_validation.agent import CALL_TOOL, SEARCH_TOOLS
from sidelane_validation.toolset import RUN_CODE


def resolve_target(executor: ToolExecutor, request: Json) -> tuple[str, Json]:
    """Return the name and arguments of the tool that a core tool's `request` targets."""
    name, arguments = _resolve_name(executor, request["tool"]), request.get("arguments", {})
    if name not in executor.turn_tools:
        reject_variable_arguments(arguments, executor.get_exposed_tool(name).parameters)
    return name, arguments


def find_target(executor: ToolExecutor, request: Json) -> Tool | None:
    return executor.selection.tools.get(_resolve_name(executor, str(request.get("tool"))))


def _resolve_name(executor: ToolExecutor, name: str) -> str:
    # The model knows a listed tool only by its normalized name.
    return next(
        (
            exposed_name
            for exposed_name in executor.selection.listed_tools
            if normalize_name(exposed_name) == name
        ),
        name,
    )


async def _search_tools(executor: ToolExecutor, request: Json) -> ToolResult:
    return tool_search.search_tools(
        executor.selection.tools,
        request,
        lambda tool: build_function_definition(tool.name, tool).parameters,
    )


async def _call_tool(executor: ToolExecutor, request: Json) -> ToolResult:
    return await executor.call_tool(*resolve_target(executor, request))


async def _run_code(executor: ToolExecutor, request: Json) -> ToolResult:
    caller, selection = executor.caller, executor.selection
    # The code may start agents.
    if any(tool.variable_names is None for tool in selection.tools.values()):
        executor.consume_fan_out()
    tool = build_code_tool(caller.org, selection.code_toolset_ids)
    return await executor.tools.invoke_tool(
        caller, tool, request, executor.variables, declared=True
    )


# `_call_tool` and `_run_code` are not audited, because the call that they make emits the event.
ROUTER_TOOLS = {
    SEARCH_TOOLS: TurnTool(
        tool_search.SEARCH_DESCRIPTION, tool_search.SEARCH_PARAMETERS, _search_tools
    ),
    CALL_TOOL: TurnTool(
        tool_search.CALL_DESCRIPTION,
        tool_search.CALL_PARAMETERS,
        _call_tool,
        idempotent=False,
        is_audited=False,
        find_target=find_target,
    ),
    RUN_CODE: TurnTool(
        RUN_CODE_DESCRIPTION,
        RUN_CODE_PARAMETERS,
        _run_code,
        idempotent=False,
        is_audited=False,
        # The call that it makes has the same name, so the same policies apply to that.
        is_exempt_from_policies=True,
    ),
}
