"""A queue of keys, each of which is queued once and processed by one worker at a time."""

import asyncio
from collections.abc import Hashable


class WorkQueue[K: Hashable]:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[K] = asyncio.Queue()
        self._pending: set[K] = set()
        self._active: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}

    @property
    def is_drained(self) -> bool:
        return not self._pending

    def add_key(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._pending and key not in self._active:
            self._queue.put_nowait(key)
        self._pending.add(key)

    def add_key_later(self, key: K, delay_seconds: float) -> None:
        if key not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(delay_seconds, self.add_key, key)

    async def take_key(self) -> K:
        key = await self._queue.get()
        self._pending.remove(key)
        self._active.add(key)
        return key

    def release_key(self, key: K) -> None:
        """End the processing of `key`. It is queued again if it was added meanwhile."""
        self._active.remove(key)
        if key in self._pending:
            self._queue.put_nowait(key)
