"""Storing a job and queueing its run."""

from difflib import get_close_matches

from pydantic_core import to_json

from sidelane_contracts.jobs import JOB, JobRunInput
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_forms.context import FormsService, RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.definitions.lint import SELF_CREDENTIAL, SELF_CREDENTIAL_PROBLEM
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.access import get_requester_name
from sidelane_forms.jobs.documents import JobDocument, JobOrigin
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.plan import JobPlan, JobStep, build_plan
from sidelane_forms.jobs.repository import JobInput, get_encryption_context
from sidelane_forms.jobs.runners import playbook
from sidelane_forms.jobs.submission import select_form_variables
from sidelane_forms.js_values import JsonObject
from sidelane_runs import RunOwner
from sidelane_runtime.identity import is_user
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_tools.composite_tools import exposes_arguments
from sidelane_validation.identity import DEFAULT_ORGANIZATION


async def build_validated_plan(
    context: RequestContext, form: Form, payload: JobPayload, *, verbose: bool
) -> JobPlan:
    """Build the plan of `form`, and reject a `payload` that would fail during execution."""
    plan = build_plan(form, payload, verbose=verbose)
    steps = [step for step in plan.steps if step.should_run(payload.extravars)]
    if verbose or any(step.verbose and "verbose" in step.from_fields for step in steps):
        context.require_option("allowVerboseMode", "verbose")
    if payload.uploads and not any(step.type == "ansible" for step in steps):
        raise FormError("unsupported", "Only a playbook can get a file, and this job runs none.")
    for step in steps:
        await _check_self_credential(context, step, payload)
        if step.type == "ansible":
            playbook.validate_step(context.forms.settings, step, payload.extravars)
        elif step.type == "tool":
            await _check_tool(context, step, payload)
    return plan


async def _check_self_credential(
    context: RequestContext, step: JobStep, payload: JobPayload
) -> None:
    names = (step.credentials | payload.credentials).values()
    is_used = SELF_CREDENTIAL in (*names, step.ansible_credentials, step.vault_credentials)
    if is_used and not await context.forms.accounts.find_credential(SELF_CREDENTIAL):
        raise FormError("unsupported", f"This job {SELF_CREDENTIAL_PROBLEM}.")


async def _check_tool(context: RequestContext, step: JobStep, payload: JobPayload) -> None:
    tools, org = context.forms.runs.tools, context.caller.org
    tool = await tools.catalog.find_tool(org, step.tool)
    if tool is None:
        raise ServiceError("not_found", f"The form's tool {step.tool} does not exist.")
    arguments = step.select_extravars(payload.extravars)
    await tools.prepare_call(context.caller, tool, arguments, context.variables, declared=True)
    # A tool silently ignores an unknown argument, such as a misspelt `dry_run`.
    omitted_parameters = {
        name.lower(): name for name in tool.parameters.names if name not in arguments
    }
    for name in arguments.keys() - tool.parameters.names:
        for similar_name in get_close_matches(name.lower(), omitted_parameters, 1, cutoff=0.85):
            suggestion = omitted_parameters[similar_name]
            message = f"{tool.name} has no parameter '{name}' (did you mean '{suggestion}'?)."
            raise FormError("invalid_request", message)
    has_secret = arguments != step.select_extravars(payload.masked)
    if has_secret and exposes_arguments(tools.catalog.get_snapshot(org), tool.name):
        message = (
            f"{tool.name} would store a password of this form or show it to a model. "
            "Send the secret as a call variable instead."
        )
        raise FormError("unsupported", message)


async def create_and_queue_job(
    context: RequestContext,
    form: Form,
    payload: JobPayload,
    *,
    verbose: bool,
    added_vars: JsonObject | None = None,
    relaunch_of: int | None = None,
) -> int:
    job = await create_job(
        context, form, payload, verbose, added_vars or {}, {"relaunch_of": relaunch_of}
    )
    if job["status"] == "running":
        await queue_job(context.forms, job)
    return job["_id"]


def describe_approval(form: Form) -> JsonObject:
    """Return the fields of a launch's result that say that the job has not started."""
    if form.definition.get("approval") is None:
        return {}
    return {"status": "approve", "message": "The job has not started: it awaits an approval."}


async def create_job(
    context: RequestContext,
    form: Form,
    payload: JobPayload,
    verbose: bool,
    added_vars: JsonObject,
    origin: JobOrigin,
) -> JobDocument:
    forms, jobs, caller = context.forms, context.forms.jobs, context.caller
    plan = await build_validated_plan(context, form, payload, verbose=verbose)
    variables = await select_form_variables(context, form)
    job = await jobs.create_document()
    job_id, masked_extravars = job["_id"], payload.redacted
    added_vars = {"ansibleforms_user": context.user.to_record(), **added_vars, "__jobid__": job_id}
    added_vars |= {"__verbose__": True} if verbose else {}
    job = {**job, **origin}
    job |= {
        "form": form.name,
        "job_type": form.spec.type,
        "target": form.name if form.spec.type == "multistep" else plan.steps[0].target,
        "user": context.user.username,
        "user_type": context.user.type,
        "account": context.account,
        "user_id": context.user.id,
        "key": caller.key or None,
        "lasting_key": get_owner_key_id(context),
        # One user's keys may represent different customers.
        "private_to": caller.principal if caller.key and (variables or caller.end_user) else None,
        "end_user": caller.end_user,
        "conversations": list(caller.conversations),
        "depth": caller.depth,
        "abortable": plan.abortable,
        "notifications": plan.notifications.to_document(),
        "uploads": payload.uploads,
        "queued_at": get_utc_now(),
        "outcomes": [],
        "shown": serialize_masked_payload(masked_extravars | added_vars, payload.credentials),
        "kept": await jobs.serialize_input(job_id, JobInput(payload, plan, added_vars)),
        "variables": await forms.runs.encryptor.encrypt_values(
            caller.org, get_encryption_context(job_id), variables, {}
        ),
    }
    if plan.approval:
        job |= {
            "status": "approve",
            "waiting_since": job["start"],
            "approval": plan.approval.render_document(masked_extravars | added_vars),
        }
    await jobs.insert_job(job)
    trigger = origin.get("triggered_by")
    actor = (get_requester_name(trigger), trigger["key"]) if trigger else (None, None)
    jobs.publish_event(job, "relaunch" if origin.get("relaunch_of") else "launch", *actor)
    if plan.approval:
        jobs.publish_event(job, "wait")
    return job


async def queue_job(forms: FormsService, job: JobDocument) -> None:
    job_id, owner = (
        job["_id"],
        RunOwner(DEFAULT_ORGANIZATION, job["lasting_key"], job["user"], "job", job.get("end_user")),
    )
    try:
        run = await forms.runs.submit_run(
            owner,
            JOB,
            JobRunInput(job=job_id),
            Variables(),
            target=job["form"],
            public_fields={"job": job_id},
        )
    except Exception:
        # The error implies that nothing ran, which is true only if no worker has claimed the job.
        if await forms.jobs.end_job(
            job_id, "failed", "The job could not be queued.", {"begun": False}
        ):
            raise
    else:
        link_run = forms.jobs.update_job(job_id, {"run": None, "status": "running"}, run=run.id)
        forms.runtime.tasks.spawn(link_run)


def get_owner_key_id(context: RequestContext) -> str | None:
    """Return the key or signed-in user whose permissions apply to deferred work.

    Return None for an expiring key, which only authenticates its user.
    """
    key = context.caller.key
    return key if is_user(key) or (context.key and not context.key.expires_at) else None


def serialize_masked_payload(extravars: JsonObject, credentials: JsonObject) -> str:
    masked_payload = {"extravars": extravars, "credentials": credentials}
    return to_json(masked_payload, inf_nan_mode="null").decode()
