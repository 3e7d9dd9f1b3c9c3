"""Approving, rejecting, aborting and deleting a job. These are not exposed to agents."""

from typing import Any

from sidelane_contracts.forms_api import operations
from sidelane_contracts.forms_api.arguments import ById
from sidelane_contracts.forms_api.requests import DecideJobRequest
from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.access import can_approve_job, can_control_job, get_accessible_job
from sidelane_forms.jobs.documents import JobDocument
from sidelane_forms.jobs.durations import get_waited_ms
from sidelane_forms.jobs.launch import queue_job
from sidelane_forms.jobs.repository import OPEN_STATUSES
from sidelane_forms.jobs.worker import ABORTED_MESSAGE
from sidelane_forms.js_values import JsonObject
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, FormTool
from sidelane_runtime.mongo.database import Document, get_utc_now


class DecisionArguments(DecideJobRequest, ById):
    pass


async def approve_job(context: RequestContext, arguments: DecisionArguments) -> JsonObject:
    jobs, username = context.forms.jobs, context.user.username
    pending_job, precondition = await _get_job_for_decision(context, arguments)
    job = await jobs.update_job(
        arguments.id,
        precondition,
        status="running",
        run=None,
        queued_at=get_utc_now(),
        waiting_since=None,
        waited_ms=get_waited_ms(pending_job, get_utc_now()),
        approved_step=pending_job.get("waiting_step"),
        deciders=[*pending_job["deciders"], context.account],
    )
    if job is None:
        raise _make_not_pending_error(arguments.id)
    await jobs.outputs.append_line(arguments.id, f"Approved by {username}.")
    jobs.publish_event(job, "approve", username, context.caller.key)
    await queue_job(context.forms, job)
    return {"message": f"Job {arguments.id} was approved."}


async def reject_job(context: RequestContext, arguments: DecisionArguments) -> JsonObject:
    jobs, username = context.forms.jobs, context.user.username
    pending_job, precondition = await _get_job_for_decision(context, arguments)
    job = await jobs.end_job(arguments.id, "rejected", f"Rejected by {username}.", precondition)
    if job is None:
        raise _make_not_pending_error(arguments.id)
    await jobs.update_job(arguments.id, {}, deciders=[*pending_job["deciders"], context.account])
    jobs.publish_event(job, "reject", username, context.caller.key)
    return {"message": f"Job {arguments.id} was rejected."}


async def abort_job(context: RequestContext, arguments: ById) -> JsonObject:
    jobs, runs, job_id = context.forms.jobs, context.forms.runs, arguments.id
    job = await _get_controllable_job(context, job_id)
    if job["status"] not in OPEN_STATUSES:
        raise FormError("conflict", f"Job {job_id} has ended already.")
    if not await jobs.end_job(job_id, "aborted", ABORTED_MESSAGE, {"begun": False}):
        run = await runs.get_run(
            context.caller.org, (await jobs.get_job(job_id, {"run": True}))["run"] or ""
        )
        if run and (await runs.cancel_run(run)).is_open:
            raise FormError("conflict", "This form's jobs cannot be aborted once they run.")
        # The job may have reached an approval step in the meantime.
        await jobs.end_job(job_id, "aborted", ABORTED_MESSAGE, {"begun": False})
    elif (run := await runs.get_run(context.caller.org, job["run"] or "")) and run.is_suspended:
        await runs.cancel_run(run)
    return {"message": f"Job {job_id} is being aborted."}


async def delete_job(context: RequestContext, arguments: ById) -> JsonObject:
    job = await _get_controllable_job(context, arguments.id)
    if job["status"] in OPEN_STATUSES:
        raise FormError("conflict", f"Job {arguments.id} has not ended. Abort it first.")
    await context.forms.jobs.delete_jobs([arguments.id])
    context.forms.jobs.publish_event(job, "delete", context.user.username, context.caller.key)
    return {"message": f"Job {arguments.id} was deleted."}


async def _get_job_for_decision(
    context: RequestContext, arguments: DecisionArguments
) -> tuple[JobDocument, Document]:
    """Return the job, and a query that matches only while this same approval is pending."""
    job_id = arguments.id
    job = await get_accessible_job(context, job_id)
    if job["status"] != "approve":
        raise _make_not_pending_error(job_id)
    if arguments.approval_index not in (None, len(job["deciders"])):
        message = f"That approval was decided already, and job {job_id} waits for another."
        raise FormError("conflict", message)
    if not await can_approve_job(context, job):
        message = "Another user with one of the approval's roles decides."
        if job["key"] == context.caller.key:
            message = "You launched this job, so another key or user must decide on it."
        elif any(
            requester["user"] == context.user.username for requester in job.get("requesters", ())
        ):
            message = "You requested this job through a schedule, so another user must decide."
        raise FormError("access_denied", message)
    return job, {"status": "approve", "deciders": job["deciders"]}


async def _get_controllable_job(context: RequestContext, job_id: int) -> JobDocument:
    job = await get_accessible_job(context, job_id)
    if not can_control_job(context, job):
        raise FormError("access_denied", "Only the job's owner or an admin may do this.")
    if job["parent_id"]:
        raise FormError("invalid_request", f"This is a step of job {job['parent_id']}; name that.")
    return job


def _make_not_pending_error(job_id: int) -> FormError:
    return FormError("conflict", f"Job {job_id} does not wait for approval.")


TOOLS: list[FormTool[Any]] = [
    FormTool(
        name=operations.APPROVE_JOB.name,
        handler=approve_job,
        arguments=DecisionArguments,
        annotations=DESTRUCTIVE_ANNOTATIONS,
    ),
    FormTool(
        name=operations.REJECT_JOB.name,
        handler=reject_job,
        arguments=DecisionArguments,
        annotations=DESTRUCTIVE_ANNOTATIONS,
    ),
    FormTool(
        name=operations.ABORT_JOB.name,
        handler=abort_job,
        arguments=ById,
        annotations=DESTRUCTIVE_ANNOTATIONS,
    ),
    FormTool(
        name=operations.DELETE_JOB.name,
        handler=delete_job,
        arguments=ById,
        annotations=DESTRUCTIVE_ANNOTATIONS,
    ),
]
