"""Projects a parameter schema onto its visible arguments."""

from collections.abc import Collection, Iterator
from typing import Any

from sidelane_core.json_pointer import resolve_reference
from sidelane_validation.parameters import Schema

_DEFINITION_KEYWORDS = ("$defs", "definitions")
# A group that mentions a hidden argument is dropped. Validation of the merged arguments applies it.
_KEYWORD_GROUPS = (
    ("if", "then", "else"),
    *((keyword,) for keyword in ("not", "propertyNames", "patternProperties", "dependencies")),
    *((keyword,) for keyword in ("dependentRequired", "dependentSchemas", "const", "enum")),
    *((keyword,) for keyword in ("default", "example", "examples")),
)


def remove_arguments(schema: Schema, hidden: Collection[str]) -> Schema:
    """Remove `hidden` from `schema`. The result accepts a superset of the valid remainders."""
    if not hidden:
        return schema
    root_keywords = {key: value for key, value in schema.items() if key not in _DEFINITION_KEYWORDS}
    projected: Schema = _project_subschema(root_keywords, schema, frozenset(hidden), set())
    # Copy only referenced definitions: an unreferenced one may describe a hidden argument.
    pending = [dict(projected)]
    while pending:
        for reference in _iter_references(pending.pop()):
            _, group, name, *_ = *reference.split("/"), "", ""
            if group not in _DEFINITION_KEYWORDS:
                continue
            target = resolve_reference(schema, f"#/{group}/{name}")
            key = next((k for k, v in schema.get(group, {}).items() if v is target), None)
            if key is not None and key not in projected.setdefault(group, {}):
                projected[group][key] = target
                pending.append(schema[group][key])
    result: Schema = _drop_dangling_refs(projected, projected)
    return result


def _project_subschema(subschema: Any, root: Schema, hidden: frozenset[str], seen: set[str]) -> Any:
    """Project `subschema`, which applies to the top-level arguments object."""
    if not isinstance(subschema, dict):
        return subschema
    dropped_keywords = {
        key
        for keys in _KEYWORD_GROUPS
        for key in keys
        if any(_has_hidden_name(subschema.get(k), hidden) for k in keys)
    }
    projected = {
        key: value
        for key, value in subschema.items()
        if key not in {*dropped_keywords, "minProperties"}
    }
    if "properties" in projected:
        projected["properties"] = {
            n: child for n, child in projected["properties"].items() if n not in hidden
        }
    if "required" in projected:
        projected["required"] = [name for name in projected["required"] if name not in hidden]
    for keyword in projected.keys() & {"allOf", "anyOf", "oneOf"}:
        projected[keyword] = [
            _project_subschema(child, root, hidden, seen) for child in projected[keyword]
        ]
    # Branches that differed only in a hidden argument now overlap.
    if "oneOf" in projected and projected["oneOf"] != subschema["oneOf"]:
        projected["allOf"] = [*projected.get("allOf", ()), {"anyOf": projected.pop("oneOf")}]
    # Inline the target, since the same definition may also describe a nested value.
    if (reference := projected.pop("$ref", None)) and reference not in seen:
        seen.add(reference)
        target = _project_subschema(resolve_reference(root, reference) or {}, root, hidden, seen)
        projected = (
            target | projected
            if _has_only_annotations(projected) and isinstance(target, dict)
            else _add_conjunct(projected, target)
        )
    return projected


def _add_conjunct(schema: Schema, other: Any) -> Schema:
    return schema | {"allOf": [*schema.get("allOf", ()), other]}


def _has_only_annotations(schema: Schema) -> bool:
    return schema.keys() <= {"type", "title", "description", "$schema"}


def _has_hidden_name(value: Any, hidden: frozenset[str]) -> bool:
    if isinstance(value, dict):
        return any(key in hidden or _has_hidden_name(item, hidden) for key, item in value.items())
    if isinstance(value, list):
        return any(_has_hidden_name(item, hidden) for item in value)
    return isinstance(value, str) and value in hidden


def _iter_references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_references(item)


def _drop_dangling_refs(value: Any, schema: Schema) -> Any:
    """Copy `value` without the references that do not resolve in `schema`."""
    if isinstance(value, list):
        return [_drop_dangling_refs(item, schema) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _drop_dangling_refs(item, schema)
        for key, item in value.items()
        if key != "$ref" or not isinstance(item, str) or resolve_reference(schema, item) is not None
    }
