"""Checks a declared or imported JSON Schema against the meta-schema of its dialect."""

from functools import cache
from typing import Any

lazy import jsonschema
lazy import jsonschema_specifications  # type: ignore[import-untyped]

# `jsonschema` runs in Python on the event loop. Compiling a larger schema checks it natively.
_MAX_SCHEMA_BYTES = 4096
# `uniqueItems` takes quadratic time, and compiling checks it. The others constrain nothing.
_OMITTED_KEYWORDS = {
    *("uniqueItems", "format", "default", "deprecated", "title", "description", "$comment"),
    *("$schema", "$id", "$vocabulary", "$defs", "definitions"),
    *("$dynamicAnchor", "$recursiveAnchor"),
}


def find_invalid_location(schema: dict[str, Any], encoded_schema: bytes) -> str | None:
    """Return the dotted path of the first keyword in `schema` that violates the meta-schema.

    None does not mean that `schema` is usable: only compiling it checks patterns and references.
    """
    has_nested_dialect = encoded_schema.count(b'"$schema"') > ("$schema" in schema)
    if len(encoded_schema) > _MAX_SCHEMA_BYTES or has_nested_dialect:
        return None
    validator_class: type[jsonschema.protocols.Validator] | None = jsonschema.Draft202012Validator
    if "$schema" in schema:
        if not isinstance(schema["$schema"], str):
            return "$schema"
        validator_class = _find_validator_class(schema["$schema"])
    if validator_class is None:
        return None
    try:
        error = next(_build_validator(validator_class).iter_errors(schema), None)
    except RecursionError:
        return None
    # Not `error.message`, which contains the submitted value.
    return ".".join(map(str, error.absolute_path)) if error else None


def _find_validator_class(dialect_uri: str) -> type[jsonschema.protocols.Validator] | None:
    validator_classes = (
        jsonschema.Draft202012Validator,
        jsonschema.Draft201909Validator,
        jsonschema.Draft7Validator,
        jsonschema.Draft6Validator,
    )
    for validator_class in validator_classes:
        if validator_class.META_SCHEMA["$id"].rstrip("#") == dialect_uri.rstrip("#"):
            return validator_class
    return None


@cache
def _build_validator(
    validator_class: type[jsonschema.protocols.Validator],
) -> jsonschema.protocols.Validator:
    """Inline the meta-schema's references, whose resolution dominates validation time."""
    root: dict[str, Any] = {}

    def inline_references(node: Any, resolver: Any) -> Any:
        if isinstance(node, list):
            return [inline_references(item, resolver) for item in node]
        if not isinstance(node, dict):
            return node
        if "$dynamicRef" in node or "$recursiveRef" in node or node.get("$ref") == "#":
            return root
        if "$ref" in node:
            target = resolver.lookup(node["$ref"])
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            return inline_references(target.contents, target.resolver) | inline_references(
                siblings, resolver
            )
        inlined = {}
        for keyword, value in node.items():
            if keyword == "properties":
                inlined[keyword] = {
                    name: inline_references(subschema, resolver)
                    for name, subschema in value.items()
                }
            elif keyword not in _OMITTED_KEYWORDS:
                inlined[keyword] = inline_references(value, resolver)
        return inlined

    meta_schema = validator_class.META_SCHEMA
    root |= inline_references(
        meta_schema, jsonschema_specifications.REGISTRY.resolver(meta_schema["$id"].rstrip("#"))
    )
    # Each vocabulary declares other keywords under the same `type`, so they can be merged.
    for vocabulary in root.pop("allOf", ()):
        root["properties"] |= vocabulary["properties"]
    return validator_class(root)
