"""A bounded TTL cache in which concurrent misses for a key share one load."""

from collections.abc import Callable, Coroutine, Hashable
from time import monotonic
from typing import Any

from sidelane_core.single_flight import SingleFlight
from sidelane_egress.errors import EgressError

# Returns the value and its TTL in seconds.
type Loader[Value] = Callable[[], Coroutine[Any, Any, tuple[Value, float]]]


class TtlCache[Value]:
    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries
        self._entries: dict[Hashable, tuple[Value, float]] = {}
        self._single_flight = SingleFlight[Value]()

    def get_cached(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry and monotonic() < entry[1] else None

    def delete_entry(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    async def get_or_load(self, key: Hashable, load: Loader[Value]) -> Value:
        if (cached := self.get_cached(key)) is not None:
            return cached
        try:
            return await self._single_flight.run(key, lambda: self._load_entry(key, load))
        except EgressError as error:
            # Each caller gets a copy, because callers mutate the exception.
            error_copy = EgressError(error.code, error.message, sent=error.sent)
        # Raised outside the `except` block, so that it has no `__context__`.
        raise error_copy

    async def _load_entry(self, key: Hashable, load: Loader[Value]) -> Value:
        started_at = monotonic()
        value, ttl_seconds = await load()
        self.delete_entry(key)
        if len(self._entries) >= self._max_entries:
            self.delete_entry(next(iter(self._entries)))
        self._entries[key] = (value, started_at + ttl_seconds)
        return value
