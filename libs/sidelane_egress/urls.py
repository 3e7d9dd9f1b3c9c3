"""Splits a URL into its origin and a request target that is sent without normalisation."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from functools import lru_cache
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from sidelane_egress.errors import EgressError

_URL_PATTERN = re.compile(r"(https?://[^/?#\\]+)(?:/|(?=[?#])|\Z)([^#]*)", re.IGNORECASE)
_NON_PRINTABLE_ASCII = re.compile(r"[^!-~]")
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int


@dataclass(frozen=True, slots=True, eq=False)
class ParsedOrigin:
    origin: Origin
    # The values of the Host and Authorization headers.
    host_header: str
    authorization_header: str | None = field(repr=False)


def parse_url(text: str) -> tuple[ParsedOrigin, str]:
    match = _URL_PATTERN.match(text)
    origin = _parse_origin(match[1]) if match else None
    if match is None or origin is None:
        raise _make_invalid_url_error()
    # No URL library sees the target: they rewrite %2F and %2E%2E into another path.
    target = "/" + match[2]
    if _NON_PRINTABLE_ASCII.search(target):
        if _LONE_SURROGATE.search(target):
            raise _make_invalid_url_error()
        target = quote(target, safe=punctuation)
    return origin, target


def build_basic_auth_header(url: URL) -> str | None:
    """Return the user information in `url` as a Basic authorization value, or None."""
    if url.user is None and url.password is None:
        return None
    return "Basic " + b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()


def _make_invalid_url_error() -> EgressError:
    return EgressError("bad_request", "The URL is not a valid http or https URL.", sent=False)


@lru_cache(maxsize=1024)
def _parse_origin(prefix: str) -> ParsedOrigin | None:
    try:
        url = URL(prefix)
        host, port, authorization = url.raw_host, url.port, build_basic_auth_header(url)
    except ValueError:
        return None
    if not host or not port or _NON_PRINTABLE_ASCII.search(host):
        return None
    return ParsedOrigin(
        Origin(url.scheme, host, port), url.host_port_subcomponent or host, authorization
    )
