"""The current members of a toolset. The registry must watch `Toolset`."""

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_protocols.mcp.apps import is_app_only
from sidelane_protocols.mcp.client_features import is_tool_usable
from sidelane_runtime.records import Record
from sidelane_tools.catalog import Catalog, CatalogSnapshot
from sidelane_tools.tool import Tool
from sidelane_validation.toolset import Toolset


class ToolsetExpansion:
    """One version of a toolset, resolved against one catalog snapshot.

    Names are assigned before any key's policy applies, so they are the same for every caller.
    """

    def __init__(self, record: Record[Toolset], snapshot: CatalogSnapshot) -> None:
        self.record = record
        self.snapshot = snapshot
        self.names, self.warnings = record.spec.resolve_tools(
            snapshot.get_tool, lambda: snapshot.names
        )

    def get_member(self, caller: Caller, exposed_name: str) -> Tool | None:
        name = self.names.get(exposed_name)
        return self.snapshot.get_tool(name) if name and caller.can_call_tool(name) else None

    def get_permitted_tools(self, caller: Caller) -> dict[str, Tool]:
        """Return the members that `caller` may call, by exposed name. Invoke by `Tool.name`."""
        return {name: tool for name in self.names if (tool := self.get_member(caller, name))}


def is_model_tool(tool: Tool) -> bool:
    """Return False if only an app, or a client with a certain capability, may call `tool`."""
    return not is_app_only(tool.listing) and is_tool_usable(tool.listing)


async def find_toolset(catalog: Catalog, org: str, name_or_id: str) -> ToolsetExpansion:
    record = await catalog.registry.find_record(Toolset, org, name_or_id)
    if record is None:
        raise ServiceError("not_found", "There is no such toolset.")
    return expand_toolset(catalog, record)


def expand_toolset(catalog: Catalog, record: Record[Toolset]) -> ToolsetExpansion:
    return get_expansion(catalog.get_snapshot(record.org), record)


def get_expansion(snapshot: CatalogSnapshot, record: Record[Toolset]) -> ToolsetExpansion:
    """Return the expansion of `record`, cached until the toolset or any tool changes."""
    expansions = snapshot.get_or_compute(ToolsetExpansion, dict[str, ToolsetExpansion])
    expansion = expansions.get(record.id)
    if expansion is None or expansion.record is not record:
        expansion = expansions[record.id] = ToolsetExpansion(record, snapshot)
    return expansion
