"""Background tasks that run independently of requests."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)


class BackgroundTasks:
    """Background tasks, outside any trace. A failure is logged; `close` cancels the rest."""

    def __init__(self) -> None:
        self._active_tasks: set[asyncio.Task[Any]] = set()

    def spawn[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine, context=contextvars.Context())
        self._active_tasks.add(task)
        task.add_done_callback(self._handle_task_done)
        return task

    def spawn_periodic(
        self, seconds: float, operation: Callable[[], Awaitable[object]]
    ) -> asyncio.Task[None]:
        """Run `operation` after each delay of `seconds`. Consecutive failures are logged once."""

        async def run_periodically() -> None:
            is_failing = False
            while True:
                await asyncio.sleep(seconds)
                try:
                    await operation()
                    is_failing = False
                except Exception:
                    if not is_failing:
                        log.warning("%s failed; retrying", operation.__qualname__, exc_info=True)
                    is_failing = True

        return self.spawn(run_periodically())

    async def close(self) -> None:
        for task in self._active_tasks:
            task.cancel()
        await asyncio.gather(*self._active_tasks, return_exceptions=True)

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        self._active_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)
