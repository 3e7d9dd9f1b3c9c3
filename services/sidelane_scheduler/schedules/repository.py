"""Queries of the `schedules` collection, and the API view of a schedule."""

import asyncio
from typing import Any, Final

from pydantic_core import from_json, to_json
from pymongo import IndexModel

from sidelane_contracts.schedules import (
    SCHEDULES,
    Schedule,
    ScheduleQuery,
    ScheduleRef,
    ScheduleRequester,
    list_references,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import SECRET_IS_SET
from sidelane_runs import RunClient
from sidelane_runtime.encryption.migration import start_migration
from sidelane_runtime.mongo.database import Document, ensure_indexes
from sidelane_scheduler.schedules.documents import ScheduleChanges, ScheduleDocument
from sidelane_scheduler.schedules.permissions import describe_owner
from sidelane_scheduler.schedules.registry import REQUEST_KINDS
from sidelane_scheduler.schedules.variables import SECRETS_FIELD, ScheduleVariableStore

# Fields of the view that a client cannot set.
STATE_FIELDS: Final = ("version", "kind", "next_run_at", "last_run_id", "created_at", "updated_at")
READ_ONLY_FIELDS = frozenset(
    ("id", "key", "user", "end_user", "runs_as", "managed_by", *STATE_FIELDS)
)


def get_schedule_owner(document: ScheduleDocument) -> ScheduleRequester:
    owner = document["owner"]
    requester = ScheduleRequester(
        org=document["org"],
        key=owner["key"],
        user=owner["user"],
        end_user=owner.get("end_user"),
        entrance=owner["entrance"],
    )
    if "validated" in owner:
        return requester.model_copy(update={"validated": owner["validated"]})
    return requester


class ScheduleRepository:
    def __init__(self, runs: RunClient) -> None:
        self.runs = runs
        self.variable_store = ScheduleVariableStore(runs)
        self.schedules = runs.runtime.store.collection(SCHEDULES, ScheduleDocument)

    async def create_indexes(self) -> None:
        await ensure_indexes(
            self.schedules,
            [
                IndexModel(["org", "name"], unique=True),
                IndexModel(["org", "_id"]),
                IndexModel(["org", "kind", "owner.user", "owner.key"]),
                IndexModel("wake_at"),
            ],
        )

    def start_migration(self) -> None:
        """Encrypt the schedules that were stored in plaintext."""

        async def encrypt_document(document: ScheduleDocument) -> Document:
            return dict(await self.encrypt_spec(document, await self.load_spec(document)))

        start_migration(self.runs.runtime, self.schedules, encrypt_document)

    async def encrypt_spec(self, document: ScheduleDocument, spec: Schedule) -> ScheduleChanges:
        """Return the fields of `document` that store `spec`."""
        encryptor = await self.runs.runtime.cipher.get_encryptor(document["org"])
        text = encryptor.encrypt_text(spec.model_dump_json(), SCHEDULES, document["_id"])
        changes: ScheduleChanges = {"format": encryptor.format, "text": text}
        if encryptor.key:
            names = {"tools": list_references(spec.request), "model": spec.request.get("model")}
            changes["summary"] = to_json({"enabled": spec.enabled, "request": names}).decode()
        return changes

    async def load_spec(self, document: ScheduleDocument) -> Schedule:
        return Schedule.model_validate_json(await self._decrypt_text(document))

    async def _decrypt_text(self, document: ScheduleDocument) -> str:
        return await self.runs.runtime.cipher.decrypt_text(
            document["org"], document["text"], SCHEDULES, document["_id"]
        )

    async def find_schedule(self, request: ScheduleRef) -> ScheduleDocument:
        org = request.asker.org
        for field in "_id", "name":
            if document := await self.schedules.find_one({"org": org, field: request.ref}):
                return document
        raise ServiceError("not_found", "There is no such schedule.")

    async def list_schedules(self, query: ScheduleQuery) -> dict[str, Any]:
        filters: Document = {"org": query.asker.org, "_id": {"$gt": query.cursor or ""}}
        if query.asker.only_own:
            filters["owner.user"] = query.asker.user
        if query.kind:
            filters["kind"] = query.kind
        cursor = self.schedules.find(filters, sort=[("_id", 1)], limit=query.limit + 1)
        documents = await cursor.to_list(None)
        return {
            "data": await asyncio.gather(*map(self.build_view, documents[: query.limit])),
            "next_cursor": documents[-2]["_id"] if len(documents) > query.limit else None,
        }

    async def build_view(self, document: ScheduleDocument) -> dict[str, Any]:
        spec, plain_variables = (
            from_json(await self._decrypt_text(document)),
            await self.variable_store.load_plain_variables(document),
        )
        secret_names = self.variable_store.get_secret_names(document, plain_variables)
        field = REQUEST_KINDS[document["kind"]].variables_field
        spec["request"][field] = plain_variables.select_names(
            plain_variables.names - secret_names
        ).reveal()
        return {
            "id": document["_id"],
            **spec,
            SECRETS_FIELD: dict.fromkeys(sorted(secret_names), SECRET_IS_SET),
            "key": document["owner"]["key"],
            "user": document["owner"]["user"],
            "end_user": document["owner"].get("end_user"),
            "runs_as": await describe_owner(self.runs.runtime.registry, document),
            "managed_by": document.get("managed_by"),
            **{name: document[name] for name in STATE_FIELDS},
        }
