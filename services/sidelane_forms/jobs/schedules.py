"""A user's access to planned runs and form schedules, which the scheduler stores."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from secrets import token_hex

from pydantic_core import from_json, to_json

from sidelane_contracts import schedules as scheduler
from sidelane_contracts.base import RawJson
from sidelane_contracts.jobs import ScheduledForm
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_forms.context import RequestContext
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import ScheduleNumberDocument
from sidelane_forms.jobs.launch import get_owner_key_id
from sidelane_forms.jobs.ownership import is_schedule_owner
from sidelane_forms.jobs.repository import SUMMARY_PROJECTION
from sidelane_forms.jobs.sequences import SCHEDULE_NUMBERS, ensure_schedule_number
from sidelane_forms.jobs.submission import select_form_variables
from sidelane_forms.js_values import JsonObject
from sidelane_runtime.mongo.database import get_utc_now

SERVICE_USER = "Schedule Service"
SCHEDULE_ROLE_OPTIONS = ("allowPlannedJobs", "allowScheduledJobs")
REQUEST_SECRET_NAME = "request"
_MAX_NAME_CHARS = 255


class FormSchedules:
    """Its methods accept and return the scheduler's view of a schedule, with `number` added."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self._store = context.forms.runtime.store
        self._numbers = self._store.collection(SCHEDULE_NUMBERS, ScheduleNumberDocument)
        self._send_request = context.forms.runtime.bus.request
        self.can_read_all = context.user.is_allowed("allowScheduledJobs")
        self._owner = scheduler.ScheduleRequester(
            org=context.caller.org,
            key=get_owner_key_id(context),
            user=context.user.username,
            end_user=context.caller.end_user,
            entrance="forms",
            validated=True,
            only_own=not self.can_read_all,
        )
        # For requests that do not change the owner. It identifies the key even if that expires.
        self._requester = self._owner.model_copy(update={"key": context.caller.key})

    async def create_schedule(
        self,
        name: str,
        cron: str | None,
        run_at: datetime | None,
        masked_request: ScheduledForm,
        unredacted_values: JsonObject,
        timezone: str | None = None,
    ) -> JsonObject:
        """Create a schedule from `masked_request`, which contains no secret.

        `unredacted_values` are its values or extra vars, including secrets.
        """
        request, secrets = await self._build_request(masked_request, unredacted_values)
        body = {
            "name": name,
            "cron": cron,
            "run_at": run_at,
            "timezone": timezone or self._context.forms.settings.forms_timezone.key,
            "request": request,
        }

        def send_body(body: JsonObject) -> Awaitable[RawJson]:
            create_request = scheduler.NewSchedule(
                asker=self._owner, body=_encode_secret(body), secrets=secrets
            )
            return self._send_request(scheduler.CREATE_SCHEDULE, create_request)

        view = await self._save_with_free_name(body, send_body)
        return view | {"number": await ensure_schedule_number(self._store, view["id"])}

    async def update_schedule(
        self, view: JsonObject, body: JsonObject, request: tuple[ScheduledForm, JsonObject] | None
    ) -> JsonObject:
        secrets = None
        if request:
            body["request"], secrets = await self._build_request(*request)
        elif "cron" in body or body.get("run_at", _parse_run_at(view)) != _parse_run_at(view):
            _require_secrets(view)

        def send_body(body: JsonObject) -> Awaitable[RawJson]:
            edit_request = scheduler.ScheduleEdit(
                asker=self._owner if request else self._requester,
                ref=view["id"],
                body=_encode_secret(body),
                secrets=secrets,
            )
            return self._send_request(scheduler.UPDATE_SCHEDULE, edit_request)

        return view | await self._save_with_free_name(body, send_body)

    async def _save_with_free_name(
        self, body: JsonObject, send_body: Callable[[JsonObject], Awaitable[RawJson]]
    ) -> JsonObject:
        """Save `body`. Its name gets a suffix if a schedule that the user cannot see has it."""
        name, username = body.get("name", ""), self._context.user.username
        suffixes = [f" ({username})", f" ({username}, {token_hex(4)})"]
        while True:
            try:
                view: JsonObject = from_json((await send_body(body)).data)
            except ServiceError as error:
                is_name_conflict = error.code == "conflict" and error.field == "name"
                if not (is_name_conflict and suffixes) or await self._is_name_visible(body["name"]):
                    raise
                suffix = suffixes.pop(0)
                body = body | {"name": name[: _MAX_NAME_CHARS - len(suffix)] + suffix}
            else:
                return view

    async def _is_name_visible(self, name: str) -> bool:
        try:
            return self._is_visible(await self._read_view(name))
        except ServiceError as error:
            if error.code != "not_found":
                raise
            return False

    async def _read_view(self, id_or_name: str) -> JsonObject:
        reference = scheduler.ScheduleRef(asker=self._owner, ref=id_or_name)
        view: JsonObject = from_json(
            (await self._send_request(scheduler.READ_SCHEDULE, reference)).data
        )
        return view

    async def get_schedule(self, number: int) -> JsonObject:
        if number_document := await self._numbers.find_one({"_id": number}):
            view = await self._read_view(number_document["schedule"])
            if self._is_visible(view):
                return view | {"number": number}
            if view["kind"] == "form":
                raise FormError("access_denied", "This schedule is not one of your planned runs.")
        raise FormError("not_found", "There is no such schedule.")

    async def list_schedules(self, form: str | None) -> list[JsonObject]:
        views: list[JsonObject] = []
        page: JsonObject = {"next_cursor": ""}
        while page["next_cursor"] is not None:
            query = scheduler.ScheduleQuery(
                asker=self._owner, kind="form", limit=1000, cursor=page["next_cursor"]
            )
            page = from_json((await self._send_request(scheduler.LIST_SCHEDULES, query)).data)
            views += filter(self._is_visible, page["data"])
        views = [view for view in views if form in (None, view["request"]["form"])]
        cursor = self._numbers.find({"schedule": {"$in": [view["id"] for view in views]}})
        numbers = {document["schedule"]: document["_id"] for document in await cursor.to_list(None)}
        for view in views:
            view["number"] = numbers.get(view["id"]) or await ensure_schedule_number(
                self._store, view["id"]
            )
        return views

    async def delete_schedule(self, view: JsonObject) -> None:
        reference = scheduler.ScheduleRef(asker=self._owner, ref=view["id"])
        await self._send_request(scheduler.DELETE_SCHEDULE, reference)
        await self._numbers.delete_one({"_id": view["number"]})

    async def run_now(self, view: JsonObject, run_as: str | None) -> None:
        _require_secrets(view)
        user = get_run_as_user(view)
        needs_confirmation = is_planned(view) and _has_elapsed(view) and not self.is_owner(view)
        if run_as != user and (needs_confirmation or run_as is not None):
            message = f"This would run as {user}. To confirm, send that username as run_as."
            raise FormError("conflict", message, runsAs=user)
        request = scheduler.TriggerScheduleRequest(asker=self._requester, ref=view["id"])
        await self._send_request(scheduler.RUN_SCHEDULE, request)

    def is_owner(self, view: JsonObject) -> bool:
        request, user = view["request"], self._context.user
        record_ids = view["id"], view["key"], request.get("planned_by")
        if (view["user"] or "admin") != user.username:
            return False
        # A takeover replaces the key, and leaves the previous owner's id in the request.
        owns_key = bool(view["key"]) and is_schedule_owner(user, None, view["key"])
        return owns_key or is_schedule_owner(user, request.get("owner_id"), *record_ids)

    async def serialize_schedule(
        self, view: JsonObject, *, with_output: bool = False
    ) -> JsonObject:
        request, planned = view["request"], is_planned(view)
        serialized = {
            "id": view["number"],
            "name": view["name"],
            "form": request["form"],
            "planned": planned,
            "runsAs": get_run_as_user(view),
            "oneTimeRun": view["run_at"] is not None,
            "runAt": view["run_at"],
            "cron": view["cron"],
            "timezone": view["timezone"],
            "nextRun": view["next_run_at"],
            **await self._describe_last_run(view["last_run_id"]),
        }
        if with_output:
            outputs, job = self._context.forms.jobs.outputs, serialized["lastJob"]
            output = (await outputs.read_tail(job)).text if job else serialized["refusal"]
            serialized["output"] = output or ""
        return serialized

    async def _describe_last_run(self, run_id: str | None) -> JsonObject:
        forms = self._context.forms
        last_run: JsonObject = dict.fromkeys(("status", "lastRun", "lastJob", "refusal"))
        # Read the run first: if it has ended by then, any job that it created exists.
        run = await forms.runs.get_run(self._owner.org, run_id) if run_id else None
        job = (
            await forms.jobs.records.find_one({"fired_by": run_id}, SUMMARY_PROJECTION)
            if run_id
            else None
        )
        if job:
            last_run |= {"status": job["status"], "lastRun": job["start"], "lastJob": job["_id"]}
        elif run and run.error:
            error_text = f"{run.error.code}: {run.error.message}"
            last_run |= {"status": "failed", "lastRun": run.created_at, "refusal": error_text}
        return last_run | {"state": run.status if run and run.is_open else "idle"}

    def _is_visible(self, view: JsonObject) -> bool:
        if view["kind"] != "form" or self.can_read_all:
            return bool(view["kind"] == "form")
        # One user's keys may represent different customers.
        request = view["request"]
        is_private = (
            request.get("private") or request["tool_variables"] or view["tool_variable_secrets"]
        )
        creator_key = view["key"] or request.get("planned_by")
        is_own_planned_run = self.is_owner(view) and is_planned(view)
        end_user = view.get("end_user")
        is_creator = self._context.caller.is_owner(creator_key, end_user)
        return is_own_planned_run and (is_creator or not (is_private or end_user))

    async def _build_request(
        self, masked_request: ScheduledForm, unredacted_values: JsonObject
    ) -> tuple[JsonObject, dict[str, Secret]]:
        variables = await select_form_variables(
            self._context, self._context.get_form(masked_request.form)
        )
        planned_by = None if self._owner.key else self._context.caller.key
        owner_id = self._context.user.id or None
        masked_request = masked_request.model_copy(
            update={"private": bool(variables), "planned_by": planned_by, "owner_id": owner_id}
        )
        secrets = {}
        if unredacted_values != (
            masked_request.extra_vars if masked_request.values is None else masked_request.values
        ):
            masked_request = masked_request.model_copy(update={"sealed": True})
            secrets[REQUEST_SECRET_NAME] = _encode_secret(
                {"for": masked_request, "whole": unredacted_values}
            )
        request = masked_request.model_dump(exclude_defaults=True)
        return request | {"tool_variables": variables.reveal()}, secrets


def is_planned(view: JsonObject) -> bool:
    return view["request"].get("values") is not None


def get_run_as_user(view: JsonObject) -> str:
    return (view["user"] or "admin") if is_planned(view) else SERVICE_USER


def _has_elapsed(view: JsonObject) -> bool:
    """Return True if `view` is an enabled one-time schedule whose `run_at` has passed."""
    run_at = _parse_run_at(view)
    return bool(view["enabled"] and run_at and run_at <= get_utc_now())


def _parse_run_at(view: JsonObject) -> datetime | None:
    return datetime.fromisoformat(view["run_at"]) if view["run_at"] else None


def has_lost_secrets(view: JsonObject) -> bool:
    return _has_elapsed(view) and bool(view["request"].get("sealed"))


def _require_secrets(view: JsonObject) -> None:
    if has_lost_secrets(view):
        raise FormError("conflict", "run_at has passed, and the schedule's secrets were deleted.")


def _encode_secret(value: JsonObject) -> Secret:
    return Secret(to_json(value, inf_nan_mode="null").decode())
