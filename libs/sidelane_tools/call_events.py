"""The event, span attributes and log record of a tool call. They contain names, never values."""

import logging
from time import perf_counter

from sidelane_contracts.base import create_model
from sidelane_contracts.events import ToolCalled, get_outcome
from sidelane_runtime.telemetry.tracing import Span
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.tool import Tool, list_ignored_variables

log = logging.getLogger(__name__)


def list_delegate_names(snapshot: CatalogSnapshot, tool: Tool | None) -> tuple[str, ...]:
    """Return the tools behind the alias `tool`, for a call that has no `PreparedCall`."""
    names: list[str] = []
    while tool and tool.kind == "alias" and (name := tool.dependencies[0].name) not in names:
        names.append(name)
        tool = snapshot.get_tool(name)
    return tuple(names)


def describe_call(
    call: PreparedCall, span: Span, started_at: float, error: str | None, is_direct: bool
) -> ToolCalled:
    """Annotate `span` and build the event. `started_at` is a `perf_counter` reading."""
    caller, tool = call.caller, call.tool
    variables = (
        call.target_variables if call.target is tool else tool.narrow_variables(call.variables)
    )
    variable_names = list(variables.names)
    has_ignored = is_direct and variables is not call.variables
    if span.is_exported:
        span.name, span.error = f"execute_tool {tool.name}", error
        span.attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool.name,
            **caller.get_span_attributes(),
            "sidelane.tool_variables": variable_names,
        }
    log.debug("called %s with %s: %s", tool.name, variable_names, error or "ok")
    ignored_names = list_ignored_variables([tool], call.variables) if has_ignored else []
    fields = {
        "key": caller.key,
        "end_user": caller.end_user,
        "tool": tool.name,
        "delegates": tuple([delegate.name for delegate, _ in call.delegates]),
        "step": caller.step,
        "version": tool.ref.version,
        "entrance": caller.entrance,
        "outcome": get_outcome(error),
        "error": error,
        "duration_ms": round((perf_counter() - started_at) * 1_000_000) / 1000,
        "tool_variables": variable_names,
        "tool_variables_ignored": ignored_names,
        "parent_span_id": span.parent_id,
    }
    return create_model(ToolCalled, fields)
