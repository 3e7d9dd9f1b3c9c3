"""Follows events across reconnections, reading missed events from the audit log."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from itertools import chain

from sidelane import Client, Event, OutcomeUnknown, RateLimited, Unavailable, Unreachable
from sidelane_cli.remote.output import print_message

# The events of different services arrive slightly out of order.
_OVERLAP = timedelta(seconds=2)
_MAX_SEEN_IDS = 100_000
_RECONNECT_DELAY_SECONDS = 1

EventFilter = Mapping[str, str | None]


def list_latest_events(
    client: Client, filters: EventFilter, limit: int | None, since: datetime | None = None
) -> list[Event]:
    """Return the latest `limit` events that match `filters`, oldest first."""
    events = client.audit(
        type=filters["type"],
        tool=filters["tool"],
        outcome=filters["outcome"],
        since=since,
        limit=limit,
    )
    return list(events)[::-1]


def follow_events(client: Client, filters: EventFilter, history_count: int) -> Iterator[Event]:
    required_items = {name: value for name, value in filters.items() if value}.items()
    seen, is_disconnected = _SeenEventIds(), False
    # Events older than `start` are skipped, even within the overlap.
    start = next((event.time for event in client.audit(limit=1)), "")
    yield from filter(seen.is_new, list_latest_events(client, filters, history_count))
    newest = start or "1970-01-01T00:00:02Z"
    while True:
        try:
            with client.events() as live:
                since = datetime.fromisoformat(newest) - _OVERLAP
                missed, is_disconnected = list_latest_events(client, filters, None, since), False
                for event in chain(missed, live):
                    newest = max(newest, event.time)
                    if (
                        event.time > start
                        and required_items <= event.items()
                        and seen.is_new(event)
                    ):
                        yield event
        except (Unreachable, Unavailable, OutcomeUnknown, RateLimited) as error:
            if not is_disconnected:
                print_message(f"{error} Trying again.", "yellow", to_stderr=True)
            is_disconnected = True
        time.sleep(_RECONNECT_DELAY_SECONDS)


class _SeenEventIds:
    def __init__(self) -> None:
        self._order: deque[str] = deque()
        self._ids: set[str] = set()

    def is_new(self, event: Event) -> bool:
        if event.event_id in self._ids:
            return False
        self._ids.add(event.event_id)
        self._order.append(event.event_id)
        if len(self._order) > _MAX_SEEN_IDS:
            self._ids.remove(self._order.popleft())
        return True
