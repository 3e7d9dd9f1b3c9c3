"""The operations on one collection. A subclass adds its own rules through the hooks."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal

from pydantic_core import from_json

from sidelane_contracts.caller import Caller
from sidelane_contracts.events import DeclarationChanged
from sidelane_core.errors import ErrorDetail, ServiceError, combine_errors
from sidelane_core.etag import require_version_match
from sidelane_core.parsing import MAX_ERROR_DETAILS, parse_model, require_finite
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.crud.dependants import (
    find_dependent_schedules,
    find_dependent_toolsets,
    require_no_dependants,
)
from sidelane_gateway.crud.placeholders import (
    get_secret_ids,
    resolve_placeholders,
    tag_placeholders,
    tag_stale_placeholders,
)
from sidelane_gateway.crud.restore import build_restored_fields
from sidelane_gateway.crud.secrets import seal_secrets
from sidelane_runtime.argument_validation import validate_schema
from sidelane_runtime.identity import load_current_caller
from sidelane_runtime.records import Record, retry_on_conflict
from sidelane_runtime.result_filters.pool import FILTER_POOL
from sidelane_validation.declaration import Declaration
from sidelane_validation.identity import DEPLOYMENT, Organization

View = dict[str, Any]


class Collection[D: Declaration]:
    def __init__(self, model: type[D], *, is_deployment_wide: bool = False) -> None:
        """If `is_deployment_wide`, records have no organisation and require the admin key."""
        self.model = model
        self.is_deployment_wide = is_deployment_wide

    # Hooks

    def authorize_caller(self, caller: Caller) -> str:
        """Require management permission, and return the organisation that `caller` manages."""
        caller.require_scope("manage")
        if self.is_deployment_wide:
            caller.require_admin()
        return DEPLOYMENT if self.is_deployment_wide else caller.org

    async def validate_spec(
        self, context: CollectionContext, org: str, spec: D, previous: Record[D] | None
    ) -> None:
        """Apply the validation rules that need more than `spec` itself."""

    def find_template_errors(
        self, context: CollectionContext, record: Record[D]
    ) -> list[ErrorDetail]:
        """Return errors that reject a new or changed `record`, and are warnings otherwise."""
        return []

    def find_warnings(self, context: CollectionContext, record: Record[D]) -> list[str]:
        errors = self.find_template_errors(context, record)
        return [problem.message for problem in errors[:MAX_ERROR_DETAILS]]

    async def after_save(
        self, context: CollectionContext, record: Record[D], previous: Record[D] | None
    ) -> None:
        """Run side effects after `record` is stored."""

    def check_restoration(self, version_fields: View, record: Record[D]) -> None:
        """Raise if `record`, which was prepared from `version_fields`, does not restore them."""

    async def check_deletion(self, context: CollectionContext, record: Record[D]) -> None:
        await self._require_unused(context, record)

    async def find_dependants(self, context: CollectionContext, record: Record[D]) -> list[str]:
        """Return `COLLECTION/NAME` of each entry that prevents deleting or renaming `record`."""
        names = [
            f"{other.model.collection}/{other.name}"
            for other in self.find_dependent_records(context, record)
        ]
        return names + await find_dependent_schedules(context, record)

    def find_dependent_records(
        self, context: CollectionContext, record: Record[D]
    ) -> list[Record[Any]]:
        """Return the registry records that prevent deleting or renaming `record`."""
        if not self.model.tool_prefix:
            return []
        # A suite may name its agent by id.
        by_id = f"{self.model.tool_prefix}__{record.id}"
        return find_dependent_toolsets(context, record) + [
            other
            for other in context.registry.list_org_records(record.org)
            if other.id != record.id
            and any(tool == by_id or record.spec.provides_tool(tool) for tool in other.tools_used)
        ]

    async def remove_record(self, context: CollectionContext, record: Record[D]) -> None:
        await context.registry.write_records(delete=[record])

    def list_records(self, context: CollectionContext, org: str) -> list[Record[D]]:
        """Return the records of `org`, in listing order."""
        return sorted(context.registry.list_records(self.model, org), key=attrgetter("id"))

    async def get_computed_fields(self, context: CollectionContext, record: Record[D]) -> View:
        """Return the view fields of `record` that are computed rather than stored."""
        return {}

    # Operations

    async def build_view(self, context: CollectionContext, record: Record[D]) -> View:
        timestamps = {"created_at": record.created_at, "updated_at": record.updated_at}
        identifiers = {"id": record.id, "name": record.name, "version": record.version}
        if prefix := self.model.tool_prefix:
            identifiers["tool_name"] = f"{prefix}__{record.name}"
        if record.managed_by:
            identifiers["managed_by"] = record.managed_by
        return {
            **identifiers,
            **from_json(record.text),
            **timestamps,
            **await self.get_computed_fields(context, record),
        }

    async def get_record(
        self, context: CollectionContext, caller: Caller, name_or_id: str
    ) -> Record[D]:
        org, registry = self.authorize_caller(caller), context.registry
        # Management requests are rare, and must see other replicas' latest writes.
        await registry.sync()
        if not self.model.is_mirrored:
            await registry.find_record(self.model, org, name_or_id)
        if record := registry.get_record(self.model, org, name_or_id):
            return record
        raise ServiceError("not_found", f"There is no such entry in {self.model.collection}.")

    async def read_view(self, context: CollectionContext, caller: Caller, name_or_id: str) -> View:
        return await self.build_view(context, await self.get_record(context, caller, name_or_id))

    async def list_page(
        self, context: CollectionContext, caller: Caller, limit: int, cursor: str | None
    ) -> View:
        org, registry = self.authorize_caller(caller), context.registry
        if self.model.is_mirrored:
            await registry.sync()
            records = self.list_records(context, org)
        else:
            records = await registry.storage.read_page(self.model, org, cursor or "", limit + 1)
        start = bisect_right(records, cursor or "", key=attrgetter("id"))
        page_records, has_more = records[start : start + limit], start + limit < len(records)
        data = [await self.build_view(context, record) for record in page_records]
        return {"data": data, "next_cursor": page_records[-1].id if has_more else None}

    async def search_by_name(
        self,
        context: CollectionContext,
        caller: Caller,
        prefix: str,
        limit: int,
        cursor: str | None,
    ) -> View:
        """List the records whose name starts with `prefix`, ordered by name."""
        records = await context.registry.storage.read_page_by_name(
            self.model, self.authorize_caller(caller), prefix, cursor or "", limit + 1
        )
        data = [await self.build_view(context, record) for record in records[:limit]]
        next_cursor = records[limit - 1].name if len(records) > limit else None
        return {"data": data, "next_cursor": next_cursor}

    async def list_versions(
        self,
        context: CollectionContext,
        caller: Caller,
        name_or_id: str,
        limit: int,
        cursor: int | None,
    ) -> View:
        record = await self.get_record(context, caller, name_or_id)
        documents = await context.registry.storage.read_versions(record.id, cursor, limit)
        data = [
            {"id": record.id, "version": document["version"], "updated_at": document["updated_at"]}
            | tag_placeholders(from_json(document["text"]), get_secret_ids(record, document))
            for document in documents
        ]
        has_more = documents and documents[-1]["version"] > 1
        return {"data": data, "next_cursor": str(documents[-1]["version"]) if has_more else None}

    async def create_record(self, context: CollectionContext, caller: Caller, body: View) -> View:
        record = await self.prepare_record(context, self.authorize_caller(caller), body)
        await self.save_records(context, caller, [record])
        await self.after_save(context, record, None)
        return await self.build_view(context, record)

    async def update_record(
        self,
        context: CollectionContext,
        caller: Caller,
        name_or_id: str,
        body: View,
        if_match: str | None,
    ) -> View:
        """Replace each field that is in `body`. A null value restores the default."""

        async def prepare_update(previous: Record[D]) -> Record[D]:
            # Ignore read-only fields, so that a GET response is a valid `body`.
            stored_fields = from_json(previous.text)
            read_only_names = (
                await self.build_view(context, previous)
            ).keys() - stored_fields.keys()
            tagged = await tag_stale_placeholders(context.registry.storage, previous, body)
            fields = stored_fields | {
                name: tagged[name] for name in tagged if name not in read_only_names
            }
            return await self.prepare_record(context, previous.org, fields, previous)

        return await self._write_version(context, caller, name_or_id, if_match, prepare_update)

    async def restore_version(
        self,
        context: CollectionContext,
        caller: Caller,
        name_or_id: str,
        version: int,
        secrets: Mapping[str, Secret],
        if_match: str | None,
    ) -> View:
        """Write the fields of `version` as a new version."""

        async def prepare_restoration(previous: Record[D]) -> Record[D]:
            documents = await context.registry.storage.read_versions(previous.id, version + 1, 1)
            if not documents or documents[0]["version"] != version:
                message = f"There is no such version. The latest is {previous.version}."
                raise ServiceError("not_found", message, "version")
            fields = build_restored_fields(previous, documents[0], secrets)
            record = await self.prepare_record(context, previous.org, fields, previous)
            self.check_restoration(fields, record)
            return record

        return await self._write_version(context, caller, name_or_id, if_match, prepare_restoration)

    async def _write_version(
        self,
        context: CollectionContext,
        caller: Caller,
        name_or_id: str,
        if_match: str | None,
        prepare_version: Callable[[Record[D]], Awaitable[Record[D]]],
    ) -> View:
        async def write_update() -> tuple[Record[D], Record[D]]:
            previous = await self.get_record(context, caller, name_or_id)
            require_version_match(previous.version, if_match)
            record = await prepare_version(previous)
            for hook in context.change_hooks:
                await hook(previous, record)
            await self.save_records(context, caller, [record])
            return record, previous

        record, previous = await retry_on_conflict(
            context.registry, write_update, error_codes=("stale",)
        )
        await self.after_save(context, record, previous)
        return await self.build_view(context, record)

    async def delete_record(
        self, context: CollectionContext, caller: Caller, name_or_id: str, if_match: str | None
    ) -> None:
        record = await self.get_record(context, caller, name_or_id)
        require_version_match(record.version, if_match)
        await self.check_deletion(context, record)
        for hook in context.change_hooks:
            await hook(record, None)
        await self.remove_record(context, record)
        _emit_change_event(context, caller, record, "deleted")

    async def prepare_record(
        self, context: CollectionContext, org: str, fields: View, previous: Record[D] | None = None
    ) -> Record[D]:
        """Validate `fields` and encrypt their secrets. Return the record without storing it."""
        fields = resolve_placeholders(fields, previous)
        spec = parse_model(
            self.model, {name: value for name, value in fields.items() if value is not None}
        )
        require_finite(fields, "invalid_request")
        record = Record.from_spec(org, spec, previous)
        if len(record.text.encode()) > (max_bytes := context.settings.max_declaration_bytes):
            raise ServiceError(
                "too_large", f"A declaration may have at most {max_bytes} bytes.", "body"
            )
        for schema in spec.get_schemas():
            await validate_schema(org, schema)
        spec.check_rules(context.settings)
        if previous and previous.name != spec.name:
            await self._require_unused(context, previous)
        if result_filter := getattr(spec, "result_filter", None):
            await FILTER_POOL.check_filter(org, result_filter)
        await self.validate_spec(context, org, spec, previous)
        # An unchanged declaration can always be written back, for example to rotate a secret.
        is_changed = previous is None or not previous.has_same_spec(record)
        if is_changed and (errors := self.find_template_errors(context, record)):
            raise combine_errors("invalid_request", errors[:MAX_ERROR_DETAILS])
        return record.copy_with(sealed=await seal_secrets(context, record, spec, previous))

    async def save_records(
        self,
        context: CollectionContext,
        caller: Caller,
        records: Sequence[Record[Any]],
        deletions: Sequence[Record[Any]] = (),
    ) -> None:
        """Store `records` and delete `deletions` in one transaction."""
        registry = context.registry
        # The key may have been revoked while the request body was being received.
        await load_current_caller(registry, caller.org, caller.key, caller.entrance)
        await registry.write_records(records, deletions)
        if not registry.get_by_name(Organization, DEPLOYMENT, caller.org):
            await registry.delete_org_records(caller.org)
            raise ServiceError("unauthenticated", "This key's organisation was deleted.")
        for record in records:
            _emit_change_event(
                context, caller, record, "created" if record.version == 1 else "updated"
            )
        for record in deletions:
            _emit_change_event(context, caller, record, "deleted")

    async def _require_unused(self, context: CollectionContext, record: Record[D]) -> None:
        name = "__".join(filter(None, (self.model.tool_prefix, record.name)))
        require_no_dependants(name, await self.find_dependants(context, record))


def _emit_change_event(
    context: CollectionContext,
    caller: Caller,
    record: Record[Any],
    action: Literal["created", "updated", "deleted"],
) -> None:
    event = DeclarationChanged(
        key=caller.key,
        action=action,
        collection=record.model.collection,
        id=record.id,
        name=record.name,
        version=record.version,
    )
    context.events.emit_event(caller.org if record.org == DEPLOYMENT else record.org, event)
