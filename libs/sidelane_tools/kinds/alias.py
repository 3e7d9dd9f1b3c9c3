"""Aliases as tools. The pipeline calls an alias's target directly, so no service runs them."""

from dataclasses import replace
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.argument_validation import validate_arguments
from sidelane_runtime.records import Record
from sidelane_tools.catalog import CatalogSnapshot, ToolKind
from sidelane_tools.composite_tools import disable_if_incompatible
from sidelane_tools.refs import build_tool_ref
from sidelane_tools.tool import Dependency, Tool
from sidelane_validation.call_variables import VariableRequirement
from sidelane_validation.composite.alias import Alias
from sidelane_validation.composite.composition import iter_placeholder_names
from sidelane_validation.composite.schema_projection import remove_arguments
from sidelane_validation.parameters import Parameters, check_argument_locations
from sidelane_validation.templates import Placeholder, render_json


class _AliasForwarder:
    def __init__(self, org: str, name: str, alias: Alias, target: Tool) -> None:
        self._org = org
        self._name = name
        self._alias = alias
        self._target = target
        self._fixed_arguments = alias.argument_templates
        # Some servers match JSON keys case-insensitively.
        self._hidden_names = {name.casefold() for name in self._fixed_arguments}
        self._exposed_names = set(target.parameters.names) - self._fixed_arguments.keys()

    async def __call__(
        self, provided_arguments: dict[str, Any], variables: Variables
    ) -> tuple[Tool, dict[str, Any]]:
        target = self._target
        arguments = {
            name: value
            for name, value in provided_arguments.items()
            if name in self._exposed_names or name.casefold() not in self._hidden_names
        }
        arguments |= render_json(
            self._fixed_arguments, self._alias.build_template_values(variables, {})
        )
        try:
            await validate_arguments(self._org, target.parameters, self._name, arguments)
            required = target.parameters.required
            check_argument_locations(self._name, target.argument_locations, required, arguments)
        except ServiceError as error:
            raise self._redact_error(error) from None
        return target, arguments

    def _redact_error(self, error: ServiceError) -> ServiceError:
        """Replace `error`, whose message may name fixed arguments. `field` is for the client."""
        for problem in error.field_errors:
            argument = f"{problem.field}.".split(".")[1]
            for name in iter_placeholder_names(self._fixed_arguments.get(argument), "variable"):
                message = f"For {self._name}, a value from the application is missing or invalid."
                return ServiceError("invalid_variable", message, f"tool_variables.{name}")
        message = f"For {self._name}, the arguments are incompatible with its fixed arguments."
        return ServiceError("invalid_arguments", message, "arguments")


def _build_variable_requirements(alias: Alias, target: Tool) -> tuple[VariableRequirement, ...]:
    """Build `alias`'s requirements. A variable that is an entire argument gets its locations."""
    locations = {
        name: set(direct_locations)
        for name, direct_locations in alias.compiled.compiler.locations["variable"].items()
    }
    for argument, template in alias.argument_templates.items():
        for name in locations:
            if template == (Placeholder("variable", name),):
                locations[name].update(target.argument_locations.get(argument, ()))
    return alias.call_variables.build_requirements(locations)


def _build_alias_tool(snapshot: CatalogSnapshot, record: Record[Alias]) -> Tool | None:
    alias, name = record.spec, f"alias__{record.name}"
    target = snapshot.get_tool(alias.tool)
    if target is None:
        return None
    forward = _AliasForwarder(snapshot.org, name, alias, target)
    # A filtered or truncated result no longer matches the target's `outputSchema`.
    is_reduced = alias.result_filter or alias.max_result_chars
    omitted_fields = ("title", "outputSchema") if is_reduced else ("title",)
    tool = replace(
        target,
        name=name,
        kind="alias",
        dependencies=(Dependency(alias.tool),),
        description=alias.description or target.description,
        parameters=Parameters(remove_arguments(target.parameters.schema, alias.arguments)),
        ref=build_tool_ref(record),
        variable_requirements=_build_variable_requirements(alias, target)
        + target.variable_requirements,
        argument_locations={
            argument: locations
            for argument, locations in target.argument_locations.items()
            if argument not in alias.arguments
        },
        listing={key: value for key, value in target.listing.items() if key not in omitted_fields},
        result_filters=(*target.result_filters, *filter(None, [alias.result_filter])),
        max_result_chars=alias.max_result_chars or target.max_result_chars,
        forward=forward,
    )
    return disable_if_incompatible(snapshot, alias, tool)


KIND = ToolKind.from_collection(Alias, _build_alias_tool)
