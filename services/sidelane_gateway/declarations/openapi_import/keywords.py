"""Repairs or removes the keywords of one schema that JSON Schema 2020-12 cannot use."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_core.text import to_text
from sidelane_gateway.declarations.openapi_import.document import JsonObject
from sidelane_validation.exclusive_bounds import convert_boolean_bounds
from sidelane_validation.parameters import Parameters

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_MAX_PATTERN_CHARS = 2000
# A JavaScript literal. As a pattern, its slashes and anchors would match no string.
_REGEX_LITERAL = re.compile(r"/(\^.*|.*\$)/([gimsu]*)", re.DOTALL)


def is_usable_pattern(pattern: object) -> bool:
    return isinstance(pattern, str) and len(pattern) <= _MAX_PATTERN_CHARS and _can_compile(pattern)


@lru_cache(maxsize=1024)
def _can_compile(pattern: str) -> bool:
    try:
        Parameters({"pattern": pattern}).compile()
    except ServiceError:
        return False
    return True


def matches_type(value: object, schema: JsonObject) -> bool:
    declared = schema.get("type") or list(_PYTHON_TYPES)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return any(
        type(value) in _PYTHON_TYPES.get(name, ())
        for name in ([declared] if isinstance(declared, str) else declared)
    )


def _is_type(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(isinstance(name, str) and name in _PYTHON_TYPES for name in names)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_count(value: Any) -> bool:
    return _is_number(value) and 0 <= value < 2**63 and value == int(value)


def _is_name_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


_CONSTRAINT_CHECKS: dict[str, Callable[[Any], bool]] = {
    "type": _is_type,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "const": lambda _: True,
    "pattern": is_usable_pattern,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "uniqueItems": lambda value: isinstance(value, bool),
    "dependentRequired": lambda value: (
        isinstance(value, dict) and all(map(_is_name_list, value.values()))
    ),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **{
        bound + noun: _is_count
        for bound in ("min", "max")
        for noun in ("Length", "Items", "Properties", "Contains")
    },
}
# These constrain nothing, so an invalid one is removed without a warning.
_ANNOTATION_TYPES: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format"), str),
    "default": object,
    "examples": list,
    "deprecated": bool,
}


def convert_keywords(schema: JsonObject, unusable_keywords: set[str]) -> JsonObject:
    """Return the usable keywords of `schema` that have no subschema, and record the others."""
    converted: JsonObject = {}
    for key, value in _repair_keywords(schema).items():
        if key in _ANNOTATION_TYPES and isinstance(value, _ANNOTATION_TYPES[key]):
            converted[key] = value
        elif key in _CONSTRAINT_CHECKS and (value is not None or key == "const"):
            if _CONSTRAINT_CHECKS[key](value):
                converted[key] = value
            else:
                unusable_keywords.add(key)
    if "enum" in converted and not any(matches_type(item, converted) for item in converted["enum"]):
        del converted["enum"]
        unusable_keywords.add("enum")
    return converted


def _repair_keywords(original: JsonObject) -> JsonObject:
    schema = dict(original)
    convert_boolean_bounds(schema)
    type_name, values = schema.get("type"), schema.get("enum")
    if isinstance(type_name, str):
        schema["type"] = "string" if type_name == "file" else type_name.lower()
    elif _is_name_list(type_name):
        schema["type"] = list(dict.fromkeys(schema["type"]))
    # YAML reads an unquoted `1` or `true` as a number or a boolean.
    if type_name == "string" and isinstance(values, list):
        schema["enum"] = [
            to_text(item) if isinstance(item, int | float) else item for item in values
        ]
    if literal := _REGEX_LITERAL.fullmatch(to_text(schema.get("pattern"))):
        flags = "".join(flag for flag in "ims" if flag in literal[2])
        schema["pattern"] = f"(?{flags}){literal[1]}" if flags else literal[1]
    return schema


def allow_null(schema: JsonObject) -> JsonObject:
    """Return a converted `schema` that also accepts null."""
    if schema.keys() & {"$ref", "const", "allOf", "anyOf", "oneOf", "not", "if"}:
        return {"anyOf": [schema, {"type": "null"}]}
    nullable = dict(schema)
    if not matches_type(None, schema):
        declared = schema["type"]
        nullable["type"] = [*([declared] if isinstance(declared, str) else declared), "null"]
    if None not in schema.get("enum", [None]):
        nullable["enum"] = [*schema["enum"], None]
    return nullable
