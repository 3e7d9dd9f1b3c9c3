"""The names under which a turn can call a tool. The registry must watch `Toolset`."""

from collections.abc import Iterable

from sidelane_tools.catalog import Catalog
from sidelane_tools.toolsets import expand_toolset
from sidelane_validation.agent import TURN_TOOLS
from sidelane_validation.toolset import Toolset


def find_unknown_tools(catalog: Catalog, org: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that are neither a tool's full name nor exposed by a toolset."""
    snapshot = catalog.get_snapshot(org)
    unknown = [name for name in names if name not in TURN_TOOLS and snapshot.get_tool(name) is None]
    for toolset in catalog.registry.list_records(Toolset, org) if unknown else ():
        exposed_names = expand_toolset(catalog, toolset).names
        unknown = [name for name in unknown if name not in exposed_names]
    return unknown
