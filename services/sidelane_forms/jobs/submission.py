"""Resolves a user's form values into the payload that they approve."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sidelane_core.sensitive_values import Variables
from sidelane_forms.context import RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.engine.resolution import Resolution, compute_payload_hash
from sidelane_forms.errors import FormError
from sidelane_forms.expressions.evaluator import read_clock_ms
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.plan import get_step_definitions
from sidelane_forms.js_values import JsonObject, JsonValue


@dataclass(repr=False)
class FormSubmission:
    context: RequestContext
    form: Form
    values: JsonObject
    warnings: list[str] = field(default_factory=list)
    # The upload ids of the job that is being relaunched.
    inherited_upload_ids: Collection[str] = ()
    clock_ms: int = field(default_factory=read_clock_ms)
    _used_upload_ids: set[str] = field(default_factory=set)
    _has_missing_upload: bool = False

    async def resolve_fields(
        self,
        field_name: str | None = None,
        subform: str | None = None,
        parent: JsonObject | None = None,
    ) -> Resolution:
        resolution = await self.context.forms.engine.resolve_form(
            self.form,
            self.context.user,
            self.values,
            field=field_name,
            subform=subform,
            parent=parent,
            uploads=self._find_upload,
            clock_ms=self.clock_ms,
        )
        if (
            self._has_missing_upload
            and not self.context.over_rest
            and (file_fields := resolution.file_fields)
        ):
            message = f"A file cannot be sent through this tool: {', '.join(file_fields)}."
            raise FormError("unsupported", message, fileFields=file_fields)
        return resolution

    async def build_payload(self, resolution: Resolution | None = None) -> JobPayload:
        resolution = resolution or await self.resolve_fields()
        resolution.require_complete()
        self.warnings = [*resolution.warnings, *self.warnings]
        return JobPayload.from_resolution(resolution, sorted(self._used_upload_ids))

    async def _find_upload(self, value: JsonValue) -> JsonObject | None:
        account = self.context.account if self.context.over_rest else None
        record = await self.context.forms.uploads.find_upload(
            value, account, self.context.user, self.inherited_upload_ids
        )
        if record is None:
            self._has_missing_upload = True
        else:
            self._used_upload_ids.add(record.pop("id"))
        return record


async def select_form_variables(context: RequestContext, form: Form) -> Variables:
    """Return the request's variables that the tools of `form` accept. Playbooks get none."""
    variables = Variables()
    for step in get_step_definitions(form) if context.variables else ():
        if step.get("type") == "tool":
            tool = await context.forms.runs.tools.catalog.find_tool(
                context.caller.org, str(step.get("tool"))
            )
            variables |= tool.narrow_variables(context.variables) if tool else Variables()
    return variables


async def hash_job_payload(context: RequestContext, form: Form, payload: JobPayload) -> str:
    return await compute_payload_hash(
        form.name,
        payload.extravars,
        payload.masked,
        payload.credentials,
        context.forms.compute_digest,
        (await select_form_variables(context, form)).reveal(),
    )


async def verify_payload_hash(
    context: RequestContext, form: Form, payload: JobPayload, expected: str | None
) -> str:
    actual = await hash_job_payload(context, form, payload)
    require_payload_hash(actual, expected)
    return actual


def require_payload_hash(actual: str, expected: str | None) -> None:
    if expected is not None and expected != actual:
        message = "The payload differs from the approved one. Resolve it and get a new approval."
        raise FormError(
            "payload_mismatch", message, expectedPayloadHash=expected, payloadHash=actual
        )


def is_validation_enforced(context: RequestContext, form: Form) -> bool:
    return "enforce" in (context.forms.settings.launch_validation, form.spec.launch_validation)
