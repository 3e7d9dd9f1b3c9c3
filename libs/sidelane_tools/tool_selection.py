"""The tools that a list of references exposes to a model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sidelane_core.errors import make_validation_error
from sidelane_runtime.records import Record
from sidelane_tools.catalog import Catalog
from sidelane_tools.dependency_graph import list_reachable_tools
from sidelane_tools.tool import Tool
from sidelane_tools.toolsets import expand_toolset, is_model_tool
from sidelane_validation.agent import CALL_TOOL, SEARCH_TOOLS, TURN_TOOLS, Reference
from sidelane_validation.call_variables import VariableRequirement
from sidelane_validation.toolset import RUN_CODE, Toolset

Policy = Callable[[str], bool]


@dataclass
class ToolSelection:
    # Every tool that the turn can call, by exposed name.
    tools: dict[str, Tool] = field(default_factory=dict)
    # The subset that is listed in the model request. The rest are found through tool search.
    listed_tools: dict[str, Tool] = field(default_factory=dict)
    turn_tools: set[str] = field(default_factory=set)
    # The toolsets whose members `core__run_code` can call.
    code_toolset_ids: list[str] = field(default_factory=list)
    missing_references: list[Reference] = field(default_factory=list)
    # An exposed name that two different tools share.
    conflicting_name: str | None = None

    def add_tool(self, name: str, tool: Tool, toolset: Record[Toolset] | None = None) -> None:
        if not is_model_tool(tool):
            return
        if self.tools.setdefault(name, tool).name != tool.name or name in (*TURN_TOOLS, RUN_CODE):
            self.conflicting_name = name
        if toolset is None or not toolset.spec.hides_members:
            self.listed_tools[name] = tool
            return
        self.turn_tools.add(SEARCH_TOOLS)
        if toolset.spec.router:
            self.turn_tools.add(CALL_TOOL)
        if toolset.spec.code_mode and toolset.id not in self.code_toolset_ids:
            self.turn_tools.add(RUN_CODE)
            self.code_toolset_ids.append(toolset.id)

    def validate_references(self) -> None:
        for reference in self.missing_references:
            raise make_validation_error(
                "tools", f"There is no {reference.type} named {reference.name}."
            )
        if self.conflicting_name:
            raise make_validation_error(
                "tools", f"Two different tools are offered as {self.conflicting_name}."
            )


def select_tools(
    catalog: Catalog, org: str, references: Sequence[Reference], policy: Policy
) -> ToolSelection:
    """Resolve `references`. Tools that `policy` denies are omitted without an error."""
    selection, snapshot = ToolSelection(), catalog.get_snapshot(org)
    for reference in references:
        name = reference.name
        if reference.type == "toolset":
            toolset = catalog.registry.get_record(Toolset, org, name)
            if toolset is None:
                selection.missing_references.append(reference)
                continue
            for exposed_name, member in expand_toolset(catalog, toolset).names.items():
                tool = snapshot.get_tool(member) if policy(member) else None
                if tool and reference.includes_tool(exposed_name, tool.read_only):
                    selection.add_tool(exposed_name, tool, toolset)
        elif not policy(name):
            continue
        elif name in TURN_TOOLS:
            selection.turn_tools.add(name)
        elif tool := snapshot.get_tool(name):
            selection.add_tool(name, tool)
        else:
            selection.missing_references.append(reference)
    return selection


async def select_and_validate_tools(
    catalog: Catalog, org: str, references: Sequence[Reference], policy: Policy
) -> ToolSelection:
    selection = select_tools(catalog, org, references, policy)
    if selection.missing_references:
        await catalog.registry.sync()
        selection = select_tools(catalog, org, references, policy)
    selection.validate_references()
    return selection


def list_transitive_tools(
    catalog: Catalog, org: str, selection: ToolSelection, policy: Policy
) -> list[Tool]:
    """Return the tools of `selection`, with each agent replaced by the agent's tools."""
    tools = list_reachable_tools(
        catalog.get_snapshot(org),
        selection.tools.values(),
        lambda tool, _: tool.kind == "agent",
        policy,
    )
    return [tool for tool in tools if tool.kind != "agent"]


def iter_variable_requirements(
    catalog: Catalog, org: str, tools: Collection[Tool], policy: Policy
) -> Iterator[VariableRequirement]:
    """Yield the variable requirements of `tools` and of their transitive dependencies.

    A script or a workflow may skip a call, so the requirements of its dependencies are optional.
    """
    snapshot = catalog.get_snapshot(org)
    mandatory_tools = set(
        list_reachable_tools(
            snapshot, tools, lambda tool, _: tool.kind in ("agent", "alias"), policy
        )
    )
    # An alias of a tool that is not composite already includes the requirements of its target.
    for tool in list_reachable_tools(snapshot, tools, lambda tool, _: tool.is_composite, policy):
        for requirement in tool.variable_requirements:
            yield requirement if tool in mandatory_tools else replace(requirement, required=False)
