"""Creating, changing and deleting a schedule."""

from datetime import timedelta
from typing import Any, Literal

from pydantic_core import from_json
from pymongo.errors import DuplicateKeyError

from sidelane_contracts.base import Empty
from sidelane_contracts.events import DeclarationChanged
from sidelane_contracts.runs import RunFilter
from sidelane_contracts.schedules import (
    SCHEDULE_DUE_SOON,
    NewSchedule,
    Schedule,
    ScheduleEdit,
    ScheduleRef,
    ScheduleRequester,
    list_references,
)
from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors, make_validation_error
from sidelane_core.etag import require_version_match
from sidelane_core.parsing import parse_model
from sidelane_runtime.identity import load_current_caller
from sidelane_runtime.mongo.database import get_utc_now, iterate_documents
from sidelane_runtime.records.record import generate_id
from sidelane_runtime.settings import load_settings
from sidelane_scheduler.schedules.documents import ScheduleChanges, ScheduleDocument, StoredEditor
from sidelane_scheduler.schedules.kinds import RequestKind, ScheduleContext
from sidelane_scheduler.schedules.recurrence import check_timing, get_next_due_time
from sidelane_scheduler.schedules.registry import detect_request_kind
from sidelane_scheduler.schedules.repository import (
    READ_ONLY_FIELDS,
    ScheduleRepository,
    get_schedule_owner,
)
from sidelane_scheduler.schedules.variables import SECRETS_FIELD, parse_secret_changes
from sidelane_scheduler.settings import ScheduleSettings

_MAX_UPDATE_ATTEMPTS = 5
_MAX_RECORDED_EDITORS = 100
_TIMING_FIELDS = {"cron", "run_at", "timezone", "enabled"}
_DUE_SOON_WINDOW = timedelta(seconds=2)
# Time before a triggered planned run can be evicted, since its job may not have started.
_MIN_EVICTION_AGE = timedelta(hours=1)


class ScheduleEditor:
    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository
        self._runtime = repository.runs.runtime
        self._max_form_schedules = load_settings(ScheduleSettings).max_form_schedules

    async def create_schedule(self, request: NewSchedule) -> ScheduleDocument:
        defaults = _build_empty_document(request.asker.org)
        body = {"name": defaults["_id"]} | from_json(request.body.reveal())
        document: ScheduleDocument = {
            **defaults,
            **await self._build_changes(request.asker, defaults, None, body),
        }
        document = {
            **document,
            **await self._repository.variable_store.encrypt_secrets(document, request.secrets),
        }
        if document["kind"] == "form":
            await self._enforce_form_quota(request.asker)
        try:
            await self._repository.schedules.insert_one(document)
        except DuplicateKeyError:
            raise _make_name_conflict_error() from None
        await self._publish_change(request.asker, document, "created")
        return document

    async def update_schedule(self, edit: ScheduleEdit) -> ScheduleDocument:
        for _ in range(_MAX_UPDATE_ATTEMPTS):
            document = await self._repository.find_schedule(edit)
            require_version_match(document["version"], edit.if_match)
            # Read-only fields are ignored, so that a GET response is a valid update body.
            body = {
                k: v for k, v in from_json(edit.body.reveal()).items() if k not in READ_ONLY_FIELDS
            }
            changes = await self._build_changes(
                edit.asker, document, await self._repository.load_spec(document), body
            )
            if edit.secrets is not None:
                changes |= await self._repository.variable_store.encrypt_secrets(
                    document, edit.secrets
                )
            unchanged = {
                "_id": document["_id"],
                "version": document["version"],
                "last_due": document["last_due"],
            }
            try:
                result = await self._repository.schedules.update_one(unchanged, {"$set": changes})
            except DuplicateKeyError:
                raise _make_name_conflict_error() from None
            if result.matched_count:
                document = {**document, **changes}
                await self._publish_change(edit.asker, document, "updated")
                return document
        raise ServiceError("stale", "This schedule was modified concurrently. Retry the request.")

    async def validate_patch(
        self, requester: ScheduleRequester, document: ScheduleDocument | None, body: dict[str, Any]
    ) -> None:
        """Raise if `body` cannot update `document`, or create a schedule if that is None."""
        previous = await self._repository.load_spec(document) if document else None
        document = document or _build_empty_document(requester.org)
        await self._build_changes(requester, document, previous, body)

    async def delete_schedule(self, request: ScheduleRef) -> None:
        """Delete the schedule `request.ref` and cancel its queued runs. Running runs continue."""
        document, runs = await self._repository.find_schedule(request), self._repository.runs
        require_version_match(document["version"], request.if_match)
        await self._repository.schedules.delete_one({"_id": document["_id"]})
        queued_filter = RunFilter(schedule=document["_id"], status="queued", limit=1000)
        for run in (await runs.list_runs(document["org"], queued_filter)).runs:
            await runs.cancel_run(run)
        await self._publish_change(request.asker, document, "deleted")

    async def _enforce_form_quota(self, requester: ScheduleRequester) -> None:
        """Evict a past schedule of `requester`, or raise. Other kinds need the scope `manage`."""
        schedules, limit = self._repository.schedules, self._max_form_schedules
        owner_query = {
            "org": requester.org,
            "kind": "form",
            "owner.user": requester.user,
            "owner.key": requester.key,
        }
        if await schedules.count_documents(owner_query, limit=limit) < limit:
            return
        evictable_query = owner_query | {
            "next_run_at": None,
            "last_due": {"$lt": get_utc_now() - _MIN_EVICTION_AGE},
        }
        async for document in iterate_documents(
            schedules.find(evictable_query, ["org", "text"], sort=[("last_due", 1)])
        ):
            if (await self._repository.load_spec(document)).enabled:
                await self.delete_schedule(ScheduleRef(asker=requester, ref=document["_id"]))
                return
        message = f"One user or key may have {limit} planned runs and form schedules. Delete one."
        raise ServiceError("conflict", message)

    async def _build_changes(
        self,
        requester: ScheduleRequester,
        document: ScheduleDocument,
        previous: Schedule | None,
        body: dict[str, Any],
    ) -> ScheduleChanges:
        """Validate `body`, and return the fields of `document` that it sets."""
        raw_secrets = body.pop(SECRETS_FIELD, None)
        secrets, updated_at = parse_secret_changes(raw_secrets), get_utc_now()
        if raw_secrets:
            await self._repository.variable_store.require_stored(
                document, raw_secrets.keys() - secrets.keys()
            )
        spec = _apply_patch(previous, body)
        check_timing(spec, previous, updated_at)
        kind = detect_request_kind(spec.request)
        request_variables = spec.request.pop(kind.variables_field, None)
        limit = self._runtime.settings.max_declaration_bytes
        if len(spec.model_dump_json().encode()) > limit:
            raise ServiceError("too_large", f"A schedule may be at most {limit} bytes.", "body")
        changes: ScheduleChanges = {"name": spec.name, "kind": kind.name}
        changes |= {"version": document["version"] + 1, "updated_at": updated_at}
        if "request" in body:
            # Runs use the permissions of the last caller who set `request`.
            changes["owner"] = {
                "key": requester.key,
                "user": requester.user,
                "entrance": requester.entrance,
                "validated": requester.validated,
                "end_user": requester.end_user,
            }
            request_variables = {} if request_variables is None else request_variables
        if "request" in body or secrets:
            changes |= await self._build_variable_changes(
                {**document, **changes}, spec, previous, kind, request_variables, secrets
            )
        if "request" in body and requester.key and _may_use_tools(spec.request):
            caller = await load_current_caller(
                self._runtime.registry, requester.org, requester.key, "schedule"
            )
            changes["saved_policy"] = caller.tools
        if not previous or any(getattr(previous, f) != getattr(spec, f) for f in _TIMING_FIELDS):
            due_at = get_next_due_time(spec, updated_at, document["last_due"])
            changes |= {"next_run_at": due_at, "wake_at": due_at}
            if previous and due_at:
                # Setting the time causes the runs, so these users may not approve their jobs.
                editor: StoredEditor = {"key": requester.key, "user": requester.user}
                others = [entry for entry in document.get("rescheduled_by", ()) if entry != editor]
                changes["rescheduled_by"] = [*others, editor][-_MAX_RECORDED_EDITORS:]
        # Last, because its summary needs a validated request.
        return changes | await self._repository.encrypt_spec(document, spec)

    async def _build_variable_changes(
        self,
        document: ScheduleDocument,
        spec: Schedule,
        previous: Schedule | None,
        kind: RequestKind,
        request_variables: object,
        secrets: dict[str, Any],
    ) -> ScheduleChanges:
        variable_store = self._repository.variable_store
        # Sync first, so that a name that was just declared secret is treated as secret.
        await self._runtime.registry.sync()
        variables = await variable_store.merge_variables(
            document, request_variables, secrets, f"request.{kind.variables_field}"
        )
        # Removing a secret must always succeed, even if the tool requires it.
        removes_secret = not variables.names >= set(document["secret_names"])
        try:
            if request_variables is not None or any(
                value is not None for value in secrets.values()
            ):
                scheduled = ScheduleContext(
                    self._repository.runs, get_schedule_owner(document), spec, variables
                )
                is_unchanged = previous is not None and previous.request == spec.request
                await kind.validate_request(scheduled._replace(is_request_unchanged=is_unchanged))
        except ServiceError as error:
            if not (removes_secret and error.code == "variable_missing"):
                raise _prefix_error_fields(error) from None
        # The same request may set a plain value under a removed secret's name.
        secret_names = [name for name in document["secret_names"] if name not in secrets]
        entered_names = [name for name, value in secrets.items() if value is not None]
        return await variable_store.encrypt_variables(
            document | {"secret_names": secret_names}, variables, entered_names
        )

    async def _publish_change(
        self,
        requester: ScheduleRequester,
        document: ScheduleDocument,
        action: Literal["created", "updated", "deleted"],
    ) -> None:
        event = DeclarationChanged(
            key=requester.key,
            action=action,
            collection="schedules",
            id=document["_id"],
            name=document["name"],
            version=document["version"],
        )
        self._runtime.events.emit_event(requester.org, event)
        if document["wake_at"] and document["wake_at"] < get_utc_now() + _DUE_SOON_WINDOW:
            await self._runtime.bus.publish_broadcast(SCHEDULE_DUE_SOON, Empty())


def _build_empty_document(org: str) -> ScheduleDocument:
    return {
        "_id": generate_id("sch"),
        "org": org,
        "version": 0,
        "created_at": get_utc_now(),
        "last_due": None,
        "last_run_id": None,
        "secret_names": [],
        "secret_values": {},
        "plain_values": {},
    }


def _apply_patch(previous: Schedule | None, body: dict[str, Any]) -> Schedule:
    """Replace each field of `previous` that is in `body`. A null restores the field's default."""
    fields = previous.model_dump() if previous else {}
    if body.get("cron") is not None or body.get("run_at") is not None:
        fields |= {"cron": None, "run_at": None}
    return parse_model(Schedule, {name: v for name, v in (fields | body).items() if v is not None})


def _may_use_tools(request: dict[str, Any]) -> bool:
    # `model` can name an agent.
    return bool(list_references(request)) or "model" in request


def _prefix_error_fields(error: ServiceError) -> ServiceError:
    if error.code == "not_found":
        return make_validation_error("request", error.message)
    if error.status != 422:
        return error
    problems = [
        ErrorDetail(f"request.{problem.field}".rstrip("."), problem.message)
        for problem in error.field_errors
    ]
    return combine_errors(error.code, problems)


def _make_name_conflict_error() -> ServiceError:
    return ServiceError("conflict", "Another schedule has this name.", "name")
