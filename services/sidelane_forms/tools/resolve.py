"""`resolve_field`."""

from typing import Any

from pydantic import Field

from sidelane_contracts.forms_api.arguments import Arguments
from sidelane_forms.context import RequestContext
from sidelane_forms.engine.resolution import DEFAULT_MAX_OPTIONS
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.previews import record_preview
from sidelane_forms.jobs.stored_jobs import StoredJobRef, StoredJobs
from sidelane_forms.jobs.submission import FormSubmission, select_form_variables
from sidelane_forms.js_values import JsonObject
from sidelane_forms.tools.base import McpFormTool


class FormValuesArguments(Arguments):
    form: str = Field(description="The form's name.")
    values: dict[str, Any] = Field(
        {},
        description="Values by field name. A choice takes a record, part of one, or the value of "
        "its valueColumn; an array of those if it is multiple.",
    )
    stored_job: StoredJobRef | None = Field(
        None, alias="storedJob", description="One of your stored jobs; `values` are laid over it."
    )

    async def build_submission(self, context: RequestContext) -> FormSubmission:
        form = context.get_form(self.form)
        if self.stored_job is None:
            return FormSubmission(context, form, self.values)
        stored_values, warnings = await StoredJobs(context).load_initial_values(
            form, self.stored_job
        )
        return FormSubmission(context, form, stored_values | self.values, warnings)


class ResolveFieldArguments(FormValuesArguments):
    field: str | None = Field(None, description="Resolve only this field and what it needs.")
    subform: str | None = Field(
        None, description="Resolve one list row or wizard step; `values` are then its values."
    )
    parent: dict[str, Any] | None = Field(None, description="With subform: the parent's values.")
    max_options: int = Field(DEFAULT_MAX_OPTIONS, alias="maxOptions", ge=0, le=5000)


async def resolve_field(context: RequestContext, arguments: ResolveFieldArguments) -> JsonObject:
    if arguments.stored_job and arguments.subform:
        raise FormError("invalid_request", "storedJob fills a whole form, so it takes no subform.")
    submission = await arguments.build_submission(context)
    form = submission.form
    resolution = await submission.resolve_fields(
        arguments.field, arguments.subform, arguments.parent
    )
    report = resolution.build_report(arguments.max_options)
    report["warnings"] += submission.warnings
    if context.over_rest and (help_texts := resolution.render_help_texts()):
        report["helpHtml"] = help_texts
    if arguments.subform:
        report |= {"form": form.name, "subform": arguments.subform}
        report["formFingerprint"] = form.fingerprint
    elif resolution.is_complete and arguments.field is None:
        variables = await select_form_variables(context, form)
        report |= await resolution.build_approval_payload(
            context.forms.compute_digest, variables.reveal()
        )
        await record_preview(submission, report["payloadHash"])
    return report


TOOLS: list[McpFormTool[Any]] = [
    McpFormTool(
        name="resolve_field",
        description="Evaluate a form for the values so far. Gives each field's status, value, "
        "options and validation errors, and what is still `missing` or `invalid`. Call it again "
        "after each answer. Once `complete`, it also gives the payload to approve and its "
        "`payloadHash`.",
        schema_title="Resolving",
        handler=resolve_field,
        arguments=ResolveFieldArguments,
        accepts_variables=True,
    ),
]
