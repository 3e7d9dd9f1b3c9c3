"""Converts OpenAPI schemas to self-contained JSON Schema 2020-12."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    OpenApiDocument,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.keywords import (
    allow_null,
    convert_keywords,
    is_usable_pattern,
)

_SUBSCHEMA_KEYWORDS = frozenset(
    {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
_SCHEMA_LIST_KEYWORDS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_SCHEMA_MAP_KEYWORDS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_DEFS_PREFIX = "#/$defs/"
# Bounds the work, because a few references can expand to exponentially many schemas.
_MAX_SCHEMAS = 1_000_000
_MAX_ALL_OF_DEPTH = 32


@dataclass
class SchemaFindings:
    """What the conversion of a schema encountered."""

    # The keys are the names of definitions. Ordered, so that an import is deterministic.
    references: dict[str, None] = field(default_factory=dict)
    property_names: set[str] = field(default_factory=set)
    unusable_keywords: set[str] = field(default_factory=set)
    unresolved_references: set[str] = field(default_factory=set)
    is_truncated: bool = False


@dataclass
class _Definition:
    schema: Any
    findings: SchemaFindings
    schema_count: int
    byte_count: int


class SchemaConverter:
    """Each definition is converted once, however many operations use it."""

    def __init__(self, document: OpenApiDocument, max_definition_bytes: int) -> None:
        self._document = document
        self._max_definition_bytes = max_definition_bytes
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._definitions: dict[str, _Definition] = {}
        self._schema_count = 0

    def collect_definitions(self, findings: SchemaFindings) -> JsonObject:
        """Return the definitions that `findings` references, and add their findings to it.

        The search is breadth-first, so the size limit removes the most deeply nested ones.
        """
        definitions: JsonObject = {}
        root_names = list(findings.references)
        pending, byte_count = deque(root_names), 0
        while pending:
            name = pending.popleft()
            definition = self._get_definition(name)
            findings.property_names |= definition.findings.property_names
            findings.unusable_keywords |= definition.findings.unusable_keywords
            findings.unresolved_references |= definition.findings.unresolved_references
            byte_count += definition.byte_count
            if byte_count > self._max_definition_bytes:
                findings.is_truncated = True
            else:
                definitions[name] = definition.schema
            for reference in definition.findings.references:
                if reference not in findings.references:
                    findings.references[reference] = None
                    pending.append(reference)
        omitted_names = (
            set(root_names).union(
                *(self._definitions[name].findings.references for name in definitions)
            )
            - definitions.keys()
        )
        definitions |= {name: {} for name in omitted_names}
        return dict(sorted(definitions.items()))

    def flatten_schema(self, schema: object, ancestors: tuple[int, ...] = ()) -> JsonObject:
        """Return the top level of `schema`, with references resolved and `allOf` merged.

        A part that cannot be resolved remains as a `$ref`.
        """
        self._count_schemas(1)
        if not isinstance(schema, dict) or id(schema) in ancestors:
            return {}
        if len(ancestors) > _MAX_ALL_OF_DEPTH:
            raise UnsupportedOperationError(f"allOf is nested over {_MAX_ALL_OF_DEPTH} levels.")
        flat_schema = dict(self._resolve_schema(schema))
        if not isinstance(flat_schema.get("properties", {}), dict):
            del flat_schema["properties"]
        subschemas = flat_schema.pop("allOf", None)
        for subschema in subschemas if isinstance(subschemas, list) else ():
            part = self.flatten_schema(subschema, (*ancestors, id(schema)))
            fields, part_fields = flat_schema.get("properties") or {}, part.get("properties") or {}
            common_fields = {
                name: {"allOf": [part_fields[name], fields[name]]}
                for name in part_fields
                if name in fields and part_fields[name] is not fields[name]
            }
            required = [*get_required_names(part), *get_required_names(flat_schema)]
            flat_schema = (
                part
                | flat_schema
                | {"properties": part_fields | fields | common_fields, "required": required}
            )
        return flat_schema

    def get_types(self, schema: object) -> set[str]:
        """Return the types that `schema` or one of its direct alternatives declares."""
        flat_schema, type_names = self.flatten_schema(schema), set[str]()
        for part in flat_schema, *self.iter_branches(flat_schema):
            inferred = "object" if part.get("properties") else "array" if "items" in part else []
            declared = part.get("type") or inferred
            names = declared if isinstance(declared, list) else [declared]
            type_names.update(str(name).lower() for name in names)
        return type_names

    def iter_branches(self, flat_schema: JsonObject) -> Iterator[JsonObject]:
        for keyword in "anyOf", "oneOf":
            if isinstance(branches := flat_schema.get(keyword), list):
                yield from map(self.flatten_schema, branches)

    def is_read_only(self, schema: object) -> bool:
        return isinstance(schema, dict) and self._resolve_schema(schema).get("readOnly") is True

    def convert_schema(self, schema: Any, findings: SchemaFindings) -> Any:
        self._count_schemas(1)
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        schema = _move_enum_to_items(schema)
        converted = convert_keywords(schema, findings.unusable_keywords)
        for key, value in schema.items():
            if key == "$ref":
                converted |= self._convert_reference(str(value), findings)
            elif key in _SUBSCHEMA_KEYWORDS and isinstance(value, dict | bool):
                converted[key] = self.convert_schema(value, findings)
            elif key in _SCHEMA_LIST_KEYWORDS and isinstance(value, list) and value:
                converted[key] = [self.convert_schema(subschema, findings) for subschema in value]
            elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                converted[key] = {
                    name: self.convert_schema(subschema, findings)
                    for name, subschema in value.items()
                }
            elif value and (
                key in _SUBSCHEMA_KEYWORDS
                or key in _SCHEMA_LIST_KEYWORDS
                or key in _SCHEMA_MAP_KEYWORDS
            ):
                findings.unusable_keywords.add(key)
        findings.property_names.update(converted.get("properties", ()))
        if not all(map(is_usable_pattern, converted.get("patternProperties", ()))):
            findings.unusable_keywords.add("patternProperties")
            # `additionalProperties` would otherwise reject the names that the patterns allowed.
            del converted["patternProperties"]
            converted.pop("additionalProperties", None)
        if required := get_required_names(schema):
            # A `readOnly` property is required only in responses.
            fields = self.flatten_schema(schema).get("properties") or {}
            converted["required"] = [
                name for name in required if not self.is_read_only(fields.get(name))
            ]
        if "oneOf" in converted:
            _relax_one_of(converted)
        is_nullable = schema.get("nullable") is True or schema.get("x-nullable") is True
        return allow_null(converted) if is_nullable else converted

    def _resolve_schema(self, schema: JsonObject) -> JsonObject:
        try:
            return self._document.resolve_object(schema)
        except UnsupportedOperationError:
            return schema

    def _convert_reference(self, reference: str, findings: SchemaFindings) -> JsonObject:
        if reference not in self._names:
            try:
                if not isinstance(self._document.get_reference_target(reference), bool):
                    self._document.resolve_object({"$ref": reference})
            except UnsupportedOperationError:
                findings.unresolved_references.add(reference)
                return {}
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            name = self._names[reference] = make_unique_name(name, self._references)
            self._references[name] = reference
        findings.references[self._names[reference]] = None
        return {"$ref": _DEFS_PREFIX + self._names[reference]}

    def _get_definition(self, name: str) -> _Definition:
        if name in self._definitions:
            self._count_schemas(self._definitions[name].schema_count)
            return self._definitions[name]
        findings, initial_count = SchemaFindings(), self._schema_count
        target = self._document.get_reference_target(self._references[name])
        schema = self.convert_schema(target, findings)
        schema_count, byte_count = self._schema_count - initial_count, len(to_json(schema))
        self._definitions[name] = _Definition(schema, findings, schema_count, byte_count)
        return self._definitions[name]

    def _count_schemas(self, count: int) -> None:
        self._schema_count += count
        if self._schema_count > _MAX_SCHEMAS:
            message = f"The operations need more than {_MAX_SCHEMAS} schemas. Select fewer."
            raise ServiceError("too_large", message, "operations")


def get_required_names(schema: JsonObject) -> list[str]:
    """Return `schema`'s required names. Ignore the common but invalid `required: true`."""
    required = schema.get("required")
    return list(dict.fromkeys(map(str, required))) if isinstance(required, list) else []


def make_unique_name(name: str, used_names: JsonObject) -> str:
    candidate, suffix = name, 1
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate


def _relax_one_of(schema: JsonObject) -> None:
    """Replace `oneOf` with `anyOf`: its branches often overlap, and then no value is valid.

    It stays if each branch only requires another property, which means "exactly one of these".
    """
    branches = schema["oneOf"]
    required_names = {
        branch["required"][0]
        for branch in branches
        if isinstance(branch, dict)
        and list(branch) == ["required"]
        and len(branch["required"]) == 1
    }
    if len(required_names) == len(branches):
        return
    del schema["oneOf"]
    if "anyOf" in schema:
        schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": branches}]
    else:
        schema["anyOf"] = branches


def _move_enum_to_items(schema: JsonObject) -> JsonObject:
    """Many documents declare the allowed items of an array as the array's own `enum`."""
    values, items = schema.get("enum"), schema.get("items", {})
    if schema.get("type") != "array" or not isinstance(values, list) or not isinstance(items, dict):
        return schema
    if any(isinstance(value, list) for value in values):
        return schema
    return schema | {"enum": None, "items": {"enum": values} | items}
