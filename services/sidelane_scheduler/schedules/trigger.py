"""Submission of a schedule's runs."""

from datetime import datetime

from sidelane_contracts.schedules import (
    NOT_STARTED,
    NotStarted,
    ScheduleRequester,
    TriggerScheduleRequest,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_runs import RunRecord, is_transient
from sidelane_runtime.telemetry.tracing import Span
from sidelane_scheduler.schedules.documents import ScheduleChanges, ScheduleDocument
from sidelane_scheduler.schedules.kinds import ScheduleContext, to_run_owner
from sidelane_scheduler.schedules.permissions import require_permissions
from sidelane_scheduler.schedules.registry import REQUEST_KINDS
from sidelane_scheduler.schedules.repository import (
    ScheduleRepository,
    get_schedule_owner,
)

# One running run and one queued run.
_MAX_OPEN_RUNS = 2
_BUSY_MESSAGE = "This schedule already has one running run and one queued run."


async def trigger_manually(
    repository: ScheduleRepository, request: TriggerScheduleRequest
) -> RunRecord:
    document, key = await repository.find_schedule(request), request.idempotency_key
    owner = to_run_owner(get_schedule_owner(document))
    principal = "/".join(filter(None, (str(request.asker.key), request.asker.end_user)))
    idempotency_key = f"now {principal} {key}" if key else None
    if idempotency_key and (
        existing_run := await repository.runs.find_existing_run(
            owner, idempotency_key, document["_id"]
        )
    ):
        return existing_run
    if await _is_busy(repository, document):
        raise ServiceError("conflict", _BUSY_MESSAGE)
    run = await _submit_run(repository, document, idempotency_key, request.asker)
    await repository.schedules.update_one(
        {"_id": document["_id"]}, {"$set": ScheduleChanges(last_run_id=run.id)}
    )
    return run


async def trigger_schedule(
    repository: ScheduleRepository, document: ScheduleDocument, due_at: datetime
) -> RunRecord:
    """Submit the run of `document` for `due_at`. Repeated calls return the same run."""
    idempotency_key = f"due {due_at.isoformat()}"
    with Span("fire schedule"):
        try:
            if not await _is_busy(repository, document):
                return await _submit_run(repository, document, idempotency_key)
            cause = NotStarted(code="skipped", message=_BUSY_MESSAGE)
        except ServiceError as error:
            if is_transient(error) or error.code in ("outcome_unknown", "timeout"):
                raise
            cause = NotStarted(code=error.code, message=error.summary)
        return await _submit_failed_run(repository, document, idempotency_key, cause)


async def _submit_failed_run(
    repository: ScheduleRepository,
    document: ScheduleDocument,
    idempotency_key: str | None,
    cause: NotStarted,
) -> RunRecord:
    owner, schedule_id = to_run_owner(get_schedule_owner(document)), document["_id"]
    # An earlier attempt may have submitted a run, possibly for another version of the schedule.
    if idempotency_key and (
        existing_run := await repository.runs.find_existing_run(owner, idempotency_key, schedule_id)
    ):
        return existing_run
    return await repository.runs.submit_run(
        owner,
        NOT_STARTED,
        cause,
        Variables(),
        idempotency_key=idempotency_key,
        schedule=schedule_id,
    )


async def _is_busy(repository: ScheduleRepository, document: ScheduleDocument) -> bool:
    if document["last_run_id"] is None or (await repository.load_spec(document)).allow_overlap:
        return False
    return await repository.runs.count_open_by_concurrency_key(document["_id"]) >= _MAX_OPEN_RUNS


async def _submit_run(
    repository: ScheduleRepository,
    document: ScheduleDocument,
    idempotency_key: str | None,
    triggered_by: ScheduleRequester | None = None,
) -> RunRecord:
    variables, secrets = (
        await repository.variable_store.load_all_variables(document),
        await repository.variable_store.load_secrets(document),
    )
    spec = await repository.load_spec(document)
    editors = tuple(
        ScheduleRequester(org=document["org"], key=editor["key"], user=editor["user"])
        for editor in document.get("rescheduled_by", ())
    )
    context = ScheduleContext(
        repository.runs, get_schedule_owner(document), spec, variables, editors, triggered_by
    )
    options = {"secrets": secrets, "idempotency_key": idempotency_key, "schedule": document["_id"]}
    try:
        await require_permissions(context, document)
    except ServiceError as error:
        if error.code not in ("forbidden", "unauthenticated"):
            raise
        return await _submit_failed_run(
            repository,
            document,
            idempotency_key,
            NotStarted(code=error.code, message=error.summary),
        )
    concurrency_key = None if spec.allow_overlap else document["_id"]
    return await REQUEST_KINDS[document["kind"]].submit_run(
        context, options | {"concurrency_key": concurrency_key}
    )
