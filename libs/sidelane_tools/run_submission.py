"""Submits a workflow or a background tool call as a durable run."""

from collections.abc import Mapping
from typing import Any, Protocol

from sidelane_contracts.caller import Caller
from sidelane_contracts.composite_tools import CALL_WORKFLOW, WORKFLOW_RUN, WorkflowInput
from sidelane_contracts.runs import TOOL_CALL, BackgroundCall, RunKind
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_tools.pipeline import ToolPipeline
from sidelane_tools.tool import Tool
from sidelane_validation.composite.workflow import Workflow


class HasOrganization(Protocol):
    @property
    def org(self) -> str: ...


class RunSubmitter[OwnerT, RunT](Protocol):
    """The part of `sidelane_runs.RunClient` used here. That library is in a higher layer."""

    tools: ToolPipeline

    async def submit_run(
        self,
        owner: OwnerT,
        kind: RunKind[Any],
        request: Any,
        variables: Variables,
        *,
        target: str | None = None,
        public_fields: Mapping[str, object] | None = None,
        original_request: object = None,
    ) -> RunT: ...


async def submit_workflow[OwnerT: HasOrganization, RunT](
    runs: RunSubmitter[OwnerT, RunT],
    owner: OwnerT,
    name_or_id: str,
    arguments: dict[str, Any],
    variables: Variables,
    *,
    kind: RunKind[WorkflowInput] = WORKFLOW_RUN,
    version: int | None = None,
    is_approved: bool = False,
    **options: Any,
) -> RunT:
    """Submit a run that stores the `variables` that the workflow and its tools accept.

    The run validates them when it starts. `options` are passed to `RunClient.submit_run`.
    Raise `stale` if `version`, which a call was admitted with, is not the current one.
    """
    registry = runs.tools.catalog.registry
    record = await (
        registry.find_record(Workflow, owner.org, name_or_id)
        if version is None
        else registry.get_at_version(Workflow, owner.org, name_or_id, version)
    )
    tool = record and runs.tools.catalog.get_snapshot(owner.org).get_tool(
        f"workflow__{record.name}"
    )
    if not record or not tool:
        raise ServiceError("not_found", "There is no such workflow.")
    if isinstance(owner, Caller) and not owner.partition:
        owner = owner.model_copy(
            update={"partition": variables.compute_fingerprint(owner.principal)}
        )
    request = WorkflowInput(
        declaration=record.text, input=arguments, version=record.version, is_approved=is_approved
    )
    public_fields = {f"steps.{step.id}": b'{"status":"pending"}' for step in record.spec.steps}
    # Below a model's code, each step's result is masked with all of the request's variables.
    is_model_code = isinstance(owner, Caller) and owner.in_model_code
    run_variables = variables if is_model_code else tool.narrow_variables(variables)
    return await runs.submit_run(
        owner,
        kind,
        request,
        run_variables,
        target=tool.name,
        public_fields=public_fields,
        original_request=[record.id, arguments],
        **options,
    )


async def submit_task[RunT](
    runs: RunSubmitter[Caller, RunT],
    caller: Caller,
    tool: Tool,
    arguments: dict[str, Any],
    variables: Variables,
    **options: Any,
) -> RunT:
    """Submit a model's background call of `tool`. A workflow stores only variables it declares."""
    if tool.executor is CALL_WORKFLOW:
        snapshot = runs.tools.catalog.get_snapshot(caller.org)
        variables = variables.select_names(
            {requirement.name for requirement in tool.variable_requirements}
            | snapshot.policy_variable_names
        )
        if tool.forward is None:
            return await submit_workflow(runs, caller, tool.ref.id, arguments, variables, **options)
    call = BackgroundCall(tool=tool.name, arguments=arguments)
    run_variables = tool.narrow_variables(variables)
    return await runs.submit_run(
        caller, TOOL_CALL, call, run_variables, target=tool.name, **options
    )
