"""Metrics derived from events, recorded when the events are flushed."""

from sidelane_contracts.events import DomainEvent, ModelCalled, ToolCalled, ToolRefused
from sidelane_runtime.metrics.families import Counter, Histogram

_TOOL_CALL_SECONDS = Histogram(
    "sidelane_tool_call_seconds", "Tool calls that ran.", "kind", "entrance", "outcome"
)
_TOOL_ERRORS = Counter("sidelane_tool_errors_total", "Tool calls that failed.", "kind", "error")
_TOOL_REJECTIONS = Counter(
    "sidelane_tool_refusals_total", "Tool calls that were rejected.", "error"
)
_MODEL_REQUEST_SECONDS = Histogram(
    "sidelane_model_request_seconds", "Requests to models.", "outcome"
)
_MODEL_TOKENS = Counter("sidelane_model_tokens_total", "Tokens that models counted.", "direction")
_OTHER_EVENTS = Counter("sidelane_events_total", "Events of every other type.", "type", "outcome")


def record_event_metrics(event: DomainEvent) -> None:
    # Not `isinstance`, which is slow on pydantic's classes.
    if type(event) is ToolCalled:
        # Users choose the rest of a tool's name.
        prefix, separator, _ = event.tool.partition("__")
        kind = prefix if separator else "builtin"
        _TOOL_CALL_SECONDS.observe((kind, event.entrance, event.outcome), event.duration_ms / 1000)
        if error := event.error:
            _TOOL_ERRORS.add((kind, f"{error[:6]}xx" if error.startswith("http_") else error))
    elif type(event) is ToolRefused:
        _TOOL_REJECTIONS.add((event.error,))
    elif type(event) is ModelCalled:
        _MODEL_REQUEST_SECONDS.observe((event.outcome,), event.duration_ms / 1000)
        _MODEL_TOKENS.add(("input",), event.input_tokens)
        _MODEL_TOKENS.add(("output",), event.output_tokens)
    else:
        _OTHER_EVENTS.add((event.event_type, getattr(event, "outcome", "")))
