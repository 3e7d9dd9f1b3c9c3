"""Socket writes that are issued together, after the event loop has run every ready task.

A write wakes the peer, which often preempts this process and evicts its caches. That costs less
once for a batch of writes than once for each call.
"""

import asyncio
from functools import lru_cache

# After this many batches of one write, a delay only adds latency.
_IDLE_BATCH_COUNT = 4


class DeferredWriter:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._pending: list[tuple[asyncio.WriteTransport, bytes]] = []
        self._write_count = 0
        self._single_write_count = 0

    def write_soon(self, transport: asyncio.WriteTransport, data: bytes) -> None:
        self._write_count += 1
        if self._write_count == 1:
            self._loop.call_soon(self._end_batch)
        if self._write_count > 1 or self._single_write_count < _IDLE_BATCH_COUNT:
            self._pending.append((transport, data))
        elif not transport.is_closing():
            transport.write(data)

    def _end_batch(self) -> None:
        self._single_write_count = self._single_write_count + 1 if self._write_count == 1 else 0
        self._write_count = 0
        self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        for transport, data in pending:
            if not transport.is_closing():
                transport.write(data)


@lru_cache(maxsize=1)
def get_deferred_writer(loop: asyncio.AbstractEventLoop) -> DeferredWriter:
    return DeferredWriter(loop)
