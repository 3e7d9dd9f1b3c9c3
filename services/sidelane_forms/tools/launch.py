"""`launch_job`, `relaunch_job` and `get_job`."""

from typing import Any

from pydantic import Field

from sidelane_contracts.forms_api.arguments import ById
from sidelane_contracts.forms_api.requests import LaunchOptions, RelaunchJobRequest
from sidelane_forms.context import RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.access import (
    get_accessible_job,
    serialize_job_details,
)
from sidelane_forms.jobs.launch import create_and_queue_job, describe_approval
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.pinning import VerifiedPayload, find_approved_preview, verify_payload
from sidelane_forms.jobs.previews import record_preview
from sidelane_forms.jobs.relaunch_rules import can_replay, get_relaunchable_form
from sidelane_forms.jobs.submission import (
    FormSubmission,
    verify_payload_hash,
)
from sidelane_forms.js_values import JsonObject
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, Launch, McpFormTool
from sidelane_forms.tools.resolve import FormValuesArguments


class ApprovalArguments(LaunchOptions):
    def require_permissions(self, context: RequestContext) -> None:
        if self.verbose:
            context.require_option("allowVerboseMode", "verbose")

    async def verify_payload(
        self, submission: FormSubmission, payload: JobPayload
    ) -> VerifiedPayload:
        approved_preview = await find_approved_preview(submission, self.expected_payload_hash)
        return await verify_payload(submission, payload, approved_preview)


class LaunchJobArguments(ApprovalArguments, FormValuesArguments):
    async def verify_submission(
        self, context: RequestContext
    ) -> tuple[FormSubmission, VerifiedPayload, JsonObject]:
        """Return the submission, its verified payload and the common response fields."""
        submission = await self.build_submission(context)
        self.require_permissions(context)
        if submission.form.spec.wizard and not context.over_rest:
            raise FormError("unsupported", "A wizard is launched from the browser.")
        if self.stored_job and self.expected_payload_hash is None:
            message = "With storedJob, send resolve_field's payloadHash as expectedPayloadHash."
            raise FormError("invalid_request", message)
        verified = await self.verify_payload(submission, await submission.build_payload())
        response = {"form": self.form, "payloadHash": verified.payload_hash}
        return submission, verified, response | {"warnings": submission.warnings}


class RelaunchJobArguments(RelaunchJobRequest, ApprovalArguments, ById):
    def is_replay(self, context: RequestContext, form: Form, added_vars: JsonObject) -> bool:
        return not self.values and can_replay(context, form, added_vars)


class GetJobArguments(ById):
    tail: int | None = Field(None, ge=0, lt=2**31, description="Only the last lines of the output.")


async def find_launch(context: RequestContext, arguments: LaunchJobArguments) -> Launch:
    return Launch(context.get_form(arguments.form), arguments.expected_payload_hash is None)


async def find_relaunch(context: RequestContext, arguments: RelaunchJobArguments) -> Launch | None:
    if arguments.preview:
        return None
    job = await get_accessible_job(context, arguments.id, None)
    form = get_relaunchable_form(context, job)
    job_input = await context.forms.jobs.load_input(job)
    is_replay = arguments.is_replay(context, form, job_input.added_vars)
    return Launch(form, not is_replay and arguments.expected_payload_hash is None)


async def launch_job(context: RequestContext, arguments: LaunchJobArguments) -> JsonObject:
    submission, verified, response = await arguments.verify_submission(context)
    job_id = await create_and_queue_job(
        context, submission.form, verified.payload, verbose=arguments.verbose
    )
    return {"id": job_id, **response, **describe_approval(submission.form)}


async def relaunch_job(context: RequestContext, arguments: RelaunchJobArguments) -> JsonObject:
    job = await get_accessible_job(context, arguments.id, None)
    form = get_relaunchable_form(context, job)
    arguments.require_permissions(context)
    job_input = await context.forms.jobs.load_input(job)
    payload, warnings = job_input.payload, list[str]()
    is_replay = arguments.is_replay(context, form, job_input.added_vars)
    if is_replay:
        payload_hash = await verify_payload_hash(
            context, form, payload, arguments.expected_payload_hash
        )
    else:
        submission, payload = await _resolve_with_changes(
            context, form, payload, arguments.values or {}
        )
        warnings = submission.warnings
        if arguments.preview:
            payload_hash = await verify_payload_hash(
                context, form, payload, arguments.expected_payload_hash
            )
            await record_preview(submission, payload_hash)
        else:
            payload, payload_hash, _ = await arguments.verify_payload(submission, payload)
    response = {"payloadHash": payload_hash, "warnings": warnings}
    if arguments.preview:
        masked = payload.redacted if payload.values is None else payload.masked
        preview = {"modeledExtravars": masked, "credentials": payload.credentials}
        return {
            "job": arguments.id,
            "form": form.name,
            "replayed": is_replay,
            **preview,
            **response,
        }
    added_vars = {k: v for k, v in job_input.added_vars.items() if is_replay and k != "__verbose__"}
    job_id = await create_and_queue_job(
        context,
        form,
        payload,
        verbose=arguments.verbose,
        added_vars=added_vars,
        relaunch_of=arguments.id,
    )
    return {"id": job_id, "relaunchOf": arguments.id, **response, **describe_approval(form)}


async def get_job(context: RequestContext, arguments: GetJobArguments) -> JsonObject:
    return await serialize_job_details(
        context, await get_accessible_job(context, arguments.id, {"kept": False}), arguments.tail
    )


async def _resolve_with_changes(
    context: RequestContext, form: Form, previous_payload: JobPayload, changes: JsonObject
) -> tuple[FormSubmission, JobPayload]:
    if previous_payload.values is None:
        message = "This job stored no form values, so it can only be replayed without changes."
        raise FormError("no_form_data", message)
    if changes and form.spec.wizard:
        raise FormError("unsupported", "A wizard's job can only be replayed without changes.")
    submission = FormSubmission(
        context,
        form,
        previous_payload.values | changes,
        inherited_upload_ids=previous_payload.uploads,
    )
    resolution = await submission.resolve_fields()
    if password_fields := resolution.password_fields:
        field_names = ", ".join(password_fields)
        message = f"Passwords are not stored with the values, and the form shows {field_names}."
        raise FormError("unsupported", message, passwordFields=password_fields)
    return submission, await submission.build_payload(resolution)


TOOLS: list[McpFormTool[Any]] = [
    McpFormTool(
        name="launch_job",
        description="Launch a complete form, and get the job's id. Show the person "
        "modeledExtravars from resolve_field first, and pass the payloadHash that they approved "
        "as expectedPayloadHash.",
        schema_title="Launching",
        handler=launch_job,
        arguments=LaunchJobArguments,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        accepts_variables=True,
        starts_job=lambda _: True,
        find_launch=find_launch,
    ),
    McpFormTool(
        name="relaunch_job",
        description="Launch a job again, as a new job. `values` are laid over those that it had; "
        "without them it is replayed as it ran. Call it with `preview` first, and then with the "
        "approved hash.",
        schema_title="Relaunching",
        handler=relaunch_job,
        arguments=RelaunchJobArguments,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        accepts_variables=True,
        starts_job=lambda arguments: not arguments.preview,
        find_launch=find_relaunch,
    ),
    McpFormTool(
        name="get_job",
        description="Get a job's status and its output so far. It has ended unless the status is "
        "`running`, or `approve` while it waits for a person's approval.",
        schema_title="Reading",
        handler=get_job,
        arguments=GetJobArguments,
    ),
]
