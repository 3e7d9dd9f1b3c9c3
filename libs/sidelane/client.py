"""The synchronous and asynchronous clients."""

import os
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from typing import Any, Self

import httpx

from sidelane.api import Api
from sidelane.drivers import AsyncDriver, SyncDriver
from sidelane.errors import UsageError
from sidelane.models import Event
from sidelane.requests import END_USER_HEADER, ApiRequest, encode_end_user, validate_header_value

# The server enforces each call's deadline, which by default is at most ten minutes.
TIMEOUT_SECONDS = 630
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

_EVENTS_REQUEST = ApiRequest("GET", "/events")


class Client(Api[SyncDriver]):
    """`url` and `key` default to SIDELANE_URL and SIDELANE_KEY. Threads can share a client.

    `key` may be an end user's JWT. `end_user` is the id that each request names.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        end_user: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        super().__init__(
            SyncDriver(httpx.Client(**_build_http_options(url, key, end_user, timeout, verify)))
        )

    def events(self) -> AbstractContextManager[Iterator[Event]]:
        """Stream the organisation's events, from entering the context until the gateway stops."""
        return self._driver.stream_events(_EVENTS_REQUEST)

    def close(self) -> None:
        self._driver.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Api[AsyncDriver]):
    """`Client`, with `await` before each operation and `async for` over each list."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        end_user: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        super().__init__(
            AsyncDriver(
                httpx.AsyncClient(**_build_http_options(url, key, end_user, timeout, verify))
            )
        )

    def events(self) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        return self._driver.stream_events(_EVENTS_REQUEST)

    async def aclose(self) -> None:
        await self._driver.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _build_http_options(
    url: str | None,
    key: str | None,
    end_user: str | None,
    timeout: float,
    verify: ssl.SSLContext | bool,
) -> dict[str, Any]:
    base = _parse_base_url(_resolve_setting(url, "url", "SIDELANE_URL"))
    key = validate_header_value(_resolve_setting(key, "key", "SIDELANE_KEY"), "The key")
    headers: dict[str, str | bytes] = {"Authorization": f"Bearer {key}"}
    if end_user is not None:
        headers[END_USER_HEADER] = encode_end_user(end_user)
    return {
        "base_url": base,
        "headers": headers,
        "timeout": httpx.Timeout(timeout, connect=min(timeout, 10)),
        "verify": verify,
        # HTTP_PROXY must not see the key of a stack on this machine.
        "mounts": {f"all://{base.netloc.decode()}": None} if base.host in LOOPBACK_HOSTS else None,
    }


def _resolve_setting(value: str | None, argument: str, variable: str) -> str:
    """Return `value`, or the environment `variable` if `value` is None.

    An empty `value` is an error: it must not fall back to a key with more permissions.
    """
    value = os.environ.get(variable) if value is None else value
    if not value:
        raise UsageError(f"Pass {argument}, or set {variable}.")
    return value


def _parse_base_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query):
            return url
    # The message omits `text`, which may be the key passed as the wrong argument.
    raise UsageError("The URL must start with http:// or https://, and have no password or query.")
