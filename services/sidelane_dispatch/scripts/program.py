"""What the sandbox runs: a declared script, or code that a model wrote."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sidelane_contracts.calls import ToolCall
from sidelane_core.errors import ServiceError
from sidelane_core.truncation import truncate_text
from sidelane_tools.code_mode import CODE_TIMEOUT_SECONDS, get_toolset_ids
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.toolsets import ToolsetExpansion, find_toolset, is_model_tool
from sidelane_validation.composite.script import Script

_MAX_PRINTED_CHARS = 100_000
# A turn counts one run of code as one agent, so each run has its own limit.
_MAX_AGENT_CALLS = 4


class PrintedOutput:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._char_count = 0

    def append_text(self, _stream: str, text: str) -> None:
        if self._char_count < _MAX_PRINTED_CHARS:
            self._parts.append(text[:_MAX_PRINTED_CHARS])
        self._char_count += len(text)

    def get_text(self) -> str:
        text = "".join(self._parts)
        if self._char_count <= _MAX_PRINTED_CHARS:
            return text
        return truncate_text(text, _MAX_PRINTED_CHARS, self._char_count)


@dataclass(frozen=True, repr=False)
class Program:
    source: str
    timeout_seconds: float
    # Returns the full name for the name given to `call_tool`, or raises `PermissionError`.
    resolve_tool_name: Callable[[object], str]
    # Whether a manager wrote it. If so, the key's tool policy does not apply to its calls.
    is_declared: bool
    global_values: Mapping[str, Any] = field(default_factory=dict)
    # None discards the output.
    output: PrintedOutput | None = None


def build_script_program(script: Script, call: ToolCall) -> Program:
    values = script.build_template_values(call.variables, call.arguments)
    return Program(
        script.source.removeprefix("\ufeff"),
        script.timeout_seconds,
        partial(_require_listed_name, script),
        is_declared=True,
        global_values={
            "arguments": call.arguments,
            "variables": values["variable"],
            "install": values["install"],
        },
    )


def _require_listed_name(script: Script, name: object) -> str:
    if not isinstance(name, str) or name not in script.tools:
        raise PermissionError("call_tool reaches only the tools that the script lists")
    return name


async def build_code_program(tools: ToolPipeline, call: ToolCall) -> Program:
    """Build the program of `core__run_code`, whose only input is what `call_tool` returns."""
    expansions = [
        await find_toolset(tools.catalog, call.ref.org, toolset_id)
        for toolset_id in get_toolset_ids(call.ref)
    ]
    return Program(
        call.arguments["code"],
        CODE_TIMEOUT_SECONDS,
        _MemberResolver(tools, call, expansions).resolve_tool_name,
        is_declared=False,
        output=PrintedOutput(),
    )


class _MemberResolver:
    def __init__(self, tools: ToolPipeline, call: ToolCall, expansions: list[ToolsetExpansion]):
        self._tools = tools
        self._caller = call.caller
        self._expansions = expansions
        self._agent_call_count = 0

    def resolve_tool_name(self, name: object) -> str:
        exposed_name = name if isinstance(name, str) else ""
        members = (e.get_member(self._caller, exposed_name) for e in self._expansions)
        tool = next(filter(is_model_tool, filter(None, members)), None)
        if tool is None:
            # Only the audit log distinguishes a forbidden tool from a missing one.
            full_name = next(
                filter(None, (e.names.get(exposed_name) for e in self._expansions)), ""
            )
            error = ServiceError(
                "forbidden" if full_name else "not_found", "There is no such tool."
            )
            self._tools.record_rejection(self._caller, full_name, error)
            raise PermissionError("there is no such tool; search for its name")
        # Only an agent, or a tool that calls one, receives all variables.
        if tool.variable_names is None:
            self._agent_call_count += 1
            if self._agent_call_count > _MAX_AGENT_CALLS:
                raise PermissionError(f"code may call at most {_MAX_AGENT_CALLS} agents in one run")
        return tool.name
