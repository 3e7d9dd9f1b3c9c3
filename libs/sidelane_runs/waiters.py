"""Wakes the tasks that wait for a run. Broadcasts drive it; one query replaces any that is lost."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched

from sidelane_contracts.runs import RunId
from sidelane_runs.models import OPEN_STATUSES, SUSPENDED_STATUSES
from sidelane_runs.repository import RunRepository

_IDS_PER_QUERY = 500


class RunWaiters:
    def __init__(self, repository: RunRepository) -> None:
        self._repository = repository
        # By run id. The value tells whether the event's task also waits for a suspension.
        self._events: dict[str, dict[asyncio.Event, bool]] = defaultdict(dict)

    @contextmanager
    def watch_runs(self, *run_ids: str, until_suspended: bool) -> Iterator[asyncio.Event]:
        """Yield an event that is set when a run may have ended, or been suspended or resumed."""
        event = asyncio.Event()
        for run_id in run_ids:
            self._events[run_id][event] = until_suspended
        try:
            yield event
        finally:
            for run_id in run_ids:
                del self._events[run_id][event]
                if not self._events[run_id]:
                    del self._events[run_id]

    def notify_end(self, run_id: str) -> None:
        for event in self._events.get(run_id, ()):
            event.set()

    async def notify_suspension(self, broadcast: RunId) -> None:
        for event, until_suspended in self._events.get(broadcast.id, {}).items():
            if until_suspended:
                event.set()

    async def reconcile_states(self) -> None:
        for run_ids in batched(list(self._events), _IDS_PER_QUERY, strict=False):
            states = await self._repository.get_states(list(run_ids))
            for run_id, state in states.items():
                if state.status not in OPEN_STATUSES:
                    self.notify_end(run_id)
                elif state.status in SUSPENDED_STATUSES:
                    await self.notify_suspension(RunId(id=run_id))
