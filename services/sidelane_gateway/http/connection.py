"""The operations on a client connection that a server can implement faster than ASGI does."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from starlette.types import Receive

# The ASGI scope key under which a server provides its `Connection`.
CONNECTION_KEY = "sidelane.connection"


class Connection(Protocol):
    def read_buffered_body(self) -> bytes | None:
        """Return the complete body, or None if it must be read through ASGI."""

    def write_response(self, status: int, header_lines: bytes, body: bytes) -> bool:
        """Write a response without validating `header_lines`. Return False if it must use ASGI."""

    def add_disconnect_callback(self, callback: Callable[[], None]) -> bool:
        """Register `callback`, after the body is read. Return False if already disconnected."""

    def remove_disconnect_callback(self) -> None: ...


class AsgiConnection:
    """The `Connection` for any ASGI server or test transport."""

    __slots__ = ("_callback", "_listener", "_receive")

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._callback: Callable[[], None] | None = None

    def read_buffered_body(self) -> None:
        return None

    def write_response(self, status: int, header_lines: bytes, body: bytes) -> bool:
        return False

    def add_disconnect_callback(self, callback: Callable[[], None]) -> bool:
        self._listener = asyncio.create_task(self._wait_for_disconnect(), eager_start=True)
        if self._listener.done():
            return False
        self._callback = callback
        return True

    def remove_disconnect_callback(self) -> None:
        self._callback = None
        self._listener.cancel()

    async def _wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if self._callback:
            self._callback()
