"""Launching, listing and reading jobs."""

import re
from typing import Any

from pydantic import Field

from sidelane_contracts.forms_api import operations
from sidelane_contracts.forms_api.arguments import Arguments, ById, Id
from sidelane_contracts.forms_api.requests import SubmitJobRequest
from sidelane_contracts.jobs import JobStatus
from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.access import (
    build_approvable_query,
    build_visibility_query,
    can_approve_job,
    can_control_job,
    get_accessible_job,
    is_launched_by,
    serialize_job_details,
    serialize_job_summary,
)
from sidelane_forms.jobs.documents import JobDocument
from sidelane_forms.jobs.launch import create_and_queue_job, describe_approval
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.relaunch_rules import describe_relaunch_options
from sidelane_forms.jobs.repository import OPEN_STATUSES, SUMMARY_PROJECTION, get_encryption_context
from sidelane_forms.jobs.submission import is_validation_enforced, verify_payload_hash
from sidelane_forms.js_values import JsonObject
from sidelane_forms.redaction import mask_secret_keys
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, FormTool, Launch
from sidelane_forms.tools.launch import (
    GetJobArguments,
    LaunchJobArguments,
    RelaunchJobArguments,
    find_launch,
    find_relaunch,
)
from sidelane_forms.tools.launch import launch_job as launch_values
from sidelane_forms.tools.launch import relaunch_job as relaunch
from sidelane_runtime.mongo.database import Document
from sidelane_tools.approvals.content import select_plain_variables
from sidelane_tools.dependency_graph import list_reachable_tools


class ChatLaunchArguments(LaunchJobArguments):
    fingerprint: str = Field(alias="formFingerprint")


class ListJobsArguments(Arguments):
    records: int = Field(500, ge=1, le=1000)
    before: Id | None = None
    form: str | None = Field(None, max_length=1000)
    status: JobStatus | None = None


class ReadJobArguments(GetJobArguments):
    # Output is always plain text.
    text: bool = True


class ReadOutputArguments(ById):
    offset: int = Field(0, ge=0, lt=2**53)


def _resolves_fields(request: SubmitJobRequest) -> bool:
    return request.values is not None or not request.extravars


async def find_submitted_launch(context: RequestContext, request: SubmitJobRequest) -> Launch:
    is_unpinned = _resolves_fields(request) and request.expected_payload_hash is None
    return Launch(context.get_form(request.form), is_unpinned)


async def submit_job(context: RequestContext, request: SubmitJobRequest) -> JsonObject:
    verbose = request.verbose or request.extravars.get("__verbose__") is True
    if _resolves_fields(request):
        launch_arguments = LaunchJobArguments(
            form=request.form,
            values=(request.values or {}) | request.files,
            verbose=verbose,
            expectedPayloadHash=request.expected_payload_hash,
        )
        return await launch_values(context, launch_arguments)
    form = context.get_form(request.form)
    if is_validation_enforced(context, form):
        raise FormError("form_incomplete", "Launch validation is enforced, so send rawFormData.")
    context.require_option("allowScheduledJobs", "Sending extravars in place of rawFormData")
    payload = JobPayload.from_raw_extravars(form, request.extravars, request.credentials)
    payload_hash = await verify_payload_hash(context, form, payload, request.expected_payload_hash)
    job_id = await create_and_queue_job(context, form, payload, verbose=verbose)
    return {
        "id": job_id,
        "form": form.name,
        "payloadHash": payload_hash,
        "warnings": [],
    } | describe_approval(form)


async def launch_from_chat(context: RequestContext, arguments: ChatLaunchArguments) -> JsonObject:
    """Launch an unchanged form. `context` pins one form version, so no edit can race the check."""
    form = context.get_form(arguments.form)
    if not form.spec.enable_for_chat:
        raise FormError("access_denied", "This form is not enabled for chat.")
    if form.fingerprint != arguments.fingerprint:
        raise FormError("conflict", "The form was changed after you saw it. Nothing was launched.")
    return await launch_values(context, arguments)


async def resubmit_job(context: RequestContext, arguments: RelaunchJobArguments) -> JsonObject:
    response = await relaunch(context, arguments)
    return response if arguments.preview else {"message": "The job was launched again.", **response}


async def list_jobs(context: RequestContext, arguments: ListJobsArguments) -> JsonObject:
    return await _list_matching_jobs(context, build_visibility_query(context), arguments)


async def list_approvals(context: RequestContext, arguments: ListJobsArguments) -> JsonObject:
    return await _list_matching_jobs(context, build_approvable_query(context), arguments)


async def read_job(context: RequestContext, arguments: ReadJobArguments) -> JsonObject:
    job = await get_accessible_job(context, arguments.id, {"kept": False})
    may_decide = await can_approve_job(context, job)
    may_control = can_control_job(context, job) and not job["parent_id"]
    is_open = job["status"] in OPEN_STATUSES
    is_abortable = is_open and (job.get("abortable", False) or not job["begun"])
    return await serialize_job_details(context, job, arguments.tail) | {
        "notifications": job["notifications"],
        "relaunch_of": job.get("relaunch_of"),
        "abortable": job.get("abortable", False),
        "may_decide": may_decide,
        "may_abort": may_control and is_abortable and context.can_call_tool("abort_job"),
        "may_delete": may_control and not is_open and context.can_call_tool("delete_job"),
        **await describe_relaunch_options(context, job),
        "approval_index": len(job["deciders"]),
        "end_user": job.get("end_user") if may_decide else None,
        "variables": await _load_plain_variables(context, job) if may_decide else None,
    }


async def _load_plain_variables(context: RequestContext, job: JobDocument) -> JsonObject:
    """Return the job's variables that a tool declares as plain. They say whose job it is."""
    runs, org = context.forms.runs, context.caller.org
    variables = await runs.encryptor.decrypt_variables(
        org, get_encryption_context(job["_id"]), job["variables"]
    )
    if not variables:
        return {}
    snapshot = runs.tools.catalog.get_snapshot(org)
    jobs = context.forms.jobs
    steps = (await jobs.load_input(await jobs.get_job(job["_id"], None))).plan.steps
    roots = filter(None, (snapshot.get_tool(step.tool) for step in steps if step.type == "tool"))
    tools = list_reachable_tools(snapshot, roots, lambda *_: True)
    return select_plain_variables(snapshot, variables, tools)


async def read_output(context: RequestContext, arguments: ReadOutputArguments) -> JsonObject:
    # Read the status first: if the job has ended by then, its output is complete.
    job, outputs = await get_accessible_job(context, arguments.id), context.forms.jobs.outputs
    excerpt = await outputs.read_from_offset(arguments.id, arguments.offset)
    has_more = bool(excerpt.text) and excerpt.end < await outputs.get_size(arguments.id)
    state = {"status": job["status"], "step": job["step"]}
    is_done = job["status"] not in OPEN_STATUSES and not has_more
    return {
        "output": excerpt.text,
        "offset": excerpt.end,
        "more": has_more,
        "done": is_done,
        **state,
    }


async def read_form_data(context: RequestContext, arguments: ById) -> JsonObject:
    job = await get_accessible_job(context, arguments.id, None)
    values = (await context.forms.jobs.load_input(job)).payload.values if "kept" in job else None
    if values is None:
        raise FormError("no_form_data", "This job stored no form values.")
    visible_values: JsonObject = (
        values if is_launched_by(context, job) else mask_secret_keys(values)
    )
    return visible_values


async def _list_matching_jobs(
    context: RequestContext, access_query: Document, arguments: ListJobsArguments
) -> JsonObject:
    filters = arguments.model_dump(include={"status"}, exclude_none=True)
    if arguments.form is not None:
        # A BSON regex cannot contain a null character.
        pattern = re.escape(arguments.form).replace("\0", r"\x00")
        filters["form"] = {"$regex": f"^{pattern}$", "$options": "i"}
    filters |= {"parent_id": None, "_id": {"$lt": arguments.before or 2**53}}
    cursor = context.forms.jobs.records.find(
        {"$and": [access_query, filters]},
        SUMMARY_PROJECTION,
        sort=[("_id", -1)],
        limit=arguments.records,
    )
    jobs = await cursor.to_list(None)
    return build_list_response([await serialize_job_summary(context, job) for job in jobs])


def build_list_response(records: list[JsonObject]) -> JsonObject:
    return {"count": len(records), "records": records}


TOOLS: list[FormTool[Any]] = [
    FormTool(
        name=operations.SUBMIT_JOB.name,
        handler=submit_job,
        arguments=SubmitJobRequest,
        find_launch=find_submitted_launch,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="launch_job",
        starts_job=lambda _: True,
    ),
    FormTool(
        name=operations.LAUNCH_FROM_CHAT,
        handler=launch_from_chat,
        arguments=ChatLaunchArguments,
        find_launch=find_launch,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="launch_job",
        starts_job=lambda _: True,
    ),
    FormTool(
        name=operations.RESUBMIT_JOB.name,
        handler=resubmit_job,
        arguments=RelaunchJobArguments,
        find_launch=find_relaunch,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="relaunch_job",
        starts_job=lambda arguments: not arguments.preview,
    ),
    FormTool(
        name=operations.LIST_JOBS.name,
        handler=list_jobs,
        arguments=ListJobsArguments,
        policy_name="get_job",
    ),
    FormTool(
        name=operations.LIST_APPROVALS.name,
        handler=list_approvals,
        arguments=ListJobsArguments,
        policy_name="get_job",
    ),
    FormTool(
        name=operations.READ_JOB.name,
        handler=read_job,
        arguments=ReadJobArguments,
        policy_name="get_job",
    ),
    FormTool(
        name=operations.READ_OUTPUT.name,
        handler=read_output,
        arguments=ReadOutputArguments,
        policy_name="get_job",
    ),
    FormTool(
        name=operations.READ_FORM_DATA.name,
        handler=read_form_data,
        arguments=ById,
        policy_name="get_job",
    ),
]
