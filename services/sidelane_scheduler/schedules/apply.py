"""Replaces a schedule by name for `/apply`, and exports schedules in the same format."""

from collections.abc import Mapping
from hmac import compare_digest
from typing import Any

from pydantic_core import to_json

from sidelane_contracts.schedules import (
    AppliedSchedule,
    DeclaredSchedule,
    NewSchedule,
    Schedule,
    ScheduleApplication,
    ScheduleEdit,
)
from sidelane_core.parsing import parse_model
from sidelane_core.sensitive_values import KEEP_SECRET, Secret, Variables
from sidelane_runtime.mongo.database import get_utc_now, iterate_documents
from sidelane_scheduler.schedules.commands import ScheduleEditor
from sidelane_scheduler.schedules.documents import ScheduleDocument
from sidelane_scheduler.schedules.permissions import describe_owner
from sidelane_scheduler.schedules.recurrence import check_timing
from sidelane_scheduler.schedules.registry import detect_request_kind
from sidelane_scheduler.schedules.repository import ScheduleRepository
from sidelane_scheduler.schedules.variables import SECRETS_FIELD, parse_secret_changes

Fields = dict[str, Any]


class ScheduleApplier:
    def __init__(self, repository: ScheduleRepository, editor: ScheduleEditor) -> None:
        self._repository = repository
        self._editor = editor
        self._runtime = repository.runs.runtime
        self._variable_store = repository.variable_store

    async def export_schedules(self, org: str) -> list[Fields]:
        """Omit planned runs, which belong to a form's user, and finished one-time schedules."""
        query = {"org": org, "owner.entrance": {"$ne": "forms"}}
        cursor = self._repository.schedules.find(query, sort=[("name", 1)])
        return [
            await self._export_schedule(document)
            async for document in iterate_documents(cursor)
            if document["next_run_at"] or not (await self._repository.load_spec(document)).enabled
        ]

    async def apply_schedule(self, request: ScheduleApplication) -> AppliedSchedule:
        await self._runtime.registry.sync()
        declared = parse_model(DeclaredSchedule, request.parse_body())
        query = {"org": request.asker.org, "name": declared.name}
        document = await self._repository.schedules.find_one(query)
        spec = Schedule.model_validate(declared.model_dump(exclude={SECRETS_FIELD}))
        previous = await self._repository.load_spec(document) if document else None
        check_timing(spec, previous, get_utc_now())
        field = detect_request_kind(spec.request).variables_field
        variables = Variables.from_request(
            spec.request.pop(field, None), self._runtime.settings, f"request.{field}"
        )
        raw_secrets = request.parse_body().get(SECRETS_FIELD) or {}
        catalog = self._repository.runs.tools.catalog
        secret_names = catalog.get_snapshot(request.asker.org).secret_names & variables.names
        raw_secrets = {**variables.select_names(secret_names).reveal(), **raw_secrets}
        plain_values = variables.select_names(variables.names - raw_secrets.keys()).reveal()
        # A secret variable may be a number, which only `request` accepts.
        new_secrets = {name: raw_secrets[name] for name in secret_names} | parse_secret_changes(
            request.parse_body().get(SECRETS_FIELD)
        )
        if document and not request.dry_run:
            new_secrets = await self._select_changed_secrets(document, new_secrets)
        before = await self._export_schedule(document) if document else None
        after = _build_body(spec, plain_values, list(raw_secrets))
        is_revoked = document is not None and not await self._has_owner(document)
        has_changes = before != after or bool(new_secrets) or is_revoked
        if has_changes:
            patch = request.parse_body()
            if before:
                # A null resets a field to its default, and removes a secret.
                removed_names = before.get(SECRETS_FIELD, {}).keys() - raw_secrets.keys()
                patch = dict.fromkeys(before) | patch
                patch[SECRETS_FIELD] = dict.fromkeys(removed_names) | (
                    patch.get(SECRETS_FIELD) or {}
                )
                # Sending `request` would make the caller the owner of the runs.
                if before["request"] == after["request"] and not (new_secrets or is_revoked):
                    del patch["request"]
            document = await self._write_patch(request, document, patch)
        if document and request.managed_by and not request.dry_run:
            await self._repository.schedules.update_one(
                {"_id": document["_id"]}, {"$set": {"managed_by": request.managed_by}}
            )
        return AppliedSchedule(
            id=document["_id"] if document else None,
            version=document["version"] if document else None,
            has_changes=has_changes,
            is_owner_revoked=is_revoked,
            bodies=Secret(to_json([before, after]).decode()),
            secrets_set=[f"{SECRETS_FIELD}.{name}" for name in new_secrets],
        )

    async def _write_patch(
        self, request: ScheduleApplication, document: ScheduleDocument | None, patch: Fields
    ) -> ScheduleDocument | None:
        if request.dry_run:
            if request.validates_request:
                await self._editor.validate_patch(request.asker, document, patch)
            return document
        body = Secret(to_json(patch).decode())
        if document is None:
            return await self._editor.create_schedule(NewSchedule(asker=request.asker, body=body))
        return await self._editor.update_schedule(
            ScheduleEdit(
                asker=request.asker,
                ref=document["_id"],
                if_match=str(document["version"]),
                body=body,
            )
        )

    async def _has_owner(self, document: ScheduleDocument) -> bool:
        return bool((await describe_owner(self._runtime.registry, document))["exists"])

    async def _select_changed_secrets(self, document: ScheduleDocument, secrets: Fields) -> Fields:
        if not secrets:
            return {}
        stored = (await self._variable_store.load_all_variables(document)).reveal()
        return {
            name: value
            for name, value in secrets.items()
            if not compare_digest(to_json(stored.get(name)), to_json(value))
        }

    async def _export_schedule(self, document: ScheduleDocument) -> Fields:
        variables = await self._variable_store.load_plain_variables(document)
        secret_names = self._variable_store.get_secret_names(document, variables)
        plain_values = variables.select_names(variables.names - secret_names).reveal()
        spec = await self._repository.load_spec(document)
        return _build_body(spec, plain_values, list(secret_names))


def _build_body(spec: Schedule, plain_values: Mapping[str, Any], secret_names: list[str]) -> Fields:
    """Return the non-default fields of `spec`, with a placeholder for each secret."""
    body = spec.model_dump(mode="json", exclude_defaults=True)
    if plain_values:
        field = detect_request_kind(spec.request).variables_field
        body["request"][field] = dict(sorted(plain_values.items()))
    if secret_names:
        body[SECRETS_FIELD] = dict.fromkeys(sorted(secret_names), KEEP_SECRET)
    return body
