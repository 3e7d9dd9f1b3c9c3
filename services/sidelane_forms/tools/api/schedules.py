"""Schedules as records, with their extra vars as YAML text."""

import asyncio
from typing import Any

import yaml
from pydantic.alias_generators import to_snake

from sidelane_contracts.forms_api import operations
from sidelane_contracts.forms_api.arguments import ById
from sidelane_contracts.forms_api.requests import (
    AddFormScheduleRequest,
    EditFormScheduleRequest,
    LaunchFormScheduleRequest,
)
from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.schedules import (
    SCHEDULE_ROLE_OPTIONS,
    FormSchedules,
    get_run_as_user,
    has_lost_secrets,
    is_planned,
)
from sidelane_forms.js_values import JsonObject, to_json
from sidelane_forms.redaction import NOLOG
from sidelane_forms.tools.api.jobs import build_list_response
from sidelane_forms.tools.base import DESTRUCTIVE_ANNOTATIONS, FormTool
from sidelane_forms.tools.schedules import (
    FormFilterArguments,
    build_scheduled_request,
    get_masked_vars,
)


class EditScheduleArguments(EditFormScheduleRequest, ById):
    model_config = EditFormScheduleRequest.model_config


class RunNowArguments(LaunchFormScheduleRequest, ById):
    pass


async def add_schedule(context: RequestContext, arguments: AddFormScheduleRequest) -> JsonObject:
    schedules, timing = FormSchedules(context), arguments.timing
    request = await build_scheduled_request(context, arguments.form, arguments.extra_vars or {})
    view = await schedules.create_schedule(
        arguments.name, timing["cron"], timing["run_at"], *request, arguments.timezone
    )
    return await _serialize_record(context, schedules, view)


async def edit_schedule(context: RequestContext, arguments: EditScheduleArguments) -> JsonObject:
    schedules = FormSchedules(context)
    view = await schedules.get_schedule(arguments.id)
    previous = view["request"]["form"], get_masked_vars(view)
    form, extra_vars = arguments.form or previous[0], arguments.extra_vars
    updated, request = (form, previous[1] if extra_vars is None else extra_vars), None
    if updated != previous:
        if is_planned(view):
            raise FormError("invalid_request", "A planned run's form and values cannot be changed.")
        if NOLOG in to_json(updated[1]):
            message = f"With another form or extra_vars, send each secret in place of {NOLOG}."
            raise FormError("invalid_request", message)
        request = await build_scheduled_request(context, *updated)
    body = {
        "name": arguments.name,
        "enabled": arguments.enabled,
        "timezone": arguments.timezone,
        **arguments.timing,
    }
    if is_planned(view) and body["cron"]:
        raise FormError("invalid_request", "A planned run is for one time, so it takes no cron.")
    if body["run_at"]:
        await context.forms.uploads.extend_retention(
            view["request"].get("uploads", []), body["run_at"]
        )
    body = {name: value for name, value in body.items() if value is not None}
    return await _serialize_record(
        context, schedules, await schedules.update_schedule(view, body, request)
    )


async def list_schedule_records(
    context: RequestContext, arguments: FormFilterArguments
) -> JsonObject:
    schedules = FormSchedules(context)
    views = await schedules.list_schedules(arguments.form)
    return build_list_response(
        await asyncio.gather(*(_serialize_record(context, schedules, view) for view in views))
    )


async def read_schedule(context: RequestContext, arguments: ById) -> JsonObject:
    schedules = FormSchedules(context)
    return await _serialize_record(
        context, schedules, await schedules.get_schedule(arguments.id), with_output=True
    )


async def launch_schedule(context: RequestContext, arguments: RunNowArguments) -> JsonObject:
    schedules = FormSchedules(context)
    view = await schedules.get_schedule(arguments.id)
    await schedules.run_now(view, arguments.run_as)
    return {"message": f"Schedule {arguments.id} was queued. It runs as {get_run_as_user(view)}."}


async def _serialize_record(
    context: RequestContext,
    schedules: FormSchedules,
    view: JsonObject,
    *,
    with_output: bool = False,
) -> JsonObject:
    serialized = await schedules.serialize_schedule(view, with_output=with_output)
    record = {to_snake(name): value for name, value in serialized.items()}
    masked_vars = get_masked_vars(view)
    yaml_text = (
        yaml.safe_dump(masked_vars, sort_keys=False, allow_unicode=True) if masked_vars else ""
    )
    return record | {
        "enabled": view["enabled"],
        "is_own": schedules.is_owner(view),
        "may_edit": context.can_call_tool("create_schedule"),
        "may_launch": context.can_call_tool("launch_job") and not has_lost_secrets(view),
        "extra_vars": yaml_text,
        "queue_id": view["last_run_id"],
    }


TOOLS: list[FormTool[Any]] = [
    FormTool(
        name=operations.ADD_SCHEDULE.name,
        handler=add_schedule,
        arguments=AddFormScheduleRequest,
        role_options=("allowScheduledJobs",),
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="create_schedule",
    ),
    FormTool(
        name=operations.EDIT_SCHEDULE.name,
        handler=edit_schedule,
        arguments=EditScheduleArguments,
        role_options=SCHEDULE_ROLE_OPTIONS,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="create_schedule",
    ),
    FormTool(
        name=operations.LAUNCH_SCHEDULE.name,
        handler=launch_schedule,
        arguments=RunNowArguments,
        role_options=SCHEDULE_ROLE_OPTIONS,
        annotations=DESTRUCTIVE_ANNOTATIONS,
        policy_name="launch_job",
        starts_job=lambda _: True,
    ),
    FormTool(
        name=operations.LIST_SCHEDULE_RECORDS.name,
        handler=list_schedule_records,
        arguments=FormFilterArguments,
        role_options=SCHEDULE_ROLE_OPTIONS,
        policy_name="list_schedules",
    ),
    FormTool(
        name=operations.READ_SCHEDULE.name,
        handler=read_schedule,
        arguments=ById,
        role_options=SCHEDULE_ROLE_OPTIONS,
        policy_name="get_schedule",
    ),
]
