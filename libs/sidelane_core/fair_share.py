"""Shares a limited resource between organisations, so that one cannot exhaust it for the others."""

import asyncio
from collections import deque
from contextvars import ContextVar
from time import thread_time

# The organisation that the current task works for. Empty for a service's own work.
CURRENT_ORG: ContextVar[str] = ContextVar("org", default="")

# A call takes about ten iterations of an event loop.
_ITERATION_CPU_SECONDS = 0.002


class FairCounter:
    """Counts work in flight. Past a limit, only organisations that use little of it get more."""

    __slots__ = ("_counts", "total")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self.total = 0

    def increment(self, org: str) -> None:
        self._counts[org] = self._counts.get(org, 0) + 1
        self.total += 1

    def decrement(self, org: str) -> None:
        if remaining_count := self._counts.pop(org) - 1:
            self._counts[org] = remaining_count
        self.total -= 1

    def has_capacity(self, org: str, limit: float) -> bool:
        return self.total < limit or (self.total < 2 * limit and self.is_below_share(org))

    def is_below_share(self, org: str) -> bool:
        """Return True if `org` has under half of an equal share of the total."""
        org_count = len(self._counts) + (org not in self._counts)
        return 2 * org_count * self._counts.get(org, 0) < self.total


class FairSemaphore:
    """A free `unit` of `capacity` goes to the waiting organisation that holds the least.

    One organisation holds at most `max_per_org`, so that another rarely waits at all. That limit
    shrinks with what others hold, so that several busy organisations leave capacity free too.
    """

    def __init__(self, capacity: int, max_per_org: int, unit: int = 1) -> None:
        self._free_amount = capacity
        self._max_per_org = max_per_org
        self._reserved_amount = capacity - max_per_org
        self._unit = unit
        self._held_amounts: dict[str, int] = {}
        # An organisation moves to the end when it is served, so ties are resolved round-robin.
        self._waiters: dict[str, deque[asyncio.Future[None]]] = {}

    async def acquire(self, org: str) -> None:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(org, deque()).append(waiter)
        self._serve_waiters()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(org, self._unit)
            raise

    def release(self, org: str, amount: int = 1) -> None:
        """Return `amount`. A unit may be returned in parts."""
        if remaining_amount := self._held_amounts.pop(org) - amount:
            self._held_amounts[org] = remaining_amount
        self._free_amount += amount
        self._serve_waiters()

    def _serve_waiters(self) -> None:
        while self._free_amount >= self._unit and self._waiters:
            org = min(self._waiters, key=lambda org: self._held_amounts.get(org, 0))
            held_amount = self._held_amounts.get(org, 0) + self._unit
            if held_amount > self._unit and not self._is_within_share(held_amount):
                return
            queue = self._waiters.pop(org)
            waiter = queue.popleft()
            if queue:
                self._waiters[org] = queue
            if not waiter.cancelled():
                self._held_amounts[org] = held_amount
                self._free_amount -= self._unit
                waiter.set_result(None)

    def _is_within_share(self, held_amount: int) -> bool:
        """Compare held to free as `max_per_org` to reserved, their ratio for one organisation."""
        remaining_amount = self._free_amount - self._unit
        return held_amount * self._reserved_amount <= remaining_amount * self._max_per_org


class FairPacer:
    """Starts a limited batch of each organisation's tasks in each iteration of the event loop.

    An iteration handles every ready socket, so without pacing one organisation's burst would delay
    every call by the CPU time of the whole burst. A backlog keeps the loop running at full speed.
    The batch shrinks while iterations take more than `_ITERATION_CPU_SECONDS`.
    """

    def __init__(self, max_batch_size: int) -> None:
        self._batch_size = self._max_batch_size = max_batch_size
        self._iteration_started_at = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._started_counts: dict[str, int] = {}
        self._waiters: dict[str, deque[asyncio.Future[None]]] = {}

    async def wait_to_start(self, org: str) -> None:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._started_counts, self._waiters = loop, {}, {}
        if not self._started_counts:
            self._schedule_batches(loop)
        if (started_count := self._started_counts.get(org, 0)) < self._batch_size:
            self._started_counts[org] = started_count + 1
            return
        waiter: asyncio.Future[None] = loop.create_future()
        self._waiters.setdefault(org, deque()).append(waiter)
        await waiter

    async def wait_for_backlog(self) -> None:
        """Wait as long as a new task of the organisation with the longest queue would."""
        if self._waiters:
            await self.wait_to_start(max(self._waiters, key=lambda org: len(self._waiters[org])))

    def _schedule_batches(self, loop: asyncio.AbstractEventLoop) -> None:
        self._iteration_started_at = thread_time()
        loop.call_soon(self._start_batches, loop)

    def _start_batches(self, loop: asyncio.AbstractEventLoop) -> None:
        if thread_time() - self._iteration_started_at > _ITERATION_CPU_SECONDS:
            self._batch_size = max(self._batch_size * 3 // 4, 1)
        else:
            self._batch_size = min(self._batch_size + 1, self._max_batch_size)
        self._started_counts.clear()
        for org, queue in list(self._waiters.items()):
            started_count = 0
            while queue and started_count < self._batch_size:
                if not (waiter := queue.popleft()).cancelled():
                    waiter.set_result(None)
                    started_count += 1
            self._started_counts[org] = started_count
            if not queue:
                del self._waiters[org]
        if self._started_counts:
            self._schedule_batches(loop)
