"""`/workflows` and their runs."""

from typing import Annotated, Any

from fastapi import Header, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.caller import Caller
from sidelane_contracts.run_api import RunList, RunView
from sidelane_contracts.runs import RunFilter
from sidelane_core.errors import ServiceError
from sidelane_gateway.declarations.compositions import CompositionCollection
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import AnyCaller, Authenticated, GatewayDep
from sidelane_gateway.http.routing import JsonBody, create_router, make_json_response
from sidelane_gateway.run_views import build_run_page_response, get_run_client
from sidelane_runtime.records import Record
from sidelane_tools.composite_tools import check_compatibility
from sidelane_tools.run_submission import submit_workflow
from sidelane_tools.token_exchange import reject_token_exchange
from sidelane_validation.composite.workflow import Workflow

COLLECTIONS = [CompositionCollection(Workflow)]

router = create_router(prefix="/workflows/{ref}/runs", tags=["workflows"])


class WorkflowRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    input: dict[str, Any] | None = Field(None, description="The workflow's arguments.")
    variables: Any = Field(None, description="As `tool_variables` elsewhere.")


@router.post(
    "",
    status_code=202,
    operation_id="start_workflow_workflows__ref__runs_post",
    response_model=RunView,
)
async def start_workflow(
    gateway: GatewayDep,
    identity: Authenticated,
    ref: str,
    request: JsonBody[WorkflowRequest],
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Response:
    """The run shows the status of each step in `steps`."""
    caller, tools = identity.caller, gateway.tools
    record = await _get_workflow(gateway, caller, ref)
    name, arguments = f"workflow__{record.name}", request.input or {}
    try:
        tool = await tools.resolve_tool(caller, name)
        variables = await gateway.resolve_variables(identity, request.variables, "variables")
        check_compatibility(tools.catalog.get_snapshot(caller.org), record.spec)
        await tools.prepare_call(
            caller, tool, arguments, variables, arguments_field="input", variables_field="variables"
        )
        reject_token_exchange(tools.catalog, caller.org, tool)
    except ServiceError as error:
        tools.record_rejection(caller, name, error)
        raise
    runs = await get_run_client(gateway)
    run = await submit_workflow(
        runs, caller, record.id, arguments, variables, idempotency_key=idempotency_key
    )
    return make_json_response(run.serialize_view(), 202)


@router.get("", operation_id="list_workflow_runs_workflows__ref__runs_get", response_model=RunList)
async def list_workflow_runs(
    gateway: GatewayDep, caller: AnyCaller, ref: str, filters: Annotated[RunFilter, Query()]
) -> Response:
    target = f"workflow__{(await _get_workflow(gateway, caller, ref)).name}"
    return await build_run_page_response(
        gateway, caller, filters.model_copy(update={"target": target})
    )


async def _get_workflow(gateway: Gateway, caller: Caller, ref: str) -> Record[Workflow]:
    if record := await gateway.runtime.registry.find_record(Workflow, caller.org, ref):
        return record
    raise ServiceError("not_found", "There is no such workflow.")
