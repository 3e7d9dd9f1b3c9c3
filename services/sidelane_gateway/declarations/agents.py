"""`/agents`."""

from sidelane_contracts.schedules import SCHEDULES
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.crud.dependants import find_schedules_by_request
from sidelane_runtime.model_lookup import find_model, get_model
from sidelane_runtime.records import Record
from sidelane_tools.tool_selection import (
    iter_variable_requirements,
    select_and_validate_tools,
    select_tools,
)
from sidelane_validation.agent import Agent, reject_secret_names
from sidelane_validation.call_variables import build_variables_schema


class AgentCollection(Collection[Agent]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Agent, previous: Record[Agent] | None
    ) -> None:
        """Check only changed fields, so that a deleted model or tool does not block other edits."""
        catalog = context.catalog
        if previous is None or previous.spec.model != spec.model:
            await find_model(catalog.registry, org, spec.model)
        if previous is None or previous.spec.tools != spec.tools:
            await select_and_validate_tools(catalog, org, spec.tools, _allow_any_tool)
        reject_secret_names(spec.variables, catalog.get_snapshot(org).secret_names, "variables")

    async def find_dependants(self, context: CollectionContext, record: Record[Agent]) -> list[str]:
        """Include the schedules that name `record` as their `model`."""
        names = [
            name
            for name in (record.name, record.id)
            if not get_model(context.registry, record.org, name)
        ]
        schedules = await find_schedules_by_request(
            context, record, lambda request: request.get("model") in names
        )
        return await super().find_dependants(context, record) + [
            f"{SCHEDULES}/{schedule['name']}" for schedule in schedules
        ]

    async def get_computed_fields(self, context: CollectionContext, record: Record[Agent]) -> View:
        catalog = context.catalog
        selection = select_tools(catalog, record.org, record.spec.tools, _allow_any_tool)
        requirements = iter_variable_requirements(
            catalog, record.org, selection.tools.values(), _allow_any_tool
        )
        schema = build_variables_schema(requirements)
        return {"required_tool_variables": sorted(schema["required"]), "call_variables": schema}


def _allow_any_tool(name: str) -> bool:
    return True


COLLECTIONS = [AgentCollection(Agent)]
