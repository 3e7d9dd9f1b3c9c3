"""A timer for a deadline that is set for every request and rarely expires."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from math import inf
from time import monotonic


class DeadlineTimer:
    """Moving the deadline later or clearing it does not touch the event loop's timer.

    That timer fires at the earliest deadline, and is then scheduled again for the current one.
    """

    __slots__ = ("_callback", "_deadline", "_fires_at", "_handle", "_loop")

    def __init__(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
        self._loop = loop
        self._callback: Callable[[], None] | None = callback
        self._deadline = self._fires_at = inf
        self._handle: asyncio.TimerHandle | None = None

    def set_timeout(self, seconds: float) -> None:
        self._deadline = deadline = monotonic() + seconds
        if deadline < self._fires_at and self._callback:
            if self._handle:
                self._handle.cancel()
            self._fires_at = deadline
            self._handle = self._loop.call_later(seconds, self._handle_timer, context=Context())

    def clear_timeout(self) -> None:
        self._deadline = inf

    def close(self) -> None:
        """Cancel the timer, and release `callback`, whose owner usually refers to this object."""
        self._callback = None
        if self._handle:
            self._handle.cancel()

    def _handle_timer(self) -> None:
        self._handle, self._fires_at = None, inf
        if (remaining_seconds := self._deadline - monotonic()) > 0:
            self.set_timeout(remaining_seconds)
        elif self._callback:
            self._callback()
