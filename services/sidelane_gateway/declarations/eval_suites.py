"""`/eval_suites` and their runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Header, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.evaluations import EVALUATION, EvaluationInput
from sidelane_contracts.run_api import RunList, RunView
from sidelane_contracts.runs import RunFilter
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.declarations.eval_scenarios import ScenarioCollection
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import AnyCaller, Authenticated, GatewayDep
from sidelane_gateway.http.routing import BodyOptions, create_router, make_json_response
from sidelane_gateway.run_views import build_run_page_response, get_run_client
from sidelane_runtime.model_lookup import find_model
from sidelane_runtime.records import Record
from sidelane_validation.agent import Agent
from sidelane_validation.evaluation import EvalSuite, Scenario, merge_secrets

# A run stores the secrets of all its scenarios in one MongoDB document.
_MAX_SUITE_SECRET_BYTES = 4 * 1024 * 1024


class EvaluationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: str | None = Field(None, description="Overrides the suite's agent.")
    model: str | None = Field(None, description="Overrides the agent's model.")
    tool_variables: Any = Field(None, description="For every scenario.")
    tool_variable_secrets: dict[str, str] = Field(
        {}, repr=False, description="For every scenario, and masked whatever the tools declare."
    )


class SuiteCollection(Collection[EvalSuite]):
    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: EvalSuite,
        previous: Record[EvalSuite] | None,
    ) -> None:
        if spec.agent is not None:
            await _resolve_agent_name(context, org, spec.agent)

    async def remove_record(self, context: CollectionContext, record: Record[EvalSuite]) -> None:
        scenarios = ScenarioCollection(record).list_records(context, record.org)
        await context.registry.write_records(delete=[record, *scenarios])


SUITES = SuiteCollection(EvalSuite)
COLLECTIONS = [SUITES]

router = create_router(prefix="/eval_suites/{ref}/runs", tags=["eval_suites"])


@asynccontextmanager
async def watch_scenarios(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.runtime.registry.watch_collections(Scenario)
    yield


@router.post(
    "",
    status_code=202,
    operation_id="start_evaluation_eval_suites__ref__runs_post",
    response_model=RunView,
)
async def start_evaluation(
    gateway: GatewayDep,
    context: CollectionContextDep,
    identity: Authenticated,
    ref: str,
    # Parsed below, so that 403 and 404 precede validation errors.
    body: Annotated[dict[str, Any], BodyOptions(schema=EvaluationRequest)],
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Response:
    """The run's result has a pass or a fail, and the reason, for each scenario."""
    caller = identity.caller
    caller.require_scope("call")
    suite, request = (
        await SUITES.get_record(context, caller, ref),
        parse_model(EvaluationRequest, body),
    )
    plain = Variables.from_request(request.tool_variables, gateway.runtime.settings)
    merged = merge_secrets(plain.reveal(), request.tool_variable_secrets)
    variables = (await gateway.resolve_variables(identity, merged)).mark_secret(
        request.tool_variable_secrets
    )
    agent = await _resolve_agent_name(context, caller.org, request.agent or suite.spec.agent)
    if request.model:
        await find_model(gateway.runtime.registry, caller.org, request.model)
    collection = ScenarioCollection(suite)
    records = collection.list_records(context, caller.org)
    scenarios = {
        record.id: record.spec.model_copy(
            update=await collection.get_computed_fields(context, record)
            | {"tool_variable_secrets": {}}
        )
        for record in records
    }
    if not scenarios:
        raise make_validation_error("scenarios", "This suite has no scenarios.")
    run = await (await get_run_client(gateway)).submit_run(
        caller,
        EVALUATION,
        EvaluationInput(agent=agent, model=request.model, scenarios=scenarios),
        variables,
        secrets=await _decrypt_secrets(context, records),
        target=suite.id,
        public_fields={"suite_name": suite.name},
        idempotency_key=idempotency_key,
        original_request=[suite.id, request.agent, request.model],
    )
    return make_json_response(run.serialize_view(), 202)


@router.get("", operation_id="list_evaluations_eval_suites__ref__runs_get", response_model=RunList)
async def list_evaluations(
    gateway: GatewayDep,
    context: CollectionContextDep,
    caller: AnyCaller,
    ref: str,
    filters: Annotated[RunFilter, Query()],
) -> Response:
    suite = await SUITES.get_record(context, caller, ref)
    return await build_run_page_response(
        gateway, caller, filters.model_copy(update={"target": suite.id})
    )


async def _decrypt_secrets(
    context: CollectionContext, scenarios: list[Record[Scenario]]
) -> dict[str, Secret]:
    """Return the `tool_variable_secrets` of all `scenarios`, by `SCENARIO_ID/NAME`."""
    byte_count = sum(len(text) for record in scenarios for text in record.sealed.values())
    if byte_count > _MAX_SUITE_SECRET_BYTES:
        message = f"A suite's encrypted secrets may total {_MAX_SUITE_SECRET_BYTES} bytes."
        raise ServiceError("too_large", message)
    return {
        f"{record.id}/{path.partition('.')[2]}": secret
        for record in scenarios
        for path, secret in (await context.vault.get_record_secrets(record)).items()
    }


async def _resolve_agent_name(context: CollectionContext, org: str, name_or_id: str | None) -> str:
    if name_or_id is None:
        raise make_validation_error("agent", "Name an agent, here or on the suite.")
    if record := await context.registry.find_record(Agent, org, name_or_id):
        return record.name
    raise make_validation_error("agent", "There is no such agent.")
