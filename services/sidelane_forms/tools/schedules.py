"""`plan_job`, and the four tools for schedules."""

import asyncio
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import Field

from sidelane_contracts.forms_api.arguments import Arguments, ById, FutureTime, Name
from sidelane_contracts.jobs import ScheduledForm
from sidelane_forms.context import RequestContext
from sidelane_forms.jobs.launch import build_validated_plan
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.schedules import SCHEDULE_ROLE_OPTIONS, FormSchedules
from sidelane_forms.jobs.timestamps import format_run_time
from sidelane_forms.js_values import JsonObject
from sidelane_forms.redaction import mask_secret_keys
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, McpFormTool
from sidelane_forms.tools.launch import LaunchJobArguments, find_launch

_TIME_FORMAT_DESCRIPTION = "ISO 8601 with an offset or Z, such as 2030-10-15T22:00:00+02:00."


class PlanJobArguments(LaunchJobArguments):
    name: Name = Field(description="A name for this run, which no other schedule has.")
    run_at: FutureTime = Field(description=_TIME_FORMAT_DESCRIPTION)


class CreateScheduleArguments(Arguments):
    form: str
    name: Name
    cron: str | None = Field(None, description="Five fields, such as `0 22 * * 1-5`.")
    timezone: str | None = Field(
        None, description="The time zone of cron, such as `Asia/Tokyo`. Defaults to the server's."
    )
    run_at: FutureTime | None = Field(
        None, description=f"In place of cron. {_TIME_FORMAT_DESCRIPTION}"
    )
    extra_vars: dict[str, Any] = Field({}, alias="extraVars", description="What the job gets.")


class FormFilterArguments(Arguments):
    form: str | None = Field(None, description="Only those of this form.")


async def plan_job(context: RequestContext, arguments: PlanJobArguments) -> JsonObject:
    submission, (payload, payload_hash, clock_ms), response = await arguments.verify_submission(
        context
    )
    is_pinned = arguments.expected_payload_hash or not submission.form.spec.allow_payload_change
    await build_validated_plan(context, submission.form, payload, verbose=arguments.verbose)
    await context.forms.uploads.extend_retention(payload.uploads, arguments.run_at)
    masked_request = ScheduledForm(
        form=arguments.form,
        values=mask_secret_keys(payload.values),
        expectedPayloadHash=payload_hash if is_pinned else None,
        clock_ms=clock_ms if is_pinned else None,
        verbose=arguments.verbose,
        uploads=payload.uploads,
    )
    view = await FormSchedules(context).create_schedule(
        arguments.name, None, arguments.run_at, masked_request, submission.values
    )
    time_fields = format_run_time(arguments.run_at, context.forms.settings.forms_timezone)
    return {"id": view["number"], "name": view["name"], **time_fields, **response}


async def create_schedule(
    context: RequestContext, arguments: CreateScheduleArguments
) -> JsonObject:
    schedules, run_at = FormSchedules(context), arguments.run_at
    request = await build_scheduled_request(context, arguments.form, arguments.extra_vars)
    view = await schedules.create_schedule(
        arguments.name, arguments.cron, run_at, *request, arguments.timezone
    )
    time_fields = format_run_time(run_at, ZoneInfo(view["timezone"])) if run_at else {}
    return await schedules.serialize_schedule(view) | time_fields


async def list_schedules(context: RequestContext, arguments: FormFilterArguments) -> JsonObject:
    schedules = FormSchedules(context)
    serialized = await asyncio.gather(
        *map(schedules.serialize_schedule, await schedules.list_schedules(arguments.form))
    )
    return {"schedules": serialized, "scope": "all" if schedules.can_read_all else "mine"}


async def get_schedule(context: RequestContext, arguments: ById) -> JsonObject:
    schedules = FormSchedules(context)
    view = await schedules.get_schedule(arguments.id)
    serialized = await schedules.serialize_schedule(view, with_output=True)
    return serialized | {"extravars": get_masked_vars(view)}


async def delete_schedule(context: RequestContext, arguments: ById) -> JsonObject:
    schedules = FormSchedules(context)
    view = await schedules.get_schedule(arguments.id)
    await schedules.delete_schedule(view)
    return {"id": arguments.id, "name": view["name"], "deleted": True}


async def build_scheduled_request(
    context: RequestContext, name: str, extra_vars: JsonObject
) -> tuple[ScheduledForm, JsonObject]:
    form = context.get_form(name)
    payload = JobPayload.from_raw_extravars(form, extra_vars)
    await build_validated_plan(context, form, payload, verbose=False)
    return ScheduledForm(form=name, extraVars=payload.redacted), payload.extravars


def get_masked_vars(view: JsonObject) -> JsonObject:
    """Return the masked extravars of `view`, or the values of a planned run, which has none yet."""
    request = view["request"]
    masked_vars: JsonObject = mask_secret_keys(
        request.get("values") or request.get("extraVars", {})
    )
    return masked_vars


TOOLS: list[McpFormTool[Any]] = [
    McpFormTool(
        name="plan_job",
        description="Run a complete form once, later, as you. It is validated now, and again at "
        "that time, when its payload must still have the payloadHash that this returns.",
        schema_title="Planning",
        handler=plan_job,
        arguments=PlanJobArguments,
        role_options=("allowPlannedJobs",),
        annotations=DESTRUCTIVE_ANNOTATIONS,
        accepts_variables=True,
        starts_job=lambda _: True,
        find_launch=find_launch,
    ),
    McpFormTool(
        name="create_schedule",
        description="Make a schedule, recurring (cron) or for one time (run_at). It runs as the "
        "Schedule Service with extraVars as they are, without the form's validation. To run once "
        "as you, use plan_job.",
        schema_title="Scheduling",
        handler=create_schedule,
        arguments=CreateScheduleArguments,
        role_options=("allowScheduledJobs",),
        annotations=DESTRUCTIVE_ANNOTATIONS,
        accepts_variables=True,
    ),
    McpFormTool(
        name="list_schedules",
        description="List schedules and planned runs: all with allowScheduledJobs, else those "
        "that you planned.",
        schema_title="OfForm",
        handler=list_schedules,
        arguments=FormFilterArguments,
        role_options=SCHEDULE_ROLE_OPTIONS,
    ),
    McpFormTool(
        name="get_schedule",
        description="Get one schedule, with its extra vars (secrets masked) and the output of its "
        "last run.",
        schema_title="ById",
        handler=get_schedule,
        arguments=ById,
        role_options=SCHEDULE_ROLE_OPTIONS,
    ),
    McpFormTool(
        name="delete_schedule",
        description="Cancel a planned run, or delete a schedule.",
        schema_title="ById",
        handler=delete_schedule,
        arguments=ById,
        role_options=SCHEDULE_ROLE_OPTIONS,
        annotations=DESTRUCTIVE_ANNOTATIONS,
    ),
]
