"""Schedules in `/apply` and `/export`. The scheduler stores them, outside the transaction."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NotRequired, TypedDict

from pydantic_core import from_json, to_json

from sidelane_contracts import schedules as contract
from sidelane_contracts.caller import Caller
from sidelane_contracts.schedules import SCHEDULES, list_references
from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors, make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.apply.models import (
    MAX_APPLY_ERRORS,
    ApplyRequest,
    Change,
    Declared,
    SetMember,
)
from sidelane_gateway.declarations.apply.sets import resolve_set
from sidelane_runtime.identity import load_current_caller
from sidelane_runtime.mongo.database import iterate_documents
from sidelane_runtime.records import Record
from sidelane_tools.tool_selection import list_transitive_tools, select_tools

_SECRETS_FIELD = "tool_variable_secrets"


class _StoredOwner(TypedDict):
    key: str | None


class ManagedScheduleProjection(TypedDict):
    """The stored fields of the scheduler's documents that sets use."""

    _id: str
    name: str
    version: int
    owner: _StoredOwner
    managed_by: NotRequired[str]


class SchedulePlan:
    def __init__(self, context: CollectionContext, caller: Caller, request: ApplyRequest) -> None:
        self._context = context
        self._requester = _build_requester(caller)
        self._request = request
        self._declarations = {
            index: declared
            for index, declared in enumerate(request.declarations)
            if declared.collection == SCHEDULES
        }
        self._requests_by_name: dict[str, dict[str, Any]] = {}
        self._stored: dict[str, ManagedScheduleProjection] = {}
        self._obsolete: dict[str, ManagedScheduleProjection] = {}
        # By the index of the declaration.
        self.changes: dict[int, Change] = {}

    async def validate_schedules(
        self, snapshot: CollectionContext, changed: Sequence[Record[Any]]
    ) -> None:
        """Validate the declared schedules. `snapshot` contains the `changed` records."""
        if self._declarations or self._request.prune:
            schedules = await _read_managed_schedules(self._context, self._requester.org)
            self._stored = {schedule["name"]: schedule for schedule in schedules}
        errors = []
        for index, declared in self._declarations.items():
            try:
                request = self._parse_request(declared)
                # The scheduler sees only stored records, so it validates such a request later.
                is_deferred = _depends_on_records(snapshot, self._requester.org, request, changed)
                self.changes[index] = await self._send_schedule(
                    declared, dry_run=True, validates_request=not is_deferred
                )
            except ServiceError as error:
                if error.status >= 500:
                    raise
                errors += [
                    ErrorDetail(f"declarations.{index}.{detail.field}".rstrip("."), detail.message)
                    for detail in error.field_errors
                ]
        if errors:
            raise combine_errors("invalid_request", errors[:MAX_APPLY_ERRORS])
        self._obsolete = {
            name: schedule
            for name, schedule in self._stored.items()
            if self._request.prune
            and schedule["managed_by"] == self._request.set
            and name not in self._requests_by_name
        }

    def filter_dependants(self, dependants: list[str], record: Record[Any]) -> list[str]:
        """Return the `dependants` of `record` as they are once this plan is stored."""
        replaced = {f"{SCHEDULES}/{name}" for name in (*self._obsolete, *self._requests_by_name)}
        return [name for name in dependants if name not in replaced] + [
            f"{SCHEDULES}/{name}"
            for name, request in self._requests_by_name.items()
            if _references_record(request, record)
        ]

    async def store_schedules(self) -> None:
        for index, declared in self._declarations.items():
            if self.changes[index].action != "unchanged":
                try:
                    self.changes[index] = await self._send_schedule(declared, dry_run=False)
                except ServiceError as error:
                    self.changes[index].mark_failed(error)

    async def prune_schedules(self) -> list[Change]:
        """Delete the obsolete schedules, unless the request is a dry run."""
        changes = []
        for name, schedule in self._obsolete.items():
            changes.append(Change(collection=SCHEDULES, name=name, action="deleted"))
            if not self._request.dry_run:
                reference = contract.ScheduleRef(asker=self._requester, ref=schedule["_id"])
                try:
                    await self._context.bus.request(contract.DELETE_SCHEDULE, reference)
                except ServiceError as error:
                    changes[-1].mark_failed(error)
        return changes

    def _parse_request(self, declared: Declared) -> dict[str, Any]:
        for path in declared.secrets:
            if len(path) != 2 or path[0] != _SECRETS_FIELD:
                dotted_path = ".".join(map(str, path))
                message = f"{dotted_path} is not a secret field. Use {_SECRETS_FIELD}."
                raise make_validation_error(dotted_path, message)
        fields = {name: value for name, value in declared.body.items() if value is not None}
        schedule = parse_model(contract.DeclaredSchedule, fields)
        if schedule.name in self._requests_by_name:
            raise make_validation_error("name", "This name is declared more than once.")
        self._requests_by_name[schedule.name] = schedule.request
        return schedule.request

    async def _send_schedule(
        self, declared: Declared, *, dry_run: bool, validates_request: bool = True
    ) -> Change:
        name = declared.body["name"]
        current_set = self._stored[name]["managed_by"] if name in self._stored else None
        application = contract.ScheduleApplication(
            asker=self._requester,
            body=Secret(to_json(declared.body).decode()),
            managed_by=resolve_set(self._request, current_set),
            dry_run=dry_run,
            validates_request=validates_request,
        )
        reply = await self._context.bus.request(contract.APPLY_SCHEDULE, application)
        before, after = from_json(reply.bodies.reveal())
        change = Change(
            collection=SCHEDULES, name=name, action="unchanged", id=reply.id, version=reply.version
        )
        change.adopted = before is not None and application.managed_by != current_set
        if reply.has_changes or change.adopted:
            change.action = "updated" if before else "created"
            change.before, change.after, change.secrets_set = before, after, reply.secrets_set
        if reply.is_owner_revoked:
            change.adopted = True
            change.warnings = ["Its runs used a revoked key, so this key takes it over."]
        return change


async def export_schedules(context: CollectionContext, caller: Caller) -> list[Declared]:
    # A stack without a scheduler can export its other collections.
    if not await context.store.collection(SCHEDULES).find_one({"org": caller.org}, ["_id"]):
        return []
    reply = await context.bus.request(contract.EXPORT_SCHEDULES, _build_requester(caller))
    return [
        Declared(
            collection=SCHEDULES,
            body=body,
            secrets=[[_SECRETS_FIELD, name] for name in body.get(_SECRETS_FIELD, ())],
        )
        for body in from_json(reply.data)
    ]


async def list_managed_schedules(context: CollectionContext, org: str) -> list[SetMember]:
    members = []
    for schedule in await _read_managed_schedules(context, org):
        member = SetMember(
            set=schedule["managed_by"],
            collection=SCHEDULES,
            name=schedule["name"],
            id=schedule["_id"],
            version=schedule["version"],
        )
        try:
            if key := schedule["owner"]["key"]:
                await load_current_caller(context.registry, org, key, "schedule")
        except ServiceError as error:
            member.is_owner_revoked = error.code == "unauthenticated"
        members.append(member)
    return members


async def _read_managed_schedules(
    context: CollectionContext, org: str
) -> list[ManagedScheduleProjection]:
    cursor = context.store.collection(SCHEDULES, ManagedScheduleProjection).find(
        {"org": org, "managed_by": {"$exists": True}},
        ["name", "version", "owner.key", "managed_by"],
    )
    return [schedule async for schedule in iterate_documents(cursor)]


def _build_requester(caller: Caller) -> contract.ScheduleRequester:
    return contract.ScheduleRequester(
        org=caller.org, key=caller.key, user=caller.user, end_user=caller.end_user
    )


def _references_record(request: dict[str, Any], record: Record[Any]) -> bool:
    collection = record.model.collection
    if collection in ("models", "agents") and request.get("model") == record.name:
        return True
    # `request` may be malformed, which the scheduler reports.
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return any(
            (collection, reference.name) == ("toolsets", record.name)
            if reference.type == "toolset"
            else record.spec.provides_tool(reference.name)
            for reference in list_references(request)
        )
    return False


def _depends_on_records(
    snapshot: CollectionContext, org: str, request: dict[str, Any], records: Sequence[Record[Any]]
) -> bool:
    """Return whether `request` references one of `records`, directly or through other tools."""
    if any(_references_record(request, record) for record in records):
        return True
    with suppress(ServiceError, AttributeError, LookupError, TypeError, ValueError):
        catalog = snapshot.catalog
        selection = select_tools(catalog, org, list_references(request), lambda _: True)
        tools = *selection.tools.values(), *list_transitive_tools(catalog, org, selection, bool)
        return any(record.spec.provides_tool(tool.name) for tool in tools for record in records)
    return False
