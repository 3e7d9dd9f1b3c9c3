"""Validates a schedule's form request, and creates its job when the schedule is due."""

from pydantic_core import from_json

from sidelane_contracts.caller import Caller
from sidelane_contracts.jobs import JobRunInput, Requester, ScheduledForm
from sidelane_forms.context import FormsService, RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.definitions.roles import build_user
from sidelane_forms.engine.user_input import extract_user_input
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import JobOrigin, StoredRequester
from sidelane_forms.jobs.launch import build_validated_plan, create_job
from sidelane_forms.jobs.ownership import create_deleted_user_error, is_schedule_owner
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.pinning import verify_payload
from sidelane_forms.jobs.previews import Preview
from sidelane_forms.jobs.runners.step_context import get_run_caller
from sidelane_forms.jobs.schedules import REQUEST_SECRET_NAME, SERVICE_USER
from sidelane_forms.jobs.sequences import ensure_schedule_number
from sidelane_forms.jobs.submission import FormSubmission
from sidelane_forms.js_values import JsonObject
from sidelane_runs import RunContext


async def validate_scheduled_form(
    context: RequestContext, request: ScheduledForm, *, is_unchanged: bool
) -> None:
    """Validate a `request` from `/schedules`, which stores it unmodified."""
    form = context.get_form(request.form)
    if request.clock_ms is not None and not is_unchanged:
        # A caller who chose the clock value could forge a computed field.
        raise FormError("invalid_request", "clock_ms can only be set by plan_job.")
    if request.values is None:
        _require_permission(context, "allowScheduledJobs", "create_schedule")
        payload = JobPayload.from_raw_extravars(form, request.extra_vars)
        has_secrets = payload.has_secrets
    else:
        payload = await _resolve_planned_payload(context, form, request.values, request)
        has_secrets = bool(extract_user_input(form, request.values, keep_files=True).passwords)
    if has_secrets or request.sealed:
        message = "A form's secrets go through plan_job or create_schedule, which encrypt them."
        raise FormError("invalid_request", message)
    await build_validated_plan(context, form, payload, verbose=request.verbose)


async def create_scheduled_job(
    forms: FormsService, run_context: RunContext[JobRunInput], request: ScheduledForm
) -> int:
    added_vars = {}
    caller = await get_run_caller(run_context, request.planned_by)
    context = await forms.create_request_context(caller, run_context.variables, over_rest=True)
    # A run without a key identifies its user only by name.
    record_ids = run_context.run.schedule, request.planned_by
    if not caller.key and not is_schedule_owner(context.user, request.owner_id, *record_ids):
        raise create_deleted_user_error()
    # The job belongs to that key, although it runs with the permissions of the key's user.
    key = caller.key or request.planned_by or ""
    origin = _describe_origin(run_context, Requester(user=context.user.username, key=key))
    if request.values is None:
        _switch_to_service_user(context, run_context)
        form = context.get_form(request.form)
        payload = JobPayload.from_raw_extravars(
            form, _restore_secrets(run_context, request, request.extra_vars)
        )
        number = await ensure_schedule_number(forms.runtime.store, run_context.run.schedule or "")
        added_vars["schedule"] = {"id": number, **run_context.input.schedule}
    else:
        form = context.get_form(request.form)
        payload = await _resolve_planned_payload(
            context, form, _restore_secrets(run_context, request, request.values), request
        )
    context.caller = context.caller.model_copy(update={"key": key})
    job = await create_job(context, form, payload, request.verbose, added_vars, origin)
    await run_context.update_public_fields({"job": job["_id"]})
    return job["_id"]


def _describe_origin(run_context: RunContext[JobRunInput], owner: Requester) -> JobOrigin:
    trigger = run_context.input.triggered_by
    requesters = [owner, *run_context.input.rescheduled_by, *([trigger] if trigger else [])]
    return {
        "fired_by": run_context.run.id,
        "requesters": [_encode_requester(requester) for requester in requesters],
        "triggered_by": _encode_requester(trigger) if trigger else None,
    }


def _encode_requester(requester: Requester) -> StoredRequester:
    return {"user": requester.user, "key": requester.key}


async def _resolve_planned_payload(
    context: RequestContext, form: Form, values: JsonObject, request: ScheduledForm
) -> JobPayload:
    _require_permission(context, "allowPlannedJobs", "plan_job")
    submission, expected_hash = FormSubmission(context, form, values), request.expected_payload_hash
    approved = None if expected_hash is None else Preview(expected_hash, request.clock_ms)
    return (await verify_payload(submission, await submission.build_payload(), approved)).payload


def _require_permission(context: RequestContext, option: str, tool: str) -> None:
    context.require_option(option, tool)
    if context.caller.key and not context.can_call_tool(tool):
        raise FormError("access_denied", f"This key may not call {tool}.")


def _restore_secrets(
    run_context: RunContext[JobRunInput], request: ScheduledForm, masked_values: JsonObject
) -> JsonObject:
    """Return the unredacted values, only if the secrets were stored for this exact `request`."""
    if not request.sealed:
        return masked_values
    sealed = (
        from_json(run_context.secrets[REQUEST_SECRET_NAME].reveal())
        if REQUEST_SECRET_NAME in run_context.secrets
        else {}
    )
    if not sealed or ScheduledForm.model_validate(sealed["for"]) != request:
        message = "The request was edited without its secrets, or they were deleted after its run."
        raise FormError("invalid_request", message)
    unredacted_values: JsonObject = sealed["whole"]
    return unredacted_values


def _switch_to_service_user(context: RequestContext, run_context: RunContext[JobRunInput]) -> None:
    """Switch `context` to the admin service user, if the creator may still create schedules."""
    context.require_option("allowScheduledJobs", "A schedule's creator")
    run = run_context.run
    context.caller = Caller(org=run.org, key=run.key or "", end_user=run.end_user, is_admin=True)
    context.user = build_user(context.definitions.config, SERVICE_USER, kind="schedule", admin=True)
