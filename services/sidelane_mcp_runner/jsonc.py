"""Parses JSON with comments and trailing commas, as VS Code writes it."""

import json
import re
from typing import Any

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)\*/)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[]}}])")


def parse_jsonc(data: bytes) -> Any:
    """Parse `data` in UTF-8, UTF-16 or UTF-32. Raise `ValueError` if it is invalid."""
    text = data.decode(json.detect_encoding(data))
    for pattern in _COMMENT, _TRAILING_COMMA:
        text = pattern.sub(_replace_with_spaces, text)
    return json.loads(text, object_pairs_hook=_reject_duplicate_keys)


def _replace_with_spaces(match: re.Match[str]) -> str:
    # Preserves the line and column numbers of syntax errors.
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        # Strict JSON files use repeated "//" keys as comments.
        if key in fields and not key.startswith("//"):
            raise ValueError(f"the key {key!r} occurs twice in one object")
        fields[key] = value
    return fields
