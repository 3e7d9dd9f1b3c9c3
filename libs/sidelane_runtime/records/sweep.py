"""Schedules the deletion of documents that belonged to deleted records."""

from collections.abc import Awaitable, Callable, Collection
from time import monotonic
from typing import Any

from sidelane_runtime.records.record import Record
from sidelane_runtime.records.registry import Registry
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_validation.declaration import Declaration

_POLL_SECONDS = 1


def start_sweep(
    registry: Registry,
    tasks: BackgroundTasks,
    models: Collection[type[Declaration]],
    interval_seconds: float,
    sweep: Callable[[], Awaitable[None]],
) -> None:
    """Run `sweep` within a second after a record of `models` changes, and after a failure.

    It also runs every `interval_seconds`, for documents inserted concurrently with a deletion.
    """
    next_sweep_at = 0.0

    def request_sweep(record: Record[Any]) -> None:
        nonlocal next_sweep_at
        if record.model in models:
            next_sweep_at = 0

    async def sweep_if_due() -> None:
        nonlocal next_sweep_at
        if monotonic() < next_sweep_at:
            return
        # Set first, so that a deletion during the sweep requests another.
        next_sweep_at = monotonic() + interval_seconds
        try:
            await sweep()
        except Exception:
            next_sweep_at = 0
            raise

    registry.add_change_listener(request_sweep)
    tasks.spawn_periodic(_POLL_SECONDS, sweep_if_due)
