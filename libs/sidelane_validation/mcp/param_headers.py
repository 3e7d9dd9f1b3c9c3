"""Arguments that are copied to HTTP headers, annotated with `x-mcp-header` in a tool's schema."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sidelane_validation.locations import HTTP_TOKEN
from sidelane_validation.schema_keywords import DATA_KEYWORDS, SCHEMA_MAP_KEYWORDS

_ANNOTATION = "x-mcp-header"
_BASE64_VALUE = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)

Path = tuple[str, ...]
Schema = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ParamHeader:
    header: str
    path: Path

    def get_value(self, arguments: Mapping[str, Any]) -> str | None:
        """Return the header value from `arguments`, or None if the header must be omitted."""
        value: Any = arguments
        for name in self.path:
            value = value.get(name) if isinstance(value, Mapping) else None
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value) if isinstance(value, str | int | float) else None


def find_param_headers(schema: Schema) -> tuple[ParamHeader, ...]:
    """Return the valid `x-mcp-header` annotations of `schema`."""
    return tuple(param_header for param_header, _ in _iter_annotations(schema) if param_header)


def drop_invalid_annotations(schema: Schema) -> bool:
    """Delete annotations that make a client drop the tool. Return True if `schema` changed."""
    invalid_schemas = [
        annotated_schema
        for param_header, annotated_schema in _iter_annotations(schema)
        if param_header is None
    ]
    for annotated_schema in invalid_schemas:
        del annotated_schema[_ANNOTATION]
    return bool(invalid_schemas)


def encode_header_value(text: str) -> str:
    """Encode `text` as a header value, in base64 if HTTP would alter or reject it."""
    is_safe = text.isascii() and text.isprintable() and text == text.strip()
    if is_safe and not _BASE64_VALUE.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def decode_header_value(value: str) -> str | None:
    """Decode the header `value`. Return None for invalid base64."""
    base64_match = _BASE64_VALUE.fullmatch(value)
    if base64_match is None:
        return value
    try:
        return base64.b64decode(base64_match[1], validate=True).decode()
    except ValueError:
        return None


def _iter_annotations(schema: Schema) -> Iterator[tuple[ParamHeader | None, Schema]]:
    used_headers: set[str] = set()
    for path, annotated_schema in _iter_annotated_schemas(schema, ()):
        token = annotated_schema[_ANNOTATION]
        header = f"mcp-param-{token}".lower()
        is_valid_name = (
            isinstance(token, str) and HTTP_TOKEN.fullmatch(token) and header not in used_headers
        )
        if (
            path
            and is_valid_name
            and annotated_schema.get("type") in ("string", "integer", "boolean")
        ):
            used_headers.add(header)
            yield ParamHeader(header, path), annotated_schema
        else:
            yield None, annotated_schema


def _iter_annotated_schemas(node: Any, path: Path | None) -> Iterator[tuple[Path | None, Schema]]:
    """Yield annotated schemas. `path` is None below any keyword other than `properties`."""
    if isinstance(node, list):
        for item in node:
            yield from _iter_annotated_schemas(item, None)
    elif isinstance(node, dict):
        if _ANNOTATION in node:
            yield path, node
        for keyword, value in node.items():
            if keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                parent = path if keyword == "properties" else None
                for name, child in value.items():
                    yield from _iter_annotated_schemas(
                        child, None if parent is None else (*parent, name)
                    )
            elif keyword not in DATA_KEYWORDS and not isinstance(value, str):
                yield from _iter_annotated_schemas(value, None)
