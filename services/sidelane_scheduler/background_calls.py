"""The worker for background tool calls."""

from sidelane_contracts.call_api import encode_call_response
from sidelane_contracts.runs import TOOL_CALL, BackgroundCall
from sidelane_core.errors import ServiceError
from sidelane_runs import RunClient, RunContext, RunFailedError, start_worker
from sidelane_runs.approvals import suspend_for_approvals
from sidelane_runs.tool_calls import invoke_at_most_once
from sidelane_scheduler.interactive_calls import invoke_with_input
from sidelane_tools.approvals.errors import get_pending_approval_id


async def start_background_calls(runs: RunClient) -> None:
    await start_worker(runs, TOOL_CALL, _execute_or_suspend, resumes=True, is_fenced=True)


async def _execute_or_suspend(context: RunContext[BackgroundCall]) -> bytes:
    try:
        return await _execute_call(context)
    except ServiceError as error:
        if approval_id := get_pending_approval_id(error):
            await suspend_for_approvals(context, [approval_id])
        raise


async def _execute_call(context: RunContext[BackgroundCall]) -> bytes:
    tool = context.input.tool
    if context.input.elicitation_modes:
        result = await invoke_with_input(context)
    else:
        result = await invoke_at_most_once(
            context, "call", tool, context.input.arguments, direct=True
        )
    response_body = encode_call_response(tool, result, context.run.trace_id)
    if result.error is not None:
        raise RunFailedError(
            result.error, f"{tool} failed. The run's result has its response.", response_body
        )
    return response_body
