"""The four tools for stored jobs."""

from typing import Any

from pydantic import Field
from pydantic_core import from_json

from sidelane_contracts.forms_api.arguments import Arguments, ById, FutureTime, Name
from sidelane_forms.context import RequestContext
from sidelane_forms.jobs.documents import StoredJobDocument
from sidelane_forms.jobs.stored_jobs import StoredJobRef, StoredJobs, is_expired
from sidelane_forms.js_values import JsonObject
from sidelane_forms.redaction import mask_secret_keys
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, McpFormTool
from sidelane_forms.tools.schedules import FormFilterArguments

STORED_JOB_ROLE_OPTIONS = ("allowStoredJobs",)
ADDITIVE_ANNOTATIONS = DESTRUCTIVE_ANNOTATIONS | {"destructiveHint": False}


class StoreJobArguments(Arguments):
    form: str
    name: Name = Field(description="Unique among your stored jobs for this form.")
    values: dict[str, Any] = Field(description="By field name. They need not be complete.")
    description: str = Field("", max_length=4000)
    expires_at: FutureTime | None = Field(None, description="ISO 8601 with an offset or Z.")


class GetStoredJobArguments(StoredJobRef):
    form: str | None = Field(None, description="With name, in place of id.")


async def list_stored_jobs(context: RequestContext, arguments: FormFilterArguments) -> JsonObject:
    stored_jobs = StoredJobs(context)
    serialized = [
        _serialize_stored_job(stored_jobs, document)
        for document in await stored_jobs.list_jobs(arguments.form)
    ]
    return {"storedJobs": serialized, "scope": "all" if stored_jobs.can_read_all else "mine"}


async def get_stored_job(context: RequestContext, arguments: GetStoredJobArguments) -> JsonObject:
    stored_jobs = StoredJobs(context)
    document = await stored_jobs.get_job(arguments.id, arguments.form, arguments.name)
    return _serialize_stored_job(stored_jobs, document) | {
        "values": mask_secret_keys(from_json(document["values"]))
    }


async def store_job(context: RequestContext, arguments: StoreJobArguments) -> JsonObject:
    document, user_input = await StoredJobs(context).save_job(
        context.get_form(arguments.form),
        arguments.name,
        arguments.values,
        arguments.description,
        arguments.expires_at,
    )
    password_warning = (
        f"Passwords are not stored. Send them in values: {', '.join(user_input.passwords)}."
    )
    return {
        "id": document["_id"],
        "name": arguments.name,
        "form": arguments.form,
        "expiresAt": arguments.expires_at,
        "stored": list(user_input.values),
        "leftOut": {
            "passwords": user_input.passwords,
            "unknown": user_input.unknown,
            "other": user_input.other,
        },
        "warnings": [password_warning] if user_input.passwords else [],
    }


async def delete_stored_job(context: RequestContext, arguments: ById) -> JsonObject:
    document = await StoredJobs(context).delete_job(arguments.id)
    return {"id": arguments.id, "name": document["name"], "deleted": True}


def _serialize_stored_job(stored_jobs: StoredJobs, document: StoredJobDocument) -> JsonObject:
    return {
        "id": document["_id"],
        "name": document["name"],
        "description": document["description"],
        "form": document["form"],
        **({"owner": document["user"]} if stored_jobs.can_read_all else {}),
        "createdAt": document["created_at"],
        "expiresAt": document["expires_at"],
        "expired": is_expired(document),
        "usable": stored_jobs.is_usable(document),
    }


TOOLS: list[McpFormTool[Any]] = [
    McpFormTool(
        name="list_stored_jobs",
        description="List stored jobs, without their values. Pass a `usable` one as storedJob to "
        "resolve_field, launch_job or plan_job.",
        schema_title="OfForm",
        handler=list_stored_jobs,
        arguments=FormFilterArguments,
        role_options=STORED_JOB_ROLE_OPTIONS,
    ),
    McpFormTool(
        name="get_stored_job",
        description="Get a stored job with its values: by id, or by form and name among your own.",
        schema_title="Finding",
        handler=get_stored_job,
        arguments=GetStoredJobArguments,
        role_options=STORED_JOB_ROLE_OPTIONS,
    ),
    McpFormTool(
        name="store_job",
        description="Store a form's values under a name. Passwords are left out, and the answer "
        "says which.",
        schema_title="Storing",
        handler=store_job,
        arguments=StoreJobArguments,
        role_options=STORED_JOB_ROLE_OPTIONS,
        annotations=ADDITIVE_ANNOTATIONS,
    ),
    McpFormTool(
        name="delete_stored_job",
        description="Delete a stored job.",
        schema_title="ById",
        handler=delete_stored_job,
        arguments=ById,
        role_options=STORED_JOB_ROLE_OPTIONS,
        annotations=DESTRUCTIVE_ANNOTATIONS,
    ),
]
