"""Converts a tool's schema to the dialect of a provider, and maps its argument names back.

A conversion only relaxes a schema. Arguments are validated against the original.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_json

from sidelane_turns.conversation import (
    FunctionDefinition,
    Item,
    Json,
    ModelToolCall,
    Prompt,
    parse_arguments,
)
from sidelane_turns.tool_normalization import ToolSchema, normalize_name, transform_schema

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REJECTED_AT_ROOT = (*_COMBINATORS, "$ref", "not", "enum", "const")
_VALID_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_INVALID_PROPERTY_CHARS = re.compile(r"[^a-zA-Z0-9_.-]")
# ECMAScript syntax that OpenAI's validator lacks: \p{L}, \u{1F600} and named groups.
_UNPORTABLE_PATTERN = re.compile(r"\\[pPu]\{|\(\?<[^=!]")
_MAX_CONSTRAINT_CHARS = 1000
_MAX_BRANCH_DEPTH = 32


@dataclass(frozen=True, slots=True)
class SchemaDialect:
    restricts_property_names: bool = False
    restricts_patterns: bool = False


@dataclass(frozen=True, slots=True)
class ConvertedSchema:
    schema: Json
    # From each invalid property name to its substitute.
    substitutes: Mapping[str, str]


def convert_schema(schema: Json, dialect: SchemaDialect) -> ConvertedSchema:
    cache = schema.conversions if isinstance(schema, ToolSchema) else {}
    if dialect not in cache:
        substitutes: dict[str, str] = {}
        converted = schema
        if dialect.restricts_patterns:
            converted = transform_schema(converted, _drop_unportable_patterns)
        if dialect.restricts_property_names:
            converted = transform_schema(
                converted, lambda subschema: _rename_properties(subschema, substitutes)
            )
        converted = _flatten_root(converted)
        cache[dialect] = ConvertedSchema(schema if converted == schema else converted, substitutes)
    result: ConvertedSchema = cache[dialect]
    return result


def _flatten_root(schema: Json) -> Json:
    """Replace the root's combinators by the properties of their branches."""
    if schema.get("type") == "object" and schema.keys().isdisjoint(_REJECTED_AT_ROOT):
        return schema
    variants: dict[str, dict[bytes, Any]] = {}
    required: list[str] = []
    fixed_properties: Json = {}
    for branch, is_mandatory in _iter_branches(schema, schema, True, set(), 0):
        if isinstance(properties := branch.get("properties"), dict):
            for name, subschema in properties.items():
                variants.setdefault(name, {})[to_json(subschema)] = subschema
                if is_mandatory and not fixed_properties.get(name):
                    fixed_properties[name] = subschema
        if is_mandatory and isinstance(names := branch.get("required"), list):
            required += (name for name in names if isinstance(name, str))
    flattened = {key: value for key, value in schema.items() if key not in _REJECTED_AT_ROOT}
    flattened["type"] = "object"
    flattened["properties"] = {
        name: fixed_properties.get(name) or _build_union(list(subschemas.values()))
        for name, subschemas in variants.items()
    }
    if required:
        flattened["required"] = list(dict.fromkeys(required))
    constraints = {key: schema[key] for key in ("anyOf", "oneOf", "not") if key in schema}
    if constraints and len(text := to_json(constraints).decode()) <= _MAX_CONSTRAINT_CHARS:
        description = f"{schema.get('description', '')} The arguments must also match {text}"
        flattened["description"] = description.strip()
    return flattened


def _build_union(subschemas: list[Any]) -> Any:
    return subschemas[0] if len(subschemas) == 1 else {"anyOf": subschemas}


def _iter_branches(
    branch: Any, root: Json, is_mandatory: bool, visited: set[tuple[int, bool]], depth: int
) -> Iterator[tuple[Json, bool]]:
    """Yield each subschema that applies to the root object, and whether it always applies."""
    key = id(branch), is_mandatory
    if not isinstance(branch, dict) or key in visited or depth > _MAX_BRANCH_DEPTH:
        return
    visited.add(key)
    yield branch, is_mandatory
    target = _resolve_reference(root, branch.get("$ref"))
    yield from _iter_branches(target, root, is_mandatory, visited, depth + 1)
    for keyword in _COMBINATORS:
        if isinstance(children := branch.get(keyword), list):
            always_applies = is_mandatory and (keyword == "allOf" or len(children) == 1)
            for child in children:
                yield from _iter_branches(child, root, always_applies, visited, depth + 1)


def _split_pointer(reference: Any) -> list[str]:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return []
    segments = unquote(reference).split("/")[1:]
    return [segment.replace("~1", "/").replace("~0", "~") for segment in segments]


def _resolve_reference(root: Json, reference: Any) -> Any:
    segments = _split_pointer(reference)
    target: Any = root if segments else None
    for segment in segments:
        target = target.get(segment) if isinstance(target, dict) else None
    return target


def _drop_unportable_patterns(schema: Json) -> None:
    if isinstance(pattern := schema.get("pattern"), str) and _UNPORTABLE_PATTERN.search(pattern):
        del schema["pattern"]
    patterns = schema.get("patternProperties")
    if isinstance(patterns, dict) and any(map(_UNPORTABLE_PATTERN.search, patterns)):
        del schema["patternProperties"]
        # It would now apply to the properties that those patterns matched.
        schema.pop("additionalProperties", None)


def _rename_properties(schema: Json, substitutes: dict[str, str]) -> None:
    def rename(name: Any) -> Any:
        if not isinstance(name, str) or _VALID_PROPERTY_NAME.fullmatch(name):
            return name
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        substitutes[name] = f"{_INVALID_PROPERTY_CHARS.sub('_', name)[:55]}_{digest}"
        return substitutes[name]

    for keyword in ("properties", "dependentSchemas", "dependentRequired"):
        if isinstance(entries := schema.get(keyword), dict):
            schema[keyword] = {
                rename(name): list(map(rename, entry)) if isinstance(entry, list) else entry
                for name, entry in entries.items()
            }
    if isinstance(required := schema.get("required"), list):
        schema["required"] = list(map(rename, required))
    if "properties" in (segments := _split_pointer(schema.get("$ref"))):
        original_segments = schema["$ref"].split("/")[1:]
        schema["$ref"] = "#/" + "/".join(
            rename(segment) if parent == "properties" else original
            for parent, segment, original in zip(
                ["", *segments], segments, original_segments, strict=False
            )
        )


def _rename_keys(value: Any, names: Mapping[str, str]) -> Any:
    """A substitute contains a digest, so it identifies its property at any depth."""
    if isinstance(value, list):
        return [_rename_keys(entry, names) for entry in value]
    if isinstance(value, dict):
        return {names.get(key, key): _rename_keys(entry, names) for key, entry in value.items()}
    return value


def _rename_arguments(call: ModelToolCall, names: Mapping[str, str] | None) -> ModelToolCall:
    if not names or (arguments := parse_arguments(call.arguments)) is None:
        return call
    return replace(call, arguments=to_json(_rename_keys(arguments, names)).decode())


def _convert_function(
    function: FunctionDefinition, converted: ConvertedSchema
) -> FunctionDefinition:
    # Anthropic's `input_examples` contain arguments.
    native_fields = _rename_keys(function.native_fields, converted.substitutes)
    return replace(function, parameters=converted.schema, native_fields=native_fields)


class ToolTranslator:
    """Translates the tools and calls of a turn between their own form and one dialect."""

    def __init__(self, prompt: Prompt, dialect: SchemaDialect) -> None:
        self.original_functions = prompt.functions
        self._functions: list[FunctionDefinition] = []
        self._substitutes: dict[str, Mapping[str, str]] = {}
        self._originals: dict[str, Mapping[str, str]] = {}
        for function in prompt.functions:
            converted = convert_schema(function.parameters, dialect)
            self._functions.append(
                function
                if converted.schema is function.parameters
                else _convert_function(function, converted)
            )
            if substitutes := converted.substitutes:
                self._substitutes[function.name] = substitutes
                self._originals[normalize_name(function.name)] = {
                    substitute: name for name, substitute in substitutes.items()
                }

    def convert_prompt(self, prompt: Prompt) -> Prompt:
        items = list(map(self._convert_item, prompt.items)) if self._substitutes else prompt.items
        return replace(prompt, items=items, functions=self._functions)

    def restore_call(self, call: ModelToolCall) -> ModelToolCall:
        return _rename_arguments(call, self._originals.get(call.name))

    def _convert_item(self, item: Item) -> Item:
        if isinstance(item, ModelToolCall):
            return _rename_arguments(item, self._substitutes.get(item.name))
        return item
