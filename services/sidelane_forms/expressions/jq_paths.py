"""Evaluates the simple paths at the start of a jq filter in Python.

Forms read one large settings file in dozens of fields, and jq would parse all of it for each.
"""

import json
import re

from sidelane_forms.js_values import JsonValue

_KEY = re.compile(r'\.(?:([A-Za-z_]\w*+)|("(?:[^"\\]|\\u(?![dD])[0-9a-fA-F]{4})*+"))', re.ASCII)
_STAGE = re.compile(rf"[ \n]*+(?:{_KEY.pattern})++[ \n]*+(?:\Z|\|(?!=)(?=\s*+[^\s#]))", re.ASCII)


def apply_leading_paths(value: JsonValue, text: str) -> tuple[JsonValue, str]:
    """Return an input and a filter equivalent to `value` and `text`. An empty filter is `.`."""
    start = 0
    while stage := _STAGE.match(text, start):
        nested_value = value
        for bare_key, quoted_key in _KEY.findall(stage[0]):
            if not isinstance(nested_value, dict):
                return value, text[start:]
            nested_value = nested_value.get(bare_key or json.loads(quoted_key, strict=False))
        value, start = nested_value, stage.end()
    return value, text[start:] or "."
