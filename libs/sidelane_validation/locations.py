"""The locations of a value in an HTTP request, and the constraints of each."""

import re
from collections.abc import Collection
from typing import Literal

# "segment" is an entire path segment; "path" is part of one.
ParameterLocation = Literal["segment", "path", "query", "header", "body"]

URL_LOCATIONS: frozenset[ParameterLocation] = frozenset({"segment", "path", "query"})

# Some servers strip ";parameters" from a segment before they resolve dot segments.
DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:[/\\;]|\Z)")
# RFC 9110, section 5.6.2: a method, or the name of a header.
HTTP_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def find_location_error(
    text: str, locations: Collection[ParameterLocation], *, required: bool
) -> str | None:
    """Return why `text` is invalid in `locations`, or None. The reason never quotes `text`."""
    if "header" in locations:
        if not text.isprintable() and _CONTROL_CHARACTER.search(text):
            return "is sent in a header, so it cannot contain a control character"
        if text != text.strip():
            return "is sent in a header, so it cannot begin or end with white space"
    if "segment" in locations or "path" in locations:
        if required and not text:
            return "is sent in the path of a URL, so it cannot be empty"
        if "." in text and DOT_SEGMENT.search(text):
            return "is sent in the path of a URL, so it cannot be or contain a . or .. segment"
    return None
