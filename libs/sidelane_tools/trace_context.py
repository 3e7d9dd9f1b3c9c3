"""The W3C trace context that a call sends to its upstream."""

from collections.abc import Sequence

from sidelane_runtime.telemetry.tracing import get_current_traceparent
from sidelane_validation.upstream import UpstreamDeclaration


def get_upstream_traceparent(
    declaration: UpstreamDeclaration, headers: Sequence[tuple[str, str]]
) -> str | None:
    """Return the current `traceparent`, unless `declaration` disables it or `headers` has one."""
    if not declaration.propagate_trace_context:
        return None
    for name, _ in headers:
        if name.lower() == "traceparent":
            return None
    return get_current_traceparent()
