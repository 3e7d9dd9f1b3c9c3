"""Resolution of JSON pointers within one document."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote


def resolve_reference(document: Any, reference: object) -> Any:
    """Return the target of the `#/...` pointer `reference` in `document`, or None."""
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None
    segments = unquote(reference).split("/")[1:]
    return resolve_path(
        document, (segment.replace("~1", "/").replace("~0", "~") for segment in segments)
    )


def resolve_path(value: Any, segments: Iterable[str], missing: Any = None) -> Any:
    for segment in segments:
        if isinstance(value, dict) and segment in value:
            value = value[segment]
        elif isinstance(value, list) and segment.isdecimal() and int(segment[:20]) < len(value):
            value = value[int(segment)]
        else:
            return missing
    return value
