"""`/aliases`."""

from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.crud.collection import View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.compositions import CompositionCollection
from sidelane_runtime.argument_validation import validate_arguments
from sidelane_runtime.records import Record
from sidelane_tools.tool import Tool
from sidelane_validation.composite.alias import Alias
from sidelane_validation.composite.composition import iter_placeholder_names
from sidelane_validation.parameters import Parameters
from sidelane_validation.template_lint import mentions_graphql
from sidelane_validation.templates import render_json

# Other schema keywords may constrain arguments that the model has not supplied yet.
_PER_ARGUMENT_KEYWORDS = ("$schema", "properties", "$defs", "definitions")


class AliasCollection(CompositionCollection[Alias]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Alias, previous: Record[Alias] | None
    ) -> None:
        await super().validate_spec(context, org, spec, previous)
        if target := context.catalog.get_snapshot(org).get_tool(spec.tool):
            await _check_constants(org, spec, target)

    def find_template_errors(
        self, context: CollectionContext, record: Record[Alias]
    ) -> list[ErrorDetail]:
        target = context.catalog.get_snapshot(record.org).get_tool(record.spec.tool)
        if target is None:
            return []
        return record.spec.find_template_errors(target.parameters.names, _accepts_graphql(target))

    def find_warnings(self, context: CollectionContext, record: Record[Alias]) -> list[str]:
        tool = context.catalog.get_snapshot(record.org).get_tool(f"alias__{record.name}")
        # The target can require a variable that the alias declares optional.
        required = (
            {
                requirement.name
                for requirement in tool.variable_requirements
                if requirement.is_required_in_request
            }
            if tool
            else set()
        )
        return super().find_warnings(context, record) + record.spec.find_warnings(required)

    async def get_computed_fields(self, context: CollectionContext, record: Record[Alias]) -> View:
        return {"warnings": self.find_warnings(context, record)}


def _accepts_graphql(target: Tool) -> bool:
    """Return True if the `query` argument of `target` can be a GraphQL query."""
    is_in_body = "body" in target.argument_locations.get("query", ())
    return is_in_body or mentions_graphql(f"{target.name} {target.description}")


async def _check_constants(org: str, alias: Alias, target: Tool) -> None:
    """Validate the constant arguments of `alias` now, since a call's error cannot name them."""
    templates, schema = alias.argument_templates, target.parameters.schema
    constants = {
        name: template
        for name, template in templates.items()
        if not any(iter_placeholder_names(template, "variable"))
    }
    parameters = Parameters({key: schema[key] for key in _PER_ARGUMENT_KEYWORDS if key in schema})
    try:
        await validate_arguments(
            org,
            parameters,
            target.name,
            render_json(constants, alias.build_template_values(Variables(), {})),
        )
    except ServiceError as error:
        # Any other error is about a $ref into the omitted part of the schema.
        if error.code == "invalid_arguments":
            raise combine_errors("invalid_request", error.field_errors) from None


COLLECTIONS = [AliasCollection(Alias)]
