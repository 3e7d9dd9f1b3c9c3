"""Which tools a caller may see in a listing."""

from collections.abc import Callable, Collection

from sidelane_contracts.caller import Caller
from sidelane_runtime.bus import Bus
from sidelane_tools.kinds import TOOL_KINDS


async def build_visibility_filter(
    bus: Bus, caller: Caller, names: Collection[str]
) -> Callable[[str], bool]:
    """Return `caller`'s policy, narrowed by `fetch_visible_names` for the kinds in `names`."""
    visible_names_by_kind: dict[str, Collection[str]] = {}
    for kind in TOOL_KINDS:
        prefix = f"{kind.prefix}__"
        if kind.fetch_visible_names and any(
            name.startswith(prefix) and caller.can_call_tool(name) for name in names
        ):
            visible_names_by_kind[kind.prefix] = await kind.fetch_visible_names(bus, caller)
    if not visible_names_by_kind:
        return caller.can_call_tool

    def is_visible(name: str) -> bool:
        visible_names = visible_names_by_kind.get(name.partition("__")[0])
        return caller.can_call_tool(name) and (visible_names is None or name in visible_names)

    return is_visible
