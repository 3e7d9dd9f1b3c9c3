"""Access control for jobs, and their serialisation for responses."""

from typing import Final

from pydantic_core import from_json

from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import JobDocument, StoredRequester
from sidelane_forms.jobs.durations import get_duration_ms
from sidelane_forms.jobs.ownership import build_owner_query, get_creation_time, is_document_owner
from sidelane_forms.jobs.repository import SUMMARY_PROJECTION
from sidelane_forms.js_values import JsonObject
from sidelane_runtime.mongo.database import Document

_SUMMARY_FIELDS: Final = (
    "form",
    "target",
    "status",
    "step",
    "message",
    "start",
    "end",
    "user",
    "user_type",
    "job_type",
    "parent_id",
)


def is_launched_by(context: RequestContext, job: JobDocument) -> bool:
    return job["account"] == context.account and is_document_owner(
        context.user, job.get("user_id"), job["start"]
    )


def is_job_owner(context: RequestContext, job: JobDocument) -> bool:
    return is_launched_by(context, job) and job["private_to"] in (None, context.caller.principal)


def can_control_job(context: RequestContext, job: JobDocument) -> bool:
    """Return True if the user may abort or delete `job`."""
    return is_job_owner(context, job) or context.user.is_admin


def get_requester_name(requester: StoredRequester) -> str:
    """Return the username of `requester`, or its key id if the key has no user."""
    return str(requester["user"] or requester["key"])


def can_read_all_jobs(context: RequestContext) -> bool:
    return context.user.is_admin or context.user.is_allowed("showAllJobLogs")


def build_approvable_query(context: RequestContext) -> Document:
    """Return the query for the jobs that this user may approve or reject."""
    query: Document = {"status": "approve"}
    # An agent must not approve its own launch. The admin key is exempt, as it can create keys.
    if context.key and not context.caller.is_admin:
        query["key"] = query["requesters.key"] = {"$ne": context.caller.key}
    if context.user.is_admin:
        return query
    requested_by_others = {
        "account": {"$ne": context.account},
        "key": {"$ne": context.caller.key},
        "requesters.user": {"$ne": context.user.username},
    }
    return query | {
        "approval.roles": {"$in": context.user.roles},
        "$or": [requested_by_others, {"approval.allowSelf": True}],
    }


async def can_approve_job(context: RequestContext, job: JobDocument) -> bool:
    if job["status"] != "approve":
        return False
    query = {"_id": job["_id"], **build_approvable_query(context)}
    return bool(await context.forms.jobs.records.find_one(query, ["_id"]))


def build_visibility_query(context: RequestContext) -> Document:
    if can_read_all_jobs(context):
        return {}
    owned_query = {
        "account": context.account,
        "private_to": {"$in": [None, context.caller.principal]},
    }
    owned_query |= build_owner_query(context.user, "start")
    # Deciders and requesters are stored by username, which a deleted user may have had.
    created_at = get_creation_time(context.user)
    decided_query = {"deciders": context.account, "end": {"$not": {"$lt": created_at}}}
    conditions: list[Document] = [owned_query, decided_query, build_approvable_query(context)]
    if context.user.is_allowed("allowScheduledJobs"):
        requested_query = {"requesters.user": context.user.username, "start": {"$gte": created_at}}
        conditions.append({**requested_query, "private_to": None})
    return {"$or": conditions}


async def get_accessible_job(
    context: RequestContext, job_id: int, fields: Document | None = SUMMARY_PROJECTION
) -> JobDocument:
    """Return job `job_id` if the user may read it. A step inherits its parent's visibility."""
    jobs = context.forms.jobs
    job = await jobs.get_job(job_id, fields)
    if not (can_read_all_jobs(context) or is_job_owner(context, job)):
        query = {"_id": job["parent_id"] or job_id, **build_visibility_query(context)}
        if not await jobs.records.find_one(query, ["_id"]):
            raise FormError("access_denied", f"Your roles give no access to job {job_id}.")
    return job


async def serialize_job_summary(context: RequestContext, job: JobDocument) -> JsonObject:
    requesters = dict.fromkeys(map(get_requester_name, job.get("requesters", ())))
    trigger = job.get("triggered_by")
    return {
        "id": job["_id"],
        **{name: job[name] for name in _SUMMARY_FIELDS},
        "approval": await context.forms.jobs.cipher.decrypt_approval(job),
        "duration_ms": get_duration_ms(job),
        "requested_by": list(requesters) or [job["user"]],
        "triggered_by": get_requester_name(trigger) if trigger else None,
    }


async def serialize_job_details(
    context: RequestContext, job: JobDocument, tail: int | None
) -> JsonObject:
    jobs, steps = context.forms.jobs, []
    if job["job_type"] == "multistep":
        cursor = jobs.records.find({"parent_id": job["_id"]}, SUMMARY_PROJECTION, sort=[("_id", 1)])
        steps = [await serialize_job_summary(context, step) for step in await cursor.to_list(None)]
    output = await jobs.outputs.read_tail(job["_id"], tail)
    return {
        **await serialize_job_summary(context, job),
        "subjobs": steps,
        **from_json(await jobs.cipher.decrypt_field(job["_id"], "shown", job["shown"])),
        "output": output.text,
        "outputTruncated": output.start > 0,
        "outputOffset": output.end,
    }
