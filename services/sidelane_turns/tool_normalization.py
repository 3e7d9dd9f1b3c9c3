"""Tool names, schemas and results in the form that every provider accepts."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_core.truncation import shorten_text
from sidelane_turns.conversation import Json, Media, Part, Text

_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_INVALID_NAME_CHARS = re.compile(r"[^a-zA-Z0-9_-]")
_IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
# In base64 characters, for one result. Anthropic rejects a larger image.
_MAX_IMAGE_CHARS = 5 * 1024 * 1024
# The length of a `\uXXXX` escape.
_MAX_JSON_BYTES_PER_CHAR = 6

_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SUBSCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}


def normalize_name(name: str) -> str:
    """Return a valid name derived only from `name`, so that it is stable as the tools change."""
    if _VALID_NAME.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:12]
    return f"{_INVALID_NAME_CHARS.sub('_', name)[:51]}_{digest}"


class ToolSchema(dict[str, Any]):
    """An immutable schema that outlives a turn, with its cached conversion to each dialect."""

    def __init__(self, schema: Json) -> None:
        super().__init__(schema)
        self.conversions: dict[object, Any] = {}


def normalize_schema(parameters: Mapping[str, Any]) -> Json:
    """Copy `parameters` as an object schema with `properties`, and `items` in every array."""
    schema = transform_schema(dict(parameters), _add_missing_items)
    return ToolSchema({"type": "object", "properties": {}, **schema})


def transform_schema(schema: Any, update: Callable[[Json], None]) -> Any:
    """Copy `schema`, and apply `update` to the copy of each subschema, innermost first."""
    if isinstance(schema, list):
        return [transform_schema(entry, update) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SUBSCHEMAS:
            copy[keyword] = transform_schema(value, update)
        elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
            copy[keyword] = {name: transform_schema(entry, update) for name, entry in value.items()}
    update(copy)
    return copy


def _add_missing_items(schema: Json) -> None:
    types = schema.get("type")
    if types == "array" or (isinstance(types, list) and "array" in types):
        schema.setdefault("items", {})


def build_result_parts(
    content: Iterable[Json], structured: bytes | None, max_chars: int
) -> list[Part]:
    """Convert a masked result to one text part, truncated at `max_chars`, and its images."""
    texts: list[str] = []
    images: list[Part] = []
    remaining_chars = _MAX_IMAGE_CHARS
    for block in content:
        media_type, data = block.get("mimeType"), block.get("data", "")
        if (
            block.get("type") == "image"
            and media_type in _IMAGE_TYPES
            and len(data) <= remaining_chars
        ):
            remaining_chars -= len(data)
            images.append(Media("image", f"data:{media_type};base64,{data}"))
        else:
            texts.append(get_block_text(block))
    text = "\n".join(texts)
    if structured is not None and _needs_structured_content(texts, structured, max_chars):
        text = "\n".join([*filter(None, texts), structured.decode()])
    if len(text) > max_chars:
        text = shorten_text(text, max_chars)
    return images if images and not text else [Text(text), *images]


def _needs_structured_content(texts: list[str], structured: bytes, max_chars: int) -> bool:
    """Return True if `texts` lack `structured`. Parses at most a small multiple of `max_chars`."""
    if sum(map(len, texts)) > max_chars:
        return False
    if len(structured) > _MAX_JSON_BYTES_PER_CHAR * max_chars:
        return True
    if structured.decode() in texts:
        return False
    value = from_json(structured)
    candidates = [texts, *([text] for text in texts)]
    return not any(is_serialization_of(candidate, value) for candidate in candidates)


def is_serialization_of(texts: list[str], value: Any) -> bool:
    """Return True if `texts` contain `value` and nothing else, in any JSON formatting."""
    parsed = [_parse_json_or_text(text) for text in texts]
    if parsed == [value]:
        return True
    # The MCP Python SDK wraps a value that is not an object, and emits one block per list item.
    if texts and isinstance(value, dict) and value.keys() == {"result"}:
        return any(
            candidate in (texts, parsed) for candidate in (value["result"], [value["result"]])
        )
    return False


def _parse_json_or_text(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text


def get_block_text(block: Json) -> str:
    source = block.get("resource") or block
    if "text" in source:
        return str(source["text"])
    if block.get("type") == "resource_link":
        return to_json(block).decode()
    return f"[Left out: {source.get('mimeType') or 'binary'} content that a model cannot be sent.]"
