"""Generates arguments from a tool's JSON Schema. The caller discards those that are invalid."""

import contextlib
import math
import random
import re
from functools import cache

from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException

from sidelane_core.json_pointer import resolve_reference

_MAX_OPTIONAL_DEPTH, _MAX_DEPTH = 4, 24


def generate_value(schema, root, rng, optional_rate, depth=0):
    schema = _merge_parts(schema, root, rng, depth)
    if "const" in schema:
        return schema["const"]
    if values := [value for value in schema.get("enum", ()) if value is not None]:
        return rng.choice(values)
    is_object = "properties" in schema or "required" in schema
    type_name = schema.get("type") or (
        "object" if is_object else "array" if "items" in schema else "string"
    )
    match type_name if isinstance(type_name, str) else type_name[0]:
        case "object":
            required, fields = schema.get("required", []), schema.get("properties", {})
            rate = optional_rate if depth < _MAX_OPTIONAL_DEPTH else 0
            names = required + [n for n in fields if n not in required and rng.random() < rate]
            additional = schema.get("additionalProperties")
            if not fields and rate and additional is not False:
                names.append("key")
            return {
                name: generate_value(fields.get(name, additional), root, rng, rate, depth + 1)
                for name in names
            }
        case "array":
            count = 2 if depth < _MAX_OPTIONAL_DEPTH and not schema.get("uniqueItems") else 1
            count = min(max(count, schema.get("minItems", 0)), schema.get("maxItems", 50))
            return [
                generate_value(schema.get("items"), root, rng, optional_rate, depth + 1)
                for _ in range(int(count))
            ]
        case "integer" | "number":
            low = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(math.ceil(low), schema.get("maximum", math.inf))
        case "boolean":
            return rng.random() < 0.5
        case "null":
            return None
    low, high = int(schema.get("minLength", 1)), int(schema.get("maxLength", 10_000))
    if "pattern" in schema:
        return _generate_match(schema["pattern"], low, high)
    # These characters need escaping in a URL or a form. It is also valid base64.
    return "a+b/".ljust(low, "x")[:high]


def _merge_parts(schema, root, rng, depth):
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return {"const": None} if depth > _MAX_DEPTH else {}
    merged = dict(schema)
    parts = [resolve_reference(root, schema.get("$ref")), *schema.get("allOf", ())]
    for keyword in "anyOf", "oneOf":
        if branches := [part for part in schema.get(keyword, ()) if part != {"type": "null"}]:
            parts.append(rng.choice(branches))
    for part in (_merge_parts(part, root, rng, depth + 1) for part in parts if part):
        combined = {
            "properties": part.get("properties", {}) | merged.get("properties", {}),
            "required": part.get("required", []) + merged.get("required", []),
        }
        merged = part | merged | {key: value for key, value in combined.items() if value}
    return merged


@cache
def _generate_match(pattern, min_length, max_length):
    options = settings(database=None, phases=[Phase.generate], max_examples=50)
    alphabet = st.characters(min_codepoint=0x21, max_codepoint=0x7E)
    with contextlib.suppress(re.error, HypothesisException):
        return find(
            st.from_regex(pattern, alphabet=alphabet),
            lambda text: min_length <= len(text) <= max_length,
            settings=options,
            random=random.Random(0),
        )
    return "a".ljust(min_length, "a")
