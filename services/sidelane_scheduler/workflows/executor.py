"""Execution of a workflow run. Each step starts as soon as the steps in its `needs` have ended."""

import asyncio
from dataclasses import replace
from functools import lru_cache

from sidelane_contracts.composite_tools import WORKFLOW_RUN, WorkflowInput
from sidelane_core.errors import ServiceError
from sidelane_runs import RunContext, RunFailedError, is_transient
from sidelane_runs.approvals import check_resumed_call, suspend_for_approvals
from sidelane_runs.tool_calls import has_awaited_approval
from sidelane_scheduler.workflows.steps import StepRunner
from sidelane_scheduler.workflows.subject_tokens import fetch_subject_token
from sidelane_tools.approvals.binding import hash_dependencies
from sidelane_tools.approvals.errors import get_pending_approval_id
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.tool import Dependency
from sidelane_validation.composite.workflow import Workflow
from sidelane_validation.parameters import Parameters

_MAX_CONCURRENT_STEPS = 64
# The approval that the whole run waits for, and the hash of the tools that its approval covers.
_APPROVAL_KEY, _APPROVED_KEY = "approval", "approved"

_parse_workflow = lru_cache(maxsize=64)(Workflow.model_validate_json)


async def run_workflow(context: RunContext[WorkflowInput]) -> object:
    workflow = _parse_workflow(context.input.declaration)
    context.subject_token = await fetch_subject_token(context.runs.runtime.bus, context.secrets)
    steps = StepRunner(context, workflow)
    try:
        if not context.progress or _APPROVAL_KEY in context.progress:
            await _admit_run(context, workflow)
        elif has_awaited_approval(context):
            await _readmit_run(context, workflow, steps)
        await _run_steps(workflow, steps)
    except asyncio.CancelledError:
        if context.cancelled:
            await steps.finalize_steps("cancelled")
        raise
    if failure := steps.get_failure():
        await steps.finalize_steps("skipped")
        raise RunFailedError(*failure)
    if steps.approval_ids:
        await suspend_for_approvals(context, list(steps.approval_ids.values()))
    return steps.render_output()


async def _admit_run(context: RunContext[WorkflowInput], workflow: Workflow) -> None:
    """Validate the run again: declarations and the key's policy may change while it is queued."""
    call = await _prepare_call(context, workflow)
    # A `WORKFLOW_CALL` run is the executor of a call that was already authorized and intercepted.
    if context.run.kind == WORKFLOW_RUN.name:
        await _intercept_run(context, call)
    is_approved = call.is_approved or context.input.is_approved
    if is_approved or _APPROVAL_KEY in context.progress:
        approved_hash = _hash_step_tools(context, call) if is_approved else ""
        await context.save_progress({_APPROVAL_KEY: None, _APPROVED_KEY: approved_hash})


async def _readmit_run(
    context: RunContext[WorkflowInput], workflow: Workflow, steps: StepRunner
) -> None:
    """Raise if the workflow was denied, or an approved one's tool edited, while a step was held."""
    try:
        call = await _prepare_call(context, workflow)
        approved_hash = context.progress.get(_APPROVED_KEY)
        if approved_hash and approved_hash != _hash_step_tools(context, call):
            message = "A tool of this workflow has changed since the workflow was approved."
            raise ServiceError("policy_denied", message)
        await context.runs.tools.run_interceptors(replace(call, has_started=True))
    except ServiceError as error:
        if not is_transient(error):
            await steps.finalize_steps("skipped")
        raise


async def _prepare_call(context: RunContext[WorkflowInput], workflow: Workflow) -> PreparedCall:
    pipeline, caller = context.runs.tools, await context.get_caller()
    # Without its own `call_path`, the run would match the approval of a paused direct call.
    caller = caller.model_copy(update={"call_path": context.run.id})
    is_tool_call = context.run.kind != WORKFLOW_RUN.name
    # The run executes the declaration that it was submitted with, not the current version.
    tool = await pipeline.resolve_tool(caller, context.run.target or "", declared=is_tool_call)
    tool = replace(
        tool,
        ref=tool.ref.model_copy(update={"version": context.input.version}),
        parameters=Parameters(workflow.parameters),
        variable_requirements=workflow.compiled.compiler.build_requirements(),
        dependencies=tuple(Dependency(edge.tool) for edge in workflow.compiled.dependencies),
        forward=None,
    )
    return await pipeline.prepare_call(
        caller,
        tool,
        context.input.input,
        context.variables,
        declared=is_tool_call,
        variables_field="variables",
    )


async def _intercept_run(context: RunContext[WorkflowInput], call: PreparedCall) -> None:
    pipeline = context.runs.tools
    try:
        if approval_id := context.progress.get(_APPROVAL_KEY):
            await check_resumed_call(context, call.caller, approval_id)
        await pipeline.run_interceptors(call)
    except ServiceError as error:
        if approval_id := get_pending_approval_id(error):
            await context.save_progress({_APPROVAL_KEY: approval_id})
            await suspend_for_approvals(context, [approval_id])
        raise


def _hash_step_tools(context: RunContext[WorkflowInput], call: PreparedCall) -> str:
    return hash_dependencies(context.runs.tools.catalog.get_snapshot(call.caller.org), call.tool)


async def _run_steps(workflow: Workflow, steps: StepRunner) -> None:
    sorter, ready = workflow.build_step_sorter(), list[str]()
    running: dict[asyncio.Task[None], str] = {}
    interruption: BaseException | None = None
    try:
        while True:
            ready += sorter.get_ready()
            capacity = 0 if interruption else _MAX_CONCURRENT_STEPS - len(running)
            starting, ready = ready[:capacity], ready[capacity:]
            # A single step saves pending outcomes with its checkpoint; several would repeat that.
            if len(starting) != 1:
                await steps.save_outcomes()
            for step_id in starting:
                running[asyncio.create_task(steps.run_step(step_id))] = step_id
            if not running:
                break
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                # The dependants of a held step never become ready. Other steps continue.
                if (step_id := running.pop(task)) not in steps.approval_ids:
                    sorter.done(step_id)
                # Calls in flight are allowed to finish, or their outcome would be unknown.
                interruption = task.exception() or interruption
    finally:
        for task in running:
            task.cancel()
    if interruption:
        raise interruption
