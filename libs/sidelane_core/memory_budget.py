"""Bounds the bytes of the large messages that a process has received and is still working on.

A message's size is unknown until it ends. So its reader reserves `MEDIUM_BYTES` as it passes
`FREE_BYTES`, reserves the size limit from a second tier as it outgrows that, and returns the unused
part at the end. A reader waits only for a higher tier than it holds, so readers cannot deadlock.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sidelane_core.fair_share import CURRENT_ORG, FairSemaphore

FREE_BYTES = 256 * 1024
MEDIUM_BYTES = 2 * 1024**2
# The default size limit of a request and of a result.
_LARGE_BYTES = 16 * 1024**2
# A task that lives longer may have dropped the message, or be waiting for another reader.
_MAX_HOLD_SECONDS = 10
_MAX_UNSENT_BYTES = 64 * 1024**2


class _UnsentResponses:
    """Responses that wait for slow clients. They can outlive the reservations of their messages."""

    def __init__(self) -> None:
        self._bytes_by_org: dict[str, int] = {}
        self._waiters: dict[asyncio.Future[None], None] = {}

    @contextmanager
    def count_response(self, size: int) -> Iterator[None]:
        org = CURRENT_ORG.get()
        self._bytes_by_org[org] = self._bytes_by_org.get(org, 0) + size
        try:
            yield
        finally:
            if remaining_bytes := self._bytes_by_org.pop(org) - size:
                self._bytes_by_org[org] = remaining_bytes
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def is_over_limit(self, org: str) -> bool:
        return (
            self._bytes_by_org.get(org, 0) > _LARGE_BYTES
            and sum(self._bytes_by_org.values()) > _MAX_UNSENT_BYTES
        )

    async def wait_until_within_limit(self, org: str) -> None:
        while self.is_over_limit(org):
            self._waiters[waiter := asyncio.get_running_loop().create_future()] = None
            try:
                await waiter
            finally:
                del self._waiters[waiter]


# Shared by the budgets of a process, because a response may be made from a message of any of them.
unsent_responses = _UnsentResponses()


@dataclass(slots=True)
class _Reservation:
    org: str
    size: int
    timer: asyncio.TimerHandle
    is_message_complete: bool = False


class _Tier:
    def __init__(self, capacity_bytes: int, message_bytes: int) -> None:
        self._message_bytes = message_bytes
        capacity_bytes = max(capacity_bytes, 2 * message_bytes)
        self._semaphore = FairSemaphore(capacity_bytes, capacity_bytes * 3 // 4, message_bytes)
        self._reservations: dict[asyncio.Task[Any], _Reservation] = {}

    async def reserve(self, task: asyncio.Task[Any]) -> None:
        if task in self._reservations:
            return
        await self._semaphore.acquire(org := CURRENT_ORG.get())
        while unsent_responses.is_over_limit(org):
            self._semaphore.release(org, self._message_bytes)
            await unsent_responses.wait_until_within_limit(org)
            await self._semaphore.acquire(org)
        timer = task.get_loop().call_later(_MAX_HOLD_SECONDS, self.release, task)
        self._reservations[task] = _Reservation(org, self._message_bytes, timer)
        task.add_done_callback(self.release)

    def shrink(self, task: asyncio.Task[Any], size: int) -> None:
        if reservation := self._reservations.get(task):
            reservation.is_message_complete = True
            if size < reservation.size:
                self._semaphore.release(reservation.org, reservation.size - size)
                reservation.size = size

    def release_previous_message(self, task: asyncio.Task[Any]) -> None:
        if (reservation := self._reservations.get(task)) and reservation.is_message_complete:
            self.release(task)

    def release_incomplete_message(self, task: asyncio.Task[Any]) -> None:
        if (reservation := self._reservations.get(task)) and not reservation.is_message_complete:
            self.release(task)

    def release(self, task: asyncio.Task[Any]) -> None:
        if reservation := self._reservations.pop(task, None):
            reservation.timer.cancel()
            task.remove_done_callback(self.release)
            self._semaphore.release(reservation.org, reservation.size)


class MemoryBudget:
    """A task's reservation lasts until it ends or reads another large message."""

    def __init__(self, max_bytes: int) -> None:
        self._medium_tier = _Tier(max_bytes // 2, MEDIUM_BYTES)
        self._large_tier = _Tier(max_bytes // 2, _LARGE_BYTES)

    async def reserve_bytes(self, received_bytes: int) -> None:
        """Wait until the current task may continue a message of over `FREE_BYTES` so far."""
        task = _get_current_task()
        self._medium_tier.release_previous_message(task)
        self._large_tier.release_previous_message(task)
        if received_bytes <= MEDIUM_BYTES:
            await self._medium_tier.reserve(task)
        else:
            await self._large_tier.reserve(task)
            self._medium_tier.release(task)

    def complete_message(self, size: int) -> None:
        task = _get_current_task()
        self._medium_tier.shrink(task, size)
        self._large_tier.shrink(task, size)

    def discard_message(self) -> None:
        """Release the reservation for a message that the current task failed to read."""
        task = _get_current_task()
        self._medium_tier.release_incomplete_message(task)
        self._large_tier.release_incomplete_message(task)


def _get_current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task
    return task
