"""`{form, extraVars}`, or `{form, values}` for a planned run. The forms service validates both."""

from typing import Any

from sidelane_contracts.forms import FORM_TIMEOUT_SECONDS
from sidelane_contracts.jobs import (
    CHECK_SCHEDULED_FORM,
    JOB,
    JobRunInput,
    Requester,
    ScheduledForm,
    ScheduledFormCheck,
)
from sidelane_contracts.schedules import ScheduleRequester
from sidelane_core.parsing import parse_model
from sidelane_runs import RunRecord
from sidelane_scheduler.schedules.kinds import RequestKind, ScheduleContext


async def _validate_request(context: ScheduleContext) -> None:
    request = parse_model(ScheduledForm, context.request)
    if not context.requester.validated:
        caller, variables = await context.get_caller(), context.variables
        check = ScheduledFormCheck(
            caller=caller,
            request=request,
            variables=variables,
            is_unchanged=context.is_request_unchanged,
        )
        await context.runs.runtime.bus.request(CHECK_SCHEDULED_FORM, check, FORM_TIMEOUT_SECONDS)


async def _submit_run(context: ScheduleContext, options: dict[str, Any]) -> RunRecord:
    request = parse_model(ScheduledForm, context.request)
    schedule_summary = context.schedule.model_dump(mode="json", include={"name", "cron", "run_at"})
    job_input = JobRunInput(
        scheduled=request,
        schedule=schedule_summary,
        rescheduled_by=list(map(_to_requester, context.rescheduled_by)),
        triggered_by=_to_requester(context.triggered_by) if context.triggered_by else None,
    )
    return await context.runs.submit_run(
        context.owner, JOB, job_input, context.variables, target=request.form, **options
    )


def _to_requester(requester: ScheduleRequester) -> Requester:
    return Requester(user=requester.user, key=requester.key)


KIND = RequestKind("form", ("form",), _validate_request, _submit_run, retains_secrets=False)
