"""The session cookie, and CSRF protection."""

from collections.abc import Mapping

from starlette.requests import cookie_parser

SESSION_COOKIE = "sidelane_session"
CONSOLE_HEADER = b"x-sidelane-console"


def is_from_console(headers: Mapping[bytes, bytes]) -> bool:
    """Check `headers` for the console header, which another origin cannot set without CORS.

    The gateway never allows CORS.
    """
    site = headers.get(b"sec-fetch-site", b"same-origin")
    return CONSOLE_HEADER in headers and site == b"same-origin"


def get_cookie(headers: Mapping[bytes, bytes], name: str) -> str | None:
    return cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(name)


def get_session_token(headers: Mapping[bytes, bytes]) -> str | None:
    return get_cookie(headers, SESSION_COOKIE) if is_from_console(headers) else None
