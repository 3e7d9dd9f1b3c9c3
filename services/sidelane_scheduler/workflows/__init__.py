"""The workers for workflow runs, and the handler for calls of a workflow as a tool."""

import asyncio
from collections.abc import Mapping

from pydantic_core import from_json

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.composite_tools import CALL_WORKFLOW, WORKFLOW_CALL, WORKFLOW_RUN
from sidelane_core.sensitive_values import Secret
from sidelane_runs import RunClient, RunRecord, start_worker
from sidelane_runs.approvals import wait_for_end_or_approval
from sidelane_scheduler.workflows.executor import run_workflow
from sidelane_scheduler.workflows.subject_tokens import SubjectTokenStore
from sidelane_tools.approvals.continuations import Continuation
from sidelane_tools.results import build_failure_result
from sidelane_tools.run_submission import submit_workflow
from sidelane_validation.composite.workflow import Workflow


async def start_workflows(runs: RunClient) -> None:
    await start_worker(runs, WORKFLOW_RUN, run_workflow, resumes=True, is_fenced=True)
    # `max_in_flight` already limits these runs. It is doubled because one organisation gets half.
    concurrency = 2 * runs.runtime.settings.max_in_flight
    await start_worker(
        runs, WORKFLOW_CALL, run_workflow, resumes=True, is_fenced=True, concurrency=concurrency
    )
    bus, subject_tokens = runs.runtime.bus, SubjectTokenStore()

    async def handle_call(call: ToolCall) -> ToolResult:
        with subject_tokens.share_token(call.caller.subject_token) as run_secrets:
            return await _call_workflow(runs, call, run_secrets)

    await subject_tokens.start(bus)
    await bus.register_handler(CALL_WORKFLOW, handle_call)


async def _call_workflow(
    runs: RunClient, call: ToolCall, run_secrets: Mapping[str, Secret]
) -> ToolResult:
    ref, caller = call.ref, call.caller
    record = await runs.runtime.registry.get_at_version(Workflow, ref.org, ref.id, ref.version)
    async with runs.tools.continuations.open_call(
        call, record.spec.timeout_seconds
    ) as continuation:
        # A paused call's run resumes by itself, so the repeated call only waits for its result.
        if continuation.state:
            run = await runs.get_run(caller.org, continuation.state["run"])
            if run is None:
                return build_failure_result(call.tool, "outcome_unknown", "Its run was deleted.")
        else:
            run = await _submit_run(runs, call, run_secrets)
        try:
            return await _wait_for_result(runs, continuation, run, record.spec)
        except asyncio.CancelledError:
            await runs.cancel_run(run)
            raise


async def _submit_run(
    runs: RunClient, call: ToolCall, run_secrets: Mapping[str, Secret]
) -> RunRecord:
    ref, caller, inputs = call.ref, call.caller, (call.arguments, call.variables)
    submit_task = asyncio.create_task(
        submit_workflow(
            runs,
            caller,
            ref.id,
            *inputs,
            kind=WORKFLOW_CALL,
            version=ref.version,
            is_approved=call.is_approved,
            parent=caller.parent,
            secrets=run_secrets,
        )
    )
    try:
        # Shielded: an insert in flight completes even on cancellation, so its run must be known.
        return await asyncio.shield(submit_task)
    except asyncio.CancelledError:
        await runs.cancel_run(await submit_task)
        raise


async def _wait_for_result(
    runs: RunClient, continuation: Continuation, run: RunRecord, workflow: Workflow
) -> ToolResult:
    tool = continuation.call.tool
    try:
        run, approval = await wait_for_end_or_approval(runs, run, workflow.timeout_seconds)
    except Exception:
        # Steps may have run, so this must not look like a retryable error.
        return build_failure_result(tool, "outcome_unknown", f"The run {run.id} cannot be read.")
    if approval:
        failure = await continuation.pause_call({"run": run.id}, approval["_id"])
        await runs.cancel_run(run)
        return failure
    if run.is_open:
        await runs.cancel_run(run)
        return build_failure_result(tool, "timeout", "It timed out, and its run was cancelled.")
    return _build_tool_result(tool, run)


def _build_tool_result(tool: str, run: RunRecord) -> ToolResult:
    value = from_json(run.result or b"null")
    if run.status == "completed":
        return ToolResult.from_value(value)
    code, message = run.error or ("cancelled", "Its run was cancelled.")
    return ToolResult.from_text("\n".join(filter(None, (f"{tool} failed. {message}", value))), code)
