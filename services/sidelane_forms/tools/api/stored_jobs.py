"""Stored jobs as records, with their values as JSON text."""

from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.forms_api import operations
from sidelane_contracts.forms_api.arguments import Arguments, ById
from sidelane_contracts.forms_api.requests import AddStoredJobRequest, EditStoredJobRequest
from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import StoredJobDocument
from sidelane_forms.jobs.stored_jobs import StoredJobs, is_stored_job_owner
from sidelane_forms.js_values import JsonObject
from sidelane_forms.redaction import mask_secret_keys
from sidelane_forms.tools.api.jobs import build_list_response
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, FormTool
from sidelane_forms.tools.stored_jobs import ADDITIVE_ANNOTATIONS, STORED_JOB_ROLE_OPTIONS


class FormNameFilterArguments(Arguments):
    form_name: str | None = None


class EditStoredJobArguments(EditStoredJobRequest, ById):
    model_config = EditStoredJobRequest.model_config


async def add_stored_job(context: RequestContext, arguments: AddStoredJobRequest) -> JsonObject:
    document, _ = await StoredJobs(context).save_job(
        context.get_form(arguments.form_name),
        arguments.name,
        arguments.form_data,
        arguments.description or "",
        arguments.expires_at,
    )
    return _serialize_record(context, document)


async def edit_stored_job(context: RequestContext, arguments: EditStoredJobArguments) -> JsonObject:
    stored_jobs = StoredJobs(context)
    existing = await stored_jobs.get_job(arguments.id)
    if not is_stored_job_owner(context, existing):
        raise FormError("access_denied", "Only its owner can change a stored job.")
    document, _ = await stored_jobs.save_job(
        context.get_form(existing["form"]),
        arguments.name or existing["name"],
        from_json(existing["values"]) if arguments.form_data is None else arguments.form_data,
        existing["description"] if arguments.description is None else arguments.description,
        arguments.expires_at
        if "expires_at" in arguments.model_fields_set
        else existing["expires_at"],
        existing,
    )
    return _serialize_record(context, document)


async def list_stored_records(
    context: RequestContext, arguments: FormNameFilterArguments
) -> JsonObject:
    documents = await StoredJobs(context).list_jobs(arguments.form_name)
    return build_list_response([_serialize_record(context, document) for document in documents])


async def read_stored_job(context: RequestContext, arguments: ById) -> JsonObject:
    return _serialize_record(context, await StoredJobs(context).get_job(arguments.id))


def _serialize_record(context: RequestContext, document: StoredJobDocument) -> JsonObject:
    record: JsonObject = {
        "id": document["_id"],
        "form_name": document["form"],
        "username": document["user"],
        "name": document["name"],
        "description": document["description"],
        "created_at": document["created_at"],
        "expires_at": document["expires_at"],
    }
    if text := document.get("values"):
        is_owner = is_stored_job_owner(context, document)
        record["form_data"] = (
            text if is_owner else to_json(mask_secret_keys(from_json(text))).decode()
        )
    return record


TOOLS: list[FormTool[Any]] = [
    FormTool(
        name=operations.ADD_STORED_JOB.name,
        handler=add_stored_job,
        arguments=AddStoredJobRequest,
        role_options=STORED_JOB_ROLE_OPTIONS,
        annotations=ADDITIVE_ANNOTATIONS,
        policy_name="store_job",
    ),
    FormTool(
        name=operations.EDIT_STORED_JOB.name,
        handler=edit_stored_job,
        arguments=EditStoredJobArguments,
        role_options=STORED_JOB_ROLE_OPTIONS,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="store_job",
    ),
    FormTool(
        name=operations.LIST_STORED_RECORDS.name,
        handler=list_stored_records,
        arguments=FormNameFilterArguments,
        role_options=STORED_JOB_ROLE_OPTIONS,
        policy_name="list_stored_jobs",
    ),
    FormTool(
        name=operations.READ_STORED_JOB.name,
        handler=read_stored_job,
        arguments=ById,
        role_options=STORED_JOB_ROLE_OPTIONS,
        policy_name="get_stored_job",
    ),
]
