"""An import has no record of its own: it is the connectors with one name in `imported_from`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sidelane_core.errors import make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    OpenApiDocument,
    OpenApiOperation,
)
from sidelane_gateway.declarations.openapi_import.request import ImportOptions, ImportRequest
from sidelane_gateway.declarations.openapi_import.schemas import make_unique_name
from sidelane_runtime.records import Record
from sidelane_validation.connector import ApiConnector
from sidelane_validation.import_source import ImportSource

_MAP_OPTIONS = ("variables", "security")


@dataclass
class StoredImport:
    name: str
    members: list[tuple[Record[ApiConnector], ImportSource]] = field(default_factory=list)

    @property
    def globs(self) -> list[str]:
        return list(dict.fromkeys(source.selected_by for _, source in self.members))

    def merge_options(self) -> tuple[JsonObject, list[str]]:
        """Return the options that its connectors agree on, and the names of the others."""
        merged: JsonObject = {}
        conflicts: dict[str, None] = {}
        defaults = ImportOptions().model_dump()
        for _, source in self.members:
            for name, default in defaults.items():
                value = source.options.get(name, default)
                previous = merged.setdefault(name, value)
                if name in _MAP_OPTIONS and isinstance(value, dict) and isinstance(previous, dict):
                    merged[name] = value | previous
                    value, previous = previous | value, merged[name]
                if value != previous:
                    conflicts[name] = None
        return {name: merged[name] for name in merged if name not in conflicts}, list(conflicts)

    def inherit_options(self, request: ImportRequest) -> ImportRequest:
        """Return `request`, with the stored value of each option that it omits."""
        options, conflicts = self.merge_options()
        for name in conflicts:
            if name not in request.model_fields_set:
                message = f"The connectors of the import {self.name} differ in {name}. Give it."
                raise make_validation_error(name, message)
        omitted = {name: options[name] for name in options.keys() - request.model_fields_set}
        inherited = parse_model(ImportOptions, omitted)
        return request.model_copy(update={name: getattr(inherited, name) for name in omitted})

    def match_connectors(
        self, operations: Sequence[OpenApiOperation]
    ) -> dict[str, Record[ApiConnector]]:
        """Return the connector of each operation that has one, by the operation's label."""
        # The id comes first, since it names the tool and stays the same when a path changes.
        id_counts = Counter(operation.id for operation in operations)
        labels = {operation.label for operation in operations}
        labels_by_id = {op.id: op.label for op in operations if op.id and id_counts[op.id] == 1}
        members = sorted(self.members, key=lambda member: member[0].id)
        matches: dict[str, Record[ApiConnector]] = {}
        for record, source in members:
            if source.operation_id in labels_by_id:
                matches.setdefault(labels_by_id[source.operation_id], record)
        for record, source in members:
            if source.operation_id not in labels_by_id and source.operation in labels:
                matches.setdefault(source.operation, record)
        return matches


def group_imports(connectors: Iterable[Record[ApiConnector]]) -> dict[str, StoredImport]:
    imports: dict[str, StoredImport] = {}
    for record in connectors:
        if source := record.spec.imported_from:
            imports.setdefault(source.name, StoredImport(source.name)).members.append(
                (record, source)
            )
    return imports


def find_import(
    imports: dict[str, StoredImport],
    document: OpenApiDocument,
    operations: Sequence[OpenApiOperation],
    request: ImportRequest,
) -> StoredImport:
    """Return the import that `request` updates, or a new and empty one."""
    if request.name:
        return imports.get(request.name) or StoredImport(request.name)
    # The title is not enough: every API group of Kubernetes has the same one.
    candidates = [
        stored
        for stored in imports.values()
        if any(
            (source.title, source.options.get("prefix", "")) == (document.title, request.prefix)
            for _, source in stored.members
        )
        and stored.match_connectors(operations)
    ]
    if len(candidates) > 1:
        names = ", ".join(sorted(stored.name for stored in candidates))
        raise make_validation_error("name", f"The document matches the imports {names}. Give name.")
    if candidates:
        return candidates[0]
    name = re.sub(r"[^a-z0-9]+", "-", f"{request.prefix} {document.title}".lower()).strip("-")
    return StoredImport(make_unique_name(name[:80] or "api", imports))
