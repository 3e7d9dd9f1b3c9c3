"""Deduplication of concurrent calls to the same asynchronous function."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

type Loader[T] = Callable[[], Coroutine[Any, Any, T]]


class SingleFlight[T]:
    """Concurrent callers with the same key share one load and its result or exception."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def run(self, key: Hashable, load: Loader[T]) -> T:
        """Await `load`, which runs in a new context and survives the caller's cancellation."""
        task = self._tasks.get(key)
        if task is None or task.done():
            task = self._tasks[key] = asyncio.create_task(load(), context=contextvars.Context())
            task.add_done_callback(lambda finished_task: self._remove_task(key, finished_task))
        # `asyncio.shield` would log the exception of a load whose caller was cancelled.
        await asyncio.wait([task])
        return task.result()

    def _remove_task(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled():
            # Marks the exception as retrieved, in case every caller was cancelled.
            task.exception()


class LazyValue[T]:
    """A value that is loaded on first use and then cached. An exception is not cached."""

    def __init__(self, load: Loader[T]) -> None:
        self._load = load
        self._single_flight = SingleFlight[T]()
        self._cached: tuple[T] | None = None

    async def get(self) -> T:
        if self._cached:
            return self._cached[0]
        return await self._single_flight.run(None, self._load_and_cache)

    async def _load_and_cache(self) -> T:
        value = await self._load()
        self._cached = (value,)
        return value
