"""Follows a redirect only within its origin, so that no header reaches another server."""

import re
from string import punctuation
from urllib.parse import quote, urljoin, urlsplit

from sidelane_egress.connection import ResponseReader
from sidelane_egress.errors import EgressError
from sidelane_egress.requests import EgressRequest
from sidelane_egress.urls import parse_url

REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_LOGIN_PATH = re.compile(r"/(?:\w+-)?(?:log|sign)[-_]?(?:in|on)(?:\.\w+)?/?(?:;[^/]*)?\Z", re.I)


def build_redirect_request(request: EgressRequest, response: ResponseReader) -> EgressRequest:
    status, location = response.status, response.headers[b"location"].strip()
    url = _resolve_same_origin_url(request.url, location)
    if url is None:
        raise EgressError(
            "redirect_refused",
            "The server redirected to another scheme, host or port, which is not followed. "
            "Register the final URL.",
        )
    if _is_login_url(url) and not _is_login_url(request.url):
        raise EgressError(
            "redirect_refused",
            f"The server responded {status} with a redirect to a login page, which is not "
            "followed: the request may not have run. Check the credentials.",
        )
    method = request.method.upper()
    # The target is often a login page, whose 200 would be reported as a success.
    if status in (301, 302) and method not in _SAFE_METHODS:
        raise EgressError(
            "redirect_refused",
            f"The server responded to a {method} with {status}, which is not followed: the request "
            "may not have run. Register the final URL, or check the credentials.",
        )
    # RFC 9110, section 15.4: 303 fetches the result with a GET; the others repeat the request.
    if status == 303 and method != "HEAD":
        headers = [
            header for header in request.headers if not header[0].lower().startswith("content-")
        ]
        return EgressRequest("GET", url, headers)
    return EgressRequest(method, url, request.headers, request.body)


def _is_login_url(url: str) -> bool:
    return _LOGIN_PATH.search(urlsplit(url).path) is not None


def _resolve_same_origin_url(base: str, location: bytes) -> str | None:
    try:
        url = urljoin(base, quote(location, safe=punctuation))
        return url if parse_url(url)[0].origin == parse_url(base)[0].origin else None
    except ValueError, EgressError:
        return None
