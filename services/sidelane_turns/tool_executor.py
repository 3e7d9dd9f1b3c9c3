"""The tools of one turn. This is the only part of a turn that uses the call variables."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolRef, ToolResult, format_headers
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.events import EventPublisher
from sidelane_runtime.process_pool import offload_if_large
from sidelane_tools.approvals.confirmation import CONFIRMING_CALLER
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.tool import Dependency, Tool
from sidelane_tools.tool_selection import ToolSelection
from sidelane_turns.approvals.held_calls import HeldCalls
from sidelane_turns.conversation import (
    FunctionDefinition,
    Json,
    ModelToolCall,
    ModelToolResult,
    Part,
    Text,
    build_error_result,
    parse_arguments,
)
from sidelane_turns.settings import TurnSettings
from sidelane_turns.tool_normalization import build_result_parts, normalize_schema
from sidelane_validation.agent import CANCEL_TASK, GET_TASK, SEARCH_TOOLS, SUBAGENT
from sidelane_validation.parameters import Parameters

log = logging.getLogger(__name__)

_VARIABLE_FIELDS = frozenset({"tool_variables", "variables"})
_TOOLS_WITHOUT_CALLS = (SEARCH_TOOLS, GET_TASK, CANCEL_TASK, SUBAGENT)
_SCHEMA_CACHE: WeakKeyDictionary[Tool, Json] = WeakKeyDictionary()


@dataclass(frozen=True)
class TurnTool:
    """A tool that exists only inside a turn."""

    description: str
    parameters: Parameters
    run: Callable[[ToolExecutor, Json], Awaitable[ToolResult]]
    idempotent: bool = True
    is_audited: bool = True
    # A tool that only starts another is read-only, since policies apply to the nested call.
    read_only: bool = True
    is_exempt_from_policies: bool = False
    # Returns the tool that the unvalidated arguments name, to which an approval is also bound.
    find_target: Callable[[ToolExecutor, Json], Tool | None] = lambda *_: None


def build_function_definition(name: str, tool: Tool) -> FunctionDefinition:
    if tool not in _SCHEMA_CACHE:
        _SCHEMA_CACHE[tool] = normalize_schema(tool.parameters.schema)
    return FunctionDefinition(name, tool.description or None, _SCHEMA_CACHE[tool])


def reject_variable_arguments(arguments: Json, parameters: Parameters) -> None:
    """Reject variable fields in `arguments`, unless `parameters` declares the same name."""
    for name in _VARIABLE_FIELDS.intersection(arguments).difference(parameters.names):
        message = f"A model cannot set {name}. The application supplies those values."
        raise ServiceError("invalid_arguments", message, "arguments")


def _append_text(parts: list[Part], text: str) -> list[Part]:
    """Add `text` to the leading text part. It follows truncation, which would remove it."""
    if isinstance(parts[0], Text):
        return [Text("\n\n".join(filter(None, (parts[0].text, text)))), *parts[1:]]
    return [Text(text), *parts]


@dataclass
class ToolExecutor:
    tools: ToolPipeline
    events: EventPublisher
    settings: TurnSettings
    caller: Caller
    variables: Variables
    selection: ToolSelection
    turn_tools: Mapping[str, TurnTool]
    model: str
    # The tasks that this turn, or one before it in its chain, started.
    task_ids: set[str] = field(default_factory=set)
    on_first_call: Callable[[], Awaitable[None]] | None = None
    held_calls: HeldCalls = field(default_factory=HeldCalls)
    nested_count: int = 0

    @cached_property
    def functions(self) -> list[FunctionDefinition]:
        listed_functions = [
            build_function_definition(name, tool)
            for name, tool in self.selection.listed_tools.items()
        ]
        builtin_tools = self.turn_tools.items()
        return listed_functions + [
            FunctionDefinition(name, tool.description, tool.parameters.schema)
            for name, tool in builtin_tools
        ]

    def set_parent(self, turn_id: str) -> None:
        """Set the caller's parent to `turn_id`, unless it has an enclosing run or turn."""
        if self.caller.parent is None:
            self.caller = self.caller.model_copy(update={"parent": turn_id})

    async def before_first_call(self) -> None:
        if self.on_first_call:
            await self.on_first_call()

    async def run_call(self, call: ModelToolCall) -> ModelToolResult:
        """Execute `call`. Any error is returned to the model, and does not end the turn."""
        arguments = parse_arguments(call.arguments)
        if arguments is None:
            return build_error_result(call, "The arguments are not a valid JSON object.")
        try:
            await self.held_calls.check_resumed_call(self.tools.approvals, self.caller, call)
            result = await self.call_tool(call.name, arguments)
        except ServiceError as error:
            self.held_calls.record_error(call, error)
            return build_error_result(call, error.summary)
        except Exception as error:
            log.exception("a tool call failed")
            return build_error_result(call, to_service_error(error).message)
        limit = self.settings.max_model_result_chars
        parts = await offload_if_large(
            len(result.content), build_result_parts, result.parse_blocks(), result.structured, limit
        )
        if result.headers:
            parts = _append_text(parts, format_headers(result.headers))
        return ModelToolResult(call.id, parts, result.is_error)

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        if not (confirmed_tools := self.held_calls.confirmed_tools):
            return await self._invoke_tool(name, arguments)
        tool = self.selection.tools.get(name)
        # A task or code could call a confirmed tool out of this turn's sight.
        is_confirmed = tool.name in confirmed_tools if tool else name not in _TOOLS_WITHOUT_CALLS
        with CONFIRMING_CALLER.set(self.caller if is_confirmed else None):
            return await self._invoke_tool(name, arguments)

    async def _invoke_tool(self, name: str, arguments: Json) -> ToolResult:
        if name in self.turn_tools:
            return await self._call_builtin_tool(name, arguments)
        tool = self.get_exposed_tool(name)
        # Only an agent, or a tool that calls one, receives all variables.
        if tool.variable_names is None:
            self.consume_fan_out()
        return await self.tools.invoke_tool(self.caller, tool.name, arguments, self.variables)

    def get_exposed_tool(self, name: str) -> Tool:
        if tool := self.selection.tools.get(name):
            return tool
        error = ServiceError("not_found", "This turn offers no tool of that name.")
        self.tools.record_rejection(self.caller, name, error)
        raise error

    def consume_fan_out(self) -> None:
        """Count one nested call. The limit halves per level, to bound the total tree size."""
        max_fan_out = self.settings.max_turn_fan_out >> self.caller.depth
        if self.nested_count >= max_fan_out:
            message = f"This turn may start {max_fan_out} agents, subagents and tasks, and no more."
            raise ServiceError("invalid_request", message)
        self.nested_count += 1

    async def _call_builtin_tool(self, name: str, arguments: Json) -> ToolResult:
        builtin = self.turn_tools[name]
        target = builtin.find_target(self, arguments)
        tool = Tool(
            name=name,
            kind="builtin",
            description=builtin.description,
            parameters=builtin.parameters,
            executor=lambda call: builtin.run(self, call.arguments),
            ref=ToolRef(org=self.caller.org, id=name, version=1),
            timeout=math.inf,
            dependencies=(Dependency(target.name),) if target else (),
            idempotent=builtin.idempotent,
            read_only=builtin.read_only,
            is_audited=builtin.is_audited,
            is_exempt_from_policies=builtin.is_exempt_from_policies,
            # It returns other calls' masked results, or text that never contained a variable.
            masks_own_result=True,
        )
        try:
            reject_variable_arguments(arguments, tool.parameters)
        except ServiceError as error:
            self.tools.record_rejection(self.caller, tool, error)
            raise
        # `self.offer` has applied the key's policy, from which a toolset's router is exempt.
        return await self.tools.invoke_tool(
            self.caller, tool, arguments, self.variables, declared=True
        )
