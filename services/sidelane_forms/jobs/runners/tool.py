"""A Sidelane tool, called with the payload as its arguments."""

from functools import partial

from sidelane_core.errors import ServiceError
from sidelane_forms.jobs.masking import mask_strings
from sidelane_forms.jobs.output import JobOutputWriter
from sidelane_forms.jobs.repository import get_encryption_context
from sidelane_forms.jobs.runners.step_context import StepContext, get_run_caller
from sidelane_forms.js_values import JsonObject
from sidelane_runs.approvals import check_resumed_call, suspend_for_approvals
from sidelane_tools.approvals.content import PASSWORD_MASKER
from sidelane_tools.approvals.errors import get_pending_approval_id


async def run_step(step_context: StepContext, output: JobOutputWriter) -> bool:
    """Raise `RunSuspendedError` if the call is held. Run the step again when the run resumes."""
    job, runs, run_context = step_context.job, step_context.forms.runs, step_context.run_context
    caller_overrides = {
        "key": job["key"] or "",
        "conversations": tuple(job.get("conversations", ())),
        "depth": job["depth"] + 1,
        "partition": run_context.run.id,
        "parent": run_context.run.id,
        "call_path": f"{run_context.run.id}/{step_context.job_id}",
    }
    caller = await get_run_caller(run_context, job["key"])
    caller = caller.model_copy(update=caller_overrides | {"entrance": "job"})
    variables = await runs.encryptor.decrypt_variables(
        caller.org, get_encryption_context(job["_id"]), job["variables"]
    )
    approval_key = f"approval:{step_context.job_id}"
    try:
        if approval_id := run_context.progress.get(approval_key):
            await check_resumed_call(run_context, caller, approval_id)
        with PASSWORD_MASKER.set(partial(_mask_passwords, step_context)):
            result = await runs.tools.invoke_tool(
                caller, step_context.step.tool, step_context.arguments, variables, declared=True
            )
    except ServiceError as error:
        if approval_id := get_pending_approval_id(error):
            await output.write(f"The call waits for the approval {approval_id}.\n")
            await run_context.save_progress({approval_key: approval_id})
            await suspend_for_approvals(run_context, [approval_id], caller)
        raise
    await output.write((result.get_text() or (result.structured or b"").decode()) + "\n")
    return not result.is_error


async def _mask_passwords(step_context: StepContext, arguments: JsonObject) -> JsonObject:
    payload = step_context.job_input.payload
    if arguments == step_context.arguments:
        return step_context.step.select_extravars(payload.redacted)
    # An alias can copy a password into any argument of its target.
    return {name: mask_strings(value, payload.secrets) for name, value in arguments.items()}
