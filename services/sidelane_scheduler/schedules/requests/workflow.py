"""`{workflow, input, variables}`."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_runs import RunRecord
from sidelane_scheduler.schedules.kinds import RequestKind, ScheduleContext
from sidelane_tools.run_submission import submit_workflow
from sidelane_tools.token_exchange import reject_token_exchange
from sidelane_validation.composite.workflow import Workflow


class _WorkflowRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    workflow: str
    input: dict[str, Any] | None = None


async def _validate_request(context: ScheduleContext) -> None:
    request, runs = parse_model(_WorkflowRequest, context.request), context.runs
    record = await runs.runtime.registry.find_record(
        Workflow, context.requester.org, request.workflow
    )
    if record is None:
        raise make_validation_error("workflow", "There is no such workflow.")
    try:
        prepared = await runs.tools.prepare_call(
            await context.get_caller(),
            f"workflow__{record.name}",
            request.input or {},
            context.variables,
            variables_field="variables",
            arguments_first=True,
        )
    except ServiceError as error:
        if error.code != "invalid_arguments":
            raise
        raise make_validation_error("input", error.summary) from None
    reject_token_exchange(runs.tools.catalog, context.requester.org, prepared.tool)


async def _submit_run(context: ScheduleContext, options: dict[str, Any]) -> RunRecord:
    request = parse_model(_WorkflowRequest, context.request)
    return await submit_workflow(
        context.runs,
        context.owner,
        request.workflow,
        request.input or {},
        context.variables,
        **options,
    )


KIND = RequestKind(
    "workflow", ("workflow",), _validate_request, _submit_run, variables_field="variables"
)
