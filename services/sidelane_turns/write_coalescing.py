"""Batches the database writes of concurrent turns.

A round trip costs as much CPU as the rest of a turn, almost regardless of its document count.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

# If the previous flush is older than this, write immediately: a batch is unlikely to form.
_IDLE_THRESHOLD_SECONDS = 0.05


class WriteCoalescer:
    """Under load, delays a write until all turns are waiting, for at most `max_delay_seconds`."""

    def __init__(self, max_delay_seconds: float = 0.01) -> None:
        self._max_delay_seconds = max_delay_seconds
        self._active_count = self._waiting_count = 0
        self._busy_until = 0.0
        self._flush_event = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def track_active_turn(self) -> Iterator[None]:
        self._active_count += 1
        try:
            yield
        finally:
            self._active_count -= 1

    async def wait_for_batch(self) -> None:
        self._waiting_count += 1
        if self._waiting_count >= self._active_count or monotonic() > self._busy_until:
            self._flush_batch()
            # The waiters resume in the next event loop iteration, and must not miss the batch.
            await asyncio.sleep(0)
        else:
            loop = asyncio.get_running_loop()
            self._timer = self._timer or loop.call_later(self._max_delay_seconds, self._flush_batch)
            await self._flush_event.wait()

    def _flush_batch(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._flush_event.set()
        self._flush_event, self._timer, self._waiting_count = asyncio.Event(), None, 0
        self._busy_until = monotonic() + _IDLE_THRESHOLD_SECONDS
