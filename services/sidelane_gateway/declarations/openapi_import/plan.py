"""Compares a document with the stored connectors, and prepares the writes of its import."""

import asyncio
import hashlib
import json

from pydantic_core import from_json

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.connectors import CONNECTORS
from sidelane_gateway.declarations.openapi_import.converter import (
    ConnectorDraft,
    OperationConverter,
)
from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    OpenApiDocument,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.report import (
    Imported,
    ImportReport,
    Missing,
    Skipped,
    iter_changes,
)
from sidelane_gateway.declarations.openapi_import.request import ImportOptions, ImportRequest
from sidelane_gateway.declarations.openapi_import.schemas import make_unique_name
from sidelane_gateway.declarations.openapi_import.selection import OperationSelector
from sidelane_gateway.declarations.openapi_import.stored_imports import find_import, group_imports
from sidelane_runtime.records import Record
from sidelane_validation.auth import NoAuth, get_reserved_headers
from sidelane_validation.connector import ApiConnector
from sidelane_validation.import_source import ImportSource

# An import is written in one transaction, and cached in every process.
_MAX_IMPORT_BYTES = 48 * 1024**2
# The generated fields that refer to each other, so an update replaces all of them or none.
_REQUEST_FIELDS = {"http_url", "parameters", "request", "argument_options", "call_variables"}


class ImportPlan:
    def __init__(
        self,
        context: CollectionContext,
        org: str,
        document: OpenApiDocument,
        request: ImportRequest,
    ) -> None:
        self._context, self._org, self._document = context, org, document
        self._operations = list(document.iter_operations())
        connectors = context.registry.list_records(ApiConnector, org)
        self._stored = find_import(group_imports(connectors), document, self._operations, request)
        self._connectors = self._stored.match_connectors(self._operations)
        self._provided_options = request.model_fields_set
        self._request = self._stored.inherit_options(request)
        self._stored_options = self._request.model_dump(
            include=set(ImportOptions.model_fields), exclude_defaults=True
        )
        auths = (record.spec.auth for record, _ in self._stored.members)
        self._stored_auth = next((auth for auth in auths if not isinstance(auth, NoAuth)), NoAuth())
        self._inherits_selection = bool(self._stored.members) and (
            "operations" not in self._provided_options
        )
        # The names that an operation without a connector cannot take.
        self._used_names: JsonObject = {record.name: None for record, _ in self._stored.members}
        self._globs: dict[str, str | None] = {}
        self._byte_count = 0
        self.report = ImportReport(name=self._stored.name, preview=request.preview)
        self.writes: list[Record[ApiConnector]] = []
        self.deletions: list[Record[ApiConnector]] = []

    async def build_changes(self) -> None:
        secret_names = self._context.catalog.get_snapshot(self._org).secret_names
        converter = OperationConverter(
            self._document,
            self._request,
            self._context.settings.max_declaration_bytes,
            secret_names,
            self._get_auth_headers(),
        )
        for draft in await asyncio.to_thread(self._build_drafts, converter):
            # Yield to the event loop, so that in-flight calls proceed.
            await asyncio.sleep(0)
            previous = self._connectors.get(draft.operation.label)
            draft.name = (
                previous.name if previous else make_unique_name(draft.name, self._used_names)
            )
            self._used_names[draft.name] = None
            try:
                await self._plan_connector(draft, previous)
            except UnsupportedOperationError as error:
                self.report.skipped.append(
                    Skipped(operation=draft.operation.label, name=draft.name, reason=str(error))
                )
        matched_ids = {record.id for record in self._connectors.values()}
        labels = {operation.label for operation in self._operations}
        # The operations of a path whose `$ref` cannot be resolved are unknown, not missing.
        for record, source in self._stored.members:
            is_unknown = f"* {source.operation.partition(' ')[2]}" in labels
            if record.id not in matched_ids and source.operation not in labels and not is_unknown:
                await self._plan_removal(record, source)

    def _get_auth_headers(self) -> set[str]:
        if self._request.auth is None:
            return get_reserved_headers(self._stored_auth)
        fields = {"name": "auth", "http_url": "", "auth": self._request.auth}
        return get_reserved_headers(parse_model(ApiConnector, fields).auth)

    def _build_drafts(self, converter: OperationConverter) -> list[ConnectorDraft]:
        inherits = self._inherits_selection
        selector = OperationSelector(self._stored.globs if inherits else self._request.operations)
        self._globs = {op.label: selector.find_glob(op) for op in self._operations}
        selected = [
            operation
            for operation in self._operations
            if self._globs[operation.label] or (inherits and operation.label in self._connectors)
        ]
        if not selected and not inherits:
            raise make_validation_error("operations", "No operation of the document is selected.")
        drafts = converter.build_drafts(selected)
        # An inherited name was checked when it was given, and may be for another selection.
        if "variables" in self._provided_options and any(draft.fields for draft in drafts):
            converter.require_matched_variables()
        return drafts

    async def _plan_connector(
        self, draft: ConnectorDraft, previous: Record[ApiConnector] | None
    ) -> None:
        context, request = self._context, self._request
        if draft.reason:
            raise UnsupportedOperationError(draft.reason)
        if not previous:
            previous = context.registry.get_by_name(ApiConnector, self._org, draft.name)
            if previous and not request.overwrite:
                raise UnsupportedOperationError(
                    "A connector has this name already. Give a prefix, or set overwrite."
                )
        if not previous and request.auth is None and not isinstance(self._stored_auth, NoAuth):
            raise UnsupportedOperationError(
                "The import's connectors have auth, whose secret cannot be copied. Give auth."
            )
        try:
            fields = self._build_fields(draft, previous)
            record = await CONNECTORS.prepare_record(context, self._org, fields, previous)
            if previous and previous.has_same_spec(record) and previous.sealed == record.sealed:
                record = previous
            for hook in context.change_hooks if previous and record is not previous else ():
                assert previous
                await hook(previous, record)
        except ServiceError as error:
            # These are request-level or server errors, which would recur for every operation.
            if error.status >= 500 or error.field in ("auth", "timeout_seconds"):
                raise
            raise UnsupportedOperationError(error.summary) from None
        self._byte_count += len(record.text)
        if self._byte_count > _MAX_IMPORT_BYTES:
            message = f"The connectors would exceed {_MAX_IMPORT_BYTES} bytes. Select fewer."
            raise ServiceError("too_large", message, "operations")
        if record is not previous:
            self.writes.append(record)
        self.report.imported.append(_describe_import(draft, record, previous, request.preview))

    def _build_fields(
        self, draft: ConnectorDraft, previous: Record[ApiConnector] | None
    ) -> JsonObject:
        request, operation = self._request, draft.operation
        fields = {"name": draft.name, **draft.fields}
        generated = parse_model(ApiConnector, fields)
        previous_source = previous.spec.imported_from if previous else None
        is_member = previous_source and previous_source.name == self._stored.name
        source = ImportSource(
            name=self._stored.name,
            title=self._document.title,
            operation=operation.label,
            operation_id=operation.id,
            selected_by=previous_source.selected_by
            if previous_source and is_member
            else self._globs[operation.label] or operation.label,
            options=self._stored_options,
            description_digest=_compute_digest(generated, {"description"}),
            request_digest=_compute_digest(generated, _REQUEST_FIELDS),
        )
        if previous:
            if previous_source and not request.overwrite:
                fields = _preserve_edits(draft, generated, source, previous.spec, previous_source)
            fields = from_json(previous.text) | fields
        if not previous or "timeout_seconds" in self._provided_options:
            fields["timeout_seconds"] = request.timeout_seconds
        if request.auth is not None:
            fields["auth"] = request.auth
        return fields | {"imported_from": source.model_dump()}

    async def _plan_removal(self, record: Record[ApiConnector], source: ImportSource) -> None:
        entry = Missing(operation=source.operation, name=record.name, action="kept", reason=None)
        self.report.missing.append(entry)
        if not self._request.remove_missing:
            return
        try:
            await CONNECTORS.check_deletion(self._context, record)
            for hook in self._context.change_hooks:
                await hook(record, None)
        except ServiceError as error:
            if error.status >= 500:
                raise
            entry.reason = error.summary
        else:
            entry.action = "removed"
            self.deletions.append(record)


def _compute_digest(connector: ApiConnector, field_names: set[str]) -> str:
    # Without defaults, so that a field which a later release adds does not look like an edit.
    fields = connector.model_dump(mode="json", include=field_names, exclude_defaults=True)
    # A JavaScript client writes 1.0 back as 1.
    text = json.dumps(fields, sort_keys=True)
    normalized = json.loads(text, parse_int=float)
    return hashlib.sha256(json.dumps(normalized).encode()).hexdigest()[:32]


def _preserve_edits(
    draft: ConnectorDraft,
    generated: ApiConnector,
    source: ImportSource,
    previous: ApiConnector,
    previous_source: ImportSource,
) -> JsonObject:
    """Return the generated fields that can replace those of `previous` without losing an edit."""
    fields = dict(draft.fields)
    if _compute_digest(previous, {"description"}) != previous_source.description_digest:
        del fields["description"]
    current_digest = _compute_digest(previous, _REQUEST_FIELDS)
    if current_digest not in (previous_source.request_digest, source.request_digest):
        if source.request_digest != previous_source.request_digest:
            raise UnsupportedOperationError(
                "Its request was edited after the import, and the update changes it too. "
                "Set overwrite to discard the edit."
            )
        return {name: value for name, value in fields.items() if name not in _REQUEST_FIELDS}
    # If the document renamed the parameter, it would become an argument that the model sets.
    for name in previous.call_variables.properties.keys() - generated.call_variables.properties:
        raise UnsupportedOperationError(
            f"It would no longer use the call variable {name}. "
            "Update variables or security, or set overwrite."
        )
    return fields


def _describe_import(
    draft: ConnectorDraft,
    record: Record[ApiConnector],
    previous: Record[ApiConnector] | None,
    is_preview: bool,
) -> Imported:
    changes = []
    if previous and record is not previous:
        changes = [
            change
            for change in iter_changes(from_json(previous.text), from_json(record.text))
            if change.path[0] != "imported_from" or not change.path[-1].endswith("_digest")
        ]
    return Imported(
        operation=draft.operation.label,
        action="unchanged" if record is previous else "updated" if previous else "created",
        id=None if is_preview and not previous else record.id,
        name=record.name,
        tool_name=f"api__{record.name}",
        required_tool_variables=list(record.spec.call_variables.required),
        warnings=draft.warnings,
        changes=changes,
        connector=from_json(record.text) if is_preview else None,
    )
