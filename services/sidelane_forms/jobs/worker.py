"""Executes job runs, and ends orphaned jobs whose run has already ended."""

import asyncio
from datetime import timedelta
from functools import partial

from sidelane_contracts.jobs import JOB, JobRunInput, JobStatus
from sidelane_forms.context import FormsService
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import (
    JobDocument,
)
from sidelane_forms.jobs.execution import JobExecution
from sidelane_forms.jobs.ownership import create_deleted_user_error
from sidelane_forms.jobs.repository import JobInput
from sidelane_forms.jobs.runners.step_context import get_run_caller
from sidelane_forms.jobs.scheduled_launch import create_scheduled_job
from sidelane_forms.js_values import JsonObject
from sidelane_runs import RunContext, RunFailedError, RunSuspendedError, start_worker
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.mongo.database import Document, get_utc_now

ABORTED_MESSAGE = "The job was aborted."
_ABANDONED_MESSAGE = (
    "The job's worker stopped. Part of the job may have run, so it is not run again."
)
# The progress entry with the job of a suspended run, so that a schedule creates no second one.
_JOB_KEY = "job"
# The time allowed for a launch to queue its run, and for a worker to stop an aborted job.
_GRACE_PERIOD = timedelta(seconds=45)


async def start_job_worker(forms: FormsService) -> None:
    async def sweep_orphans() -> None:
        await _end_orphaned_jobs(forms)

    async def delete_expired() -> None:
        await forms.jobs.delete_ended_jobs(get_utc_now() - retention)
        await forms.uploads.delete_unused()

    retention = timedelta(days=forms.settings.job_retention_days)
    # An organisation gets half of a run kind's concurrency, and all jobs have one organisation.
    concurrency = 2 * forms.settings.job_concurrency
    await start_worker(forms.runs, JOB, partial(_handle_run, forms), concurrency=concurrency)
    forms.runtime.tasks.spawn_periodic(1, sweep_orphans)
    forms.runtime.tasks.spawn_periodic(min(60, retention.total_seconds()), delete_expired)


async def _handle_run(forms: FormsService, run_context: RunContext[JobRunInput]) -> JsonObject:
    run_input = run_context.input
    if run_input.scheduled and _JOB_KEY not in run_context.progress:
        try:
            job_id = await create_scheduled_job(forms, run_context, run_input.scheduled)
        except FormError as error:
            raise RunFailedError(error.form_code, error.message) from None
    else:
        job_id = run_context.progress.get(_JOB_KEY, run_input.job or 0)
    unclaimed_query = {"status": "running", "begun": False}
    if job := await forms.jobs.update_job(
        job_id, unclaimed_query, begun=True, run=run_context.run.id
    ):
        await _execute_job(forms, run_context, job)
    result = {
        "job": job_id,
        "status": (await forms.jobs.get_job(job_id, {"status": True}))["status"],
    }
    if result["status"] == "failed":
        raise RunFailedError("job_failed", f"Job {job_id} failed.", result)
    return result


async def _execute_job(
    forms: FormsService, run_context: RunContext[JobRunInput], job: JobDocument
) -> None:
    jobs, job_id = forms.jobs, job["_id"]
    try:
        if not job["abortable"]:
            await run_context.save_progress({}, {"cancellable": False})
        # The job's key may have been revoked while the job was queued or pending approval.
        caller = await get_run_caller(run_context, job["key"])
        job_input = await jobs.load_input(job)
        if (job["deciders"] or _JOB_KEY in run_context.progress) and job["user_type"] != "schedule":
            # The job's user may have been deleted during the approval.
            user = (await forms.create_request_context(caller, run_context.variables)).user
            if _get_user_id(job, job_input) not in (None, user.id):
                raise create_deleted_user_error()
        status = await JobExecution(forms, run_context, job, job_input).run()
    except asyncio.CancelledError:
        await _end_interrupted_job(forms, job_id, aborted=run_context.cancelled)
        raise
    except RunSuspendedError:
        await run_context.save_progress({_JOB_KEY: job_id})
        await jobs.update_job(job_id, {"status": "running"}, begun=False)
        raise
    except FormError as error:
        await jobs.end_job(job_id, "failed", error.message)
        return
    except Exception as error:
        await jobs.end_job(job_id, "failed", to_service_error(error).summary)
        raise
    if status != "approve":
        await jobs.end_job(job_id, status)


def _get_user_id(job: JobDocument, job_input: JobInput) -> object:
    """Return the id of the user who launched `job`, or None if it is unknown.

    A job without `user_id` has it in `ansibleforms_user`, unless it replays another user's job.
    """
    user = job_input.added_vars["ansibleforms_user"]
    return job.get("user_id", user["id"] if user["username"] == job["user"] else None)


async def _end_interrupted_job(
    forms: FormsService, job_id: int, *, aborted: bool, precondition: Document | None = None
) -> None:
    status: JobStatus = "aborted" if aborted else "abandoned"
    await forms.jobs.end_job(
        job_id, status, ABORTED_MESSAGE if aborted else _ABANDONED_MESSAGE, precondition
    )


async def _end_orphaned_jobs(forms: FormsService) -> None:
    running_query = {"status": "running", "parent_id": None}
    jobs = await forms.jobs.records.find(running_query, ["run", "begun", "queued_at"]).to_list(None)
    if not jobs:
        return
    runs = await forms.runs.get_states([job["run"] for job in jobs if job["run"]])
    grace_cutoff = get_utc_now() - _GRACE_PERIOD
    for job in jobs:
        run = runs.get(job["run"] or "")
        aborted = run is not None and run.status == "cancelled"
        if run is None:
            is_orphaned = job["queued_at"] < grace_cutoff
        else:
            ended_at = run.ended_at
            is_orphaned = ended_at is not None and not (
                aborted and job["begun"] and ended_at > grace_cutoff
            )
        if is_orphaned:
            precondition = {"status": "running", "run": job["run"], "queued_at": job["queued_at"]}
            await _end_interrupted_job(
                forms, job["_id"], aborted=aborted, precondition=precondition
            )
