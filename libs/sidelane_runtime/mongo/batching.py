"""Group commit: items added during a write share the next journal write."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from sidelane_runtime.tasks import BackgroundTasks

_MAX_BATCH_SIZE = 500


class WriteBatcher[Item, Result]:
    def __init__(
        self, tasks: BackgroundTasks, write: Callable[[list[Item]], Awaitable[Sequence[Result]]]
    ) -> None:
        self._tasks = tasks
        self._write = write
        self._pending: list[tuple[Item, asyncio.Future[Result]]] = []
        self._is_writing = False

    def add_item(self, item: Item) -> asyncio.Future[Result]:
        """Queue `item`. Items are written in order, even if their caller is cancelled."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending.append((item, future))
        if not self._is_writing:
            self._is_writing = True
            self._tasks.spawn(self._write_batches())
        return future

    async def _write_batches(self) -> None:
        while self._pending:
            batch, self._pending = self._pending[:_MAX_BATCH_SIZE], self._pending[_MAX_BATCH_SIZE:]
            try:
                results = await self._write([item for item, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
        self._is_writing = False
