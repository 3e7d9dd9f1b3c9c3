"""The base collection of composite tools, which call other tools."""

from sidelane_core.errors import make_validation_error
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_runtime.records import Record
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.composite_tools import check_compatibility
from sidelane_tools.dependency_graph import traverse_dependencies
from sidelane_validation.composite.composition import Composition


class CompositionCollection[C: Composition](Collection[C]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: C, previous: Record[C] | None
    ) -> None:
        await context.registry.sync()
        snapshot = context.catalog.get_snapshot(org)
        _check_cycles_and_depth(snapshot, spec, previous, context.settings.max_call_depth)
        for tool in spec.get_tool_dependencies():
            if snapshot.get_tool(tool) is None:
                message = f"There is no tool {tool}. GET /tools lists the names."
                raise make_validation_error(spec.dependencies_field, message)
        check_compatibility(snapshot, spec)


def _check_cycles_and_depth[C: Composition](
    snapshot: CatalogSnapshot, spec: C, previous: Record[C] | None, max_depth: int
) -> None:
    self_names = {f"{spec.tool_prefix}__{version.name}" for version in (spec, previous) if version}
    # An agent may offer the tool that calls it. `max_call_depth` limits that at run time.
    for node in traverse_dependencies(
        snapshot,
        spec.get_tool_dependencies(),
        lambda tool, _: tool.kind != "agent",
        max_depth=max_depth + 1,
    ):
        if len(node.path) > max_depth:
            message = f"Tools may be nested at most {max_depth} levels deep."
            raise make_validation_error(spec.dependencies_field, message)
        if node.name in self_names:
            message = f"This makes a cycle, through {', '.join(node.path)}."
            raise make_validation_error(spec.dependencies_field, message)
