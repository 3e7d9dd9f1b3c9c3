"""Converts the boolean exclusive bounds of JSON Schema draft 4 and OpenAPI 3.0 to numbers."""

from typing import Any

from sidelane_validation.schema_keywords import DATA_KEYWORDS, SCHEMA_MAP_KEYWORDS


def convert_boolean_bounds(schema: dict[str, Any]) -> bool:
    """Convert the bounds of `schema` in place, without subschemas. Return True if it changed."""
    is_changed = False
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(flag), bool):
            is_changed = True
            if schema.pop(flag) and bound in schema:
                schema[flag] = schema.pop(bound)
    return is_changed


def convert_nested_boolean_bounds(schema: dict[str, Any]) -> bool:
    """Apply `convert_boolean_bounds` to `schema` and all its subschemas."""
    is_changed = False
    stack: list[Any] = [schema]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict):
            is_changed |= convert_boolean_bounds(node)
            for keyword, value in node.items():
                if keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                    stack += value.values()
                elif keyword not in DATA_KEYWORDS:
                    stack.append(value)
    return is_changed
