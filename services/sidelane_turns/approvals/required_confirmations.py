"""The effect of `require_approval` on a request's `mcp` tools."""

from collections.abc import Iterable

from sidelane_tools.catalog import Catalog
from sidelane_tools.toolsets import find_toolset
from sidelane_validation.agent import ApprovalFilter, Reference, ToolsetFilter


async def list_confirmed_tools(
    catalog: Catalog, org: str, references: Iterable[Reference]
) -> set[str]:
    """Return the full names of the tools whose every call the caller asked to confirm."""
    names: set[str] = set()
    for reference in references:
        if not isinstance(reference, ToolsetFilter):
            continue
        if (rule := reference.require_approval) is None or rule == "never":
            continue
        expansion = await find_toolset(catalog, org, reference.name)
        for exposed_name, name in expansion.names.items():
            tool = expansion.snapshot.get_tool(name)
            if rule == "always" or not _is_exempt(
                rule, exposed_name, bool(tool and tool.read_only)
            ):
                names.add(name)
    return names


def _is_exempt(rule: ApprovalFilter, name: str, is_read_only: bool) -> bool:
    is_never = rule.never is not None and rule.never.matches_tool(name, is_read_only)
    return is_never and not (rule.always and rule.always.matches_tool(name, is_read_only))
