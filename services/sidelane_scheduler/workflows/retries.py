"""Whether a failed step can be retried without repeating a side effect."""

from sidelane_tools.catalog import Catalog
from sidelane_tools.dependency_graph import list_reachable_tools
from sidelane_tools.result_reduction import FILTER_FAILED
from sidelane_tools.tool import ToolKindName

# These have no side effects other than those of their dependencies.
_MULTI_CALL_KINDS: tuple[ToolKindName, ...] = ("script", "workflow", "agent")
# After these errors, the tool may have executed.
_INDETERMINATE_ERRORS = (
    "timeout",
    "outcome_unknown",
    "connection_lost",
    "broken_reply",
    "too_large",
    "redirect_refused",
    "upstream_failed",
    FILTER_FAILED,
)


def can_retry(catalog: Catalog, org: str, name: str, error_code: str) -> bool:
    tool = catalog.get_snapshot(org).get_tool(name)
    if tool is None:
        return False
    tools = list_reachable_tools(catalog.get_snapshot(org), [tool], lambda *_: True)
    if any(dependency.kind in _MULTI_CALL_KINDS for dependency in tools):
        # A composite tool's error does not identify which of its calls took effect.
        return all(
            dependency.idempotent
            for dependency in tools
            if dependency.kind not in (*_MULTI_CALL_KINDS, "alias")
        )
    return tool.idempotent or error_code not in _INDETERMINATE_ERRORS
