"""The rules of aliases, scripts and workflows that depend on the organisation's other tools."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NoReturn

from sidelane_contracts.base import Subject
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_runtime.records import Record
from sidelane_tools.catalog import CatalogSnapshot
from sidelane_tools.dependency_graph import traverse_dependencies
from sidelane_tools.refs import build_tool_ref
from sidelane_tools.tool import Dependency, Tool, ToolKindName
from sidelane_validation.composite.alias import Alias
from sidelane_validation.composite.composition import (
    Composition,
    ToolDependency,
    iter_placeholder_names,
)
from sidelane_validation.composite.script import Script
from sidelane_validation.composite.workflow import Workflow
from sidelane_validation.parameters import Parameters

# These pass their arguments to a model.
_MODEL_KINDS: tuple[ToolKindName, ...] = ("agent", "builtin")


def check_compatibility(snapshot: CatalogSnapshot, spec: Composition) -> None:
    """Validate `spec` against `snapshot`, at registration and after any other tool changes."""
    for name in sorted(snapshot.secret_names & spec.call_variables.properties.keys()):
        message = f"{name} is a secret in this organisation, so it cannot be declared here."
        raise make_validation_error(
            "call_variables", f"{message} Its dependencies receive it unchanged."
        )
    for dependency in spec.compiled.dependencies:
        if any(iter_placeholder_names(dependency.arguments, "variable")) and _can_pass_arguments(
            snapshot, dependency.tool, _MODEL_KINDS
        ):
            message = f"{dependency.tool} sends its arguments to a model, so {{@name}} is invalid."
            raise make_validation_error("call_variables", message)
        _check_argument_names(
            snapshot,
            dependency,
            "arguments" if isinstance(spec, Alias) else spec.dependencies_field,
        )


def disable_if_incompatible(snapshot: CatalogSnapshot, spec: Composition, tool: Tool) -> Tool:
    """Return `tool`. If `spec` is no longer compatible, it stays listed but rejects calls."""
    try:
        check_compatibility(snapshot, spec)
    except ServiceError as error:
        # A model may read this message, and the cause may name an argument that an alias hides.
        message = f"{tool.name} cannot run until its {error.field} is corrected."

        async def reject_call(*_: object) -> NoReturn:
            raise ServiceError("conflict", f"{message} Save it again to see why.")

        return replace(tool, forward=reject_call)
    return tool


def build_composite_tool(
    snapshot: CatalogSnapshot,
    record: Record[Script] | Record[Workflow],
    subject: Subject[ToolCall, ToolResult],
) -> Tool:
    spec: Script | Workflow = record.spec
    tool = Tool(
        name=f"{spec.tool_prefix}__{record.name}",
        kind="workflow" if isinstance(spec, Workflow) else "script",
        dependencies=tuple(
            # A script declares no arguments for its tools, so it may forward any argument.
            Dependency(
                dependency.tool,
                receives_arguments=not isinstance(spec, Workflow)
                or _receives_input(spec, dependency),
            )
            for dependency in spec.compiled.dependencies
        ),
        description=spec.description,
        parameters=Parameters(spec.parameters),
        executor=subject,
        ref=build_tool_ref(record),
        timeout=spec.timeout_seconds,
        variable_requirements=spec.compiled.compiler.build_requirements(),
        forwarded_variables=_collect_variable_names(snapshot, record.tools_used),
        is_composite=True,
        read_only=spec.read_only,
    )
    return disable_if_incompatible(snapshot, spec, tool)


def _collect_variable_names(
    snapshot: CatalogSnapshot, tool_names: Iterable[str]
) -> frozenset[str] | None:
    """Return the union of the transitive `variable_names` of `tool_names`. None means all."""
    variable_names: frozenset[str] = frozenset()
    for tool in filter(None, map(snapshot.get_tool, tool_names)):
        if tool.variable_names is None:
            return None
        variable_names |= tool.variable_names
    return variable_names


def exposes_arguments(snapshot: CatalogSnapshot, tool_name: str) -> bool:
    """Return True if arguments of `tool_name` can reach a model, or a workflow run's storage."""
    return _can_pass_arguments(snapshot, tool_name, (*_MODEL_KINDS, "workflow"))


def _can_pass_arguments(
    snapshot: CatalogSnapshot, tool_name: str, target_kinds: Collection[ToolKindName]
) -> bool:
    """Return True if the arguments of `tool_name` can reach a tool of one of `target_kinds`."""
    nodes = traverse_dependencies(snapshot, [tool_name], lambda _, edge: edge.receives_arguments)
    # Concurrent writes can store a cycle. The dependencies behind it are unknown, so fail closed.
    return any(
        node.tool.kind in target_kinds if node.tool else snapshot.is_building(node.name)
        for node in nodes
    )


def _receives_input(workflow: Workflow, dependency: ToolDependency) -> bool:
    return not set(iter_placeholder_names(dependency.arguments, "argument")).isdisjoint(
        Parameters(workflow.parameters).names
    )


def _check_argument_names(
    snapshot: CatalogSnapshot, dependency: ToolDependency, field: str
) -> None:
    """Reject undeclared arguments: a connector drops them, which could remove a filter."""
    target = snapshot.get_tool(dependency.tool) if dependency.arguments else None
    if target and (target.parameters.names or target.kind not in ("script", "mcp")):
        for name in sorted(dependency.arguments.keys() - set(target.parameters.names)):
            raise make_validation_error(field, f"{dependency.tool} has no argument {name}.")
