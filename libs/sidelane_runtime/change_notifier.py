"""Wakes the tasks, in any replica, that wait for a stored document to change."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from sidelane_contracts.base import Topic
from sidelane_contracts.broadcasts import DocumentChange
from sidelane_runtime.bus import Bus

# A broadcast can be lost, so a waiter also reads the database at this interval.
RECONCILE_INTERVAL_SECONDS = 5


class ChangeNotifier:
    def __init__(self, bus: Bus, topic: Topic[DocumentChange]) -> None:
        self._bus, self._topic = bus, topic
        self._events: dict[str, set[asyncio.Event]] = {}

    @classmethod
    async def start(cls, bus: Bus, topic: Topic[DocumentChange]) -> Self:
        notifier = cls(bus, topic)
        await bus.subscribe_broadcast(topic, notifier._handle_broadcast)
        return notifier

    async def publish_change(self, document_id: str) -> None:
        await self._bus.publish_broadcast(self._topic, DocumentChange(id=document_id))

    @contextmanager
    def watch_document(self, document_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set after each change. Enter this before the first read."""
        event, events = asyncio.Event(), self._events.setdefault(document_id, set())
        events.add(event)
        try:
            yield event
        finally:
            events.remove(event)
            if not events:
                del self._events[document_id]

    async def _handle_broadcast(self, change: DocumentChange) -> None:
        for event in self._events.get(change.id, ()):
            event.set()


async def wait_for_change(has_changed: asyncio.Event, timeout_seconds: float | None) -> bool:
    """Wait for `has_changed`, and clear it. Return False after `timeout_seconds`."""
    with suppress(TimeoutError):
        await asyncio.wait_for(has_changed.wait(), timeout_seconds)
    is_set = has_changed.is_set()
    has_changed.clear()
    return is_set
