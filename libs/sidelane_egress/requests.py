"""An outbound request and its HTTP/1.1 headers. Its repr omits the URL, headers and body."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from sidelane_egress.errors import EgressError
from sidelane_egress.urls import ParsedOrigin
from sidelane_validation.locations import HTTP_TOKEN

# RFC 9110, section 5.5. A lone surrogate has no UTF-8.
_INVALID_HEADER_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
# Callers cannot set framing headers, which would allow request smuggling.
_FRAMING_HEADERS = ("CONTENT-LENGTH", "TRANSFER-ENCODING")
_BODYLESS_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")


@dataclass(slots=True)
class EgressRequest:
    method: str
    url: str = field(repr=False)
    headers: Sequence[tuple[str, str]] = field(default=(), repr=False)
    body: bytes | None = field(default=None, repr=False)


@lru_cache(maxsize=1024)
def normalize_token(text: str) -> str:
    """Validate a method or header name, and return `text` in upper case."""
    if not HTTP_TOKEN.fullmatch(text):
        raise _make_invalid_request_error()
    return text.upper()


def format_header_lines(request: EgressRequest, origin: ParsedOrigin) -> str:
    names = tuple([name for name, _ in request.headers])
    values = [value for _, value in request.headers]
    if not (text := "".join(values)).isprintable() and _INVALID_HEADER_CHARACTER.search(text):
        raise _make_invalid_request_error()
    body = request.body
    template = _build_header_template(origin, request.method, names, body is not None)
    return template.format(len(body) if body else 0, *values)


@lru_cache(maxsize=1024)
def _build_header_template(
    origin: ParsedOrigin, method: str, names: tuple[str, ...], has_body: bool
) -> str:
    """Return the header lines as a format string: field 0 is the body length, then the values."""
    default_headers = {
        "Host": origin.host_header,
        "User-Agent": "Sidelane",
        "Accept": "*/*",
        "Accept-Encoding": "gzip",
        "Authorization": origin.authorization_header,
        "Content-Type": "application/octet-stream" if has_body else None,
    }
    provided_names = set(map(normalize_token, names))
    lines = [
        f"{name}: {value}"
        for name, value in default_headers.items()
        if value and normalize_token(name) not in provided_names
    ]
    lines = [line.replace("{", "{{").replace("}", "}}") for line in lines]
    lines += [
        f"{name}: {{{index}}}"
        for index, name in enumerate(names, 1)
        if normalize_token(name) not in _FRAMING_HEADERS
    ]
    if has_body or normalize_token(method) not in _BODYLESS_METHODS:
        lines.append("Content-Length: {0}")
    return "".join(f"{line}\r\n" for line in lines)


def _make_invalid_request_error() -> EgressError:
    message = "The request's method or one of its headers cannot be sent over HTTP."
    return EgressError("bad_request", message, sent=False)
