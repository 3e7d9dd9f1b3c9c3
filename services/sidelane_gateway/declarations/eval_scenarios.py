"""`/eval_suites/{suite}/scenarios`."""

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.crud.routes import create_crud_router
from sidelane_gateway.http.dependencies import AnyCaller
from sidelane_runtime.records import Record
from sidelane_tools.tool_names import find_unknown_tools
from sidelane_validation.agent import reject_secret_names
from sidelane_validation.evaluation import EvalSuite, Scenario

_MAX_SCENARIOS = 1000


class ScenarioCollection(Collection[Scenario]):
    """One suite's scenarios. Record names start with the suite's id, so they are per suite."""

    def __init__(self, suite: Record[EvalSuite]) -> None:
        super().__init__(Scenario)
        self._prefix = f"{suite.id}/"

    def list_records(self, context: CollectionContext, org: str) -> list[Record[Scenario]]:
        return [
            record
            for record in super().list_records(context, org)
            if record.name.startswith(self._prefix)
        ]

    async def get_record(
        self, context: CollectionContext, caller: Caller, name_or_id: str
    ) -> Record[Scenario]:
        await context.registry.sync()
        for record in self.list_records(context, self.authorize_caller(caller)):
            if record.id == name_or_id or record.name == self._prefix + name_or_id:
                return record
        raise ServiceError("not_found", "This suite has no such scenario.")

    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: Scenario,
        previous: Record[Scenario] | None,
    ) -> None:
        secret_names = context.catalog.get_snapshot(org).secret_names
        for name in sorted(secret_names & spec.tool_variables.keys()):
            message = f"{name} is secret. Put it in tool_variable_secrets, or send it with the run."
            raise make_validation_error(f"tool_variables.{name}", message)
        secret_names = secret_names.union(spec.tool_variable_secrets)
        reject_secret_names(spec.agent_variables, secret_names, "agent_variables")
        # A tool that was deleted since must not block other edits. The run reports it.
        stored_names = set(previous.spec.expect.tools_not_called if previous else ())
        added_names = [name for name in spec.expect.tools_not_called if name not in stored_names]
        if unknown := find_unknown_tools(context.catalog, org, added_names):
            message = f"expect.tools_not_called: there is no tool {unknown[0]}."
            raise make_validation_error(
                "expect",
                f"{message} Use a full name, as GET /tools lists it.",
                path="expect.tools_not_called",
            )
        if not previous and len(self.list_records(context, org)) >= _MAX_SCENARIOS:
            raise ServiceError("too_large", f"A suite may have at most {_MAX_SCENARIOS} scenarios.")

    async def prepare_record(
        self,
        context: CollectionContext,
        org: str,
        fields: View,
        previous: Record[Scenario] | None = None,
    ) -> Record[Scenario]:
        record = await super().prepare_record(context, org, fields, previous)
        return record.copy_with(name=self._prefix + record.name)

    async def update_record(
        self,
        context: CollectionContext,
        caller: Caller,
        name_or_id: str,
        body: View,
        if_match: str | None,
    ) -> View:
        visible_variables = await self.get_computed_fields(
            context, await self.get_record(context, caller, name_or_id)
        )
        return await super().update_record(
            context, caller, name_or_id, visible_variables | body, if_match
        )

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[Scenario]
    ) -> View:
        """Return the variables of `record`, except those that became secret after it was stored."""
        secret_names = context.catalog.get_snapshot(record.org).secret_names
        return {
            field: {
                name: value
                for name, value in getattr(record.spec, field).items()
                if name not in secret_names
            }
            for field in ("tool_variables", "agent_variables")
        }


async def _get_scenario_collection(
    context: CollectionContextDep, caller: AnyCaller, suite: str
) -> ScenarioCollection:
    return ScenarioCollection(await Collection(EvalSuite).get_record(context, caller, suite))


router = create_crud_router("/eval_suites/{suite}/scenarios", Scenario, _get_scenario_collection)
