"""Admission control: rejects requests that would only queue, to keep latency low.

Requests queue in the event loops and NATS sockets on a call's path. A ping along that path measures
their delay, excluding slow upstreams. A high delay that outlasts a burst is an overload, during
which the number of in-flight requests is limited to keep the queue short.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from time import monotonic

from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import FairCounter, FairPacer
from sidelane_runtime.tasks import BackgroundTasks

# Below this number of in-flight requests, the queue delay is not probed and nothing is paced.
_PROBE_THRESHOLD = 64
_REQUESTS_PER_ITERATION = 16
# Lower bound of the concurrency limit during overload. It saturates every service.
_MIN_CONCURRENCY_LIMIT = 32
# A burst of this many requests is admitted, whatever the queue delay.
_BURST_SIZE = 2000
# Rejected clients retry in waves, so a shorter gap neither ends an overload nor resets the burst.
_WINDOW_SECONDS = 1.5
# The target queue delay during overload, as a fraction of the maximum.
_TARGET_DELAY_RATIO = 0.1
# An overload ends when at most this fraction of requests is rejected.
_RECOVERY_REJECTION_RATIO = 0.05
# Rejections cost CPU time too, so clients that retry immediately are slowed towards this rate.
_REJECTIONS_PER_SECOND = 2000
# Requests that are admitted past any limit, for organisations with few in flight.
_RESERVE_SIZE = 64
_MIN_REJECTION_DELAY_SECONDS, _MAX_REJECTION_DELAY_SECONDS = 0.25, 1


def make_overload_error() -> ServiceError:
    return ServiceError("overloaded", "The gateway is overloaded.", retry_after=1)


@dataclass
class _Overload:
    window_started_at: float
    limit: float = _MIN_CONCURRENCY_LIMIT
    request_count: int = 0
    rejected_count: int = 0
    finished_count: int = 0
    max_finished_count: int = 0


class AdmissionController:
    def __init__(
        self,
        tasks: BackgroundTasks,
        ping: Callable[[], Awaitable[object]],
        max_queue_seconds: float,
        max_in_flight: int,
    ) -> None:
        self._tasks = tasks
        self._ping = ping
        self._max_queue_seconds = max_queue_seconds
        self._max_in_flight = max_in_flight
        self._in_flight_count = self._pending_rejections = 0
        self._is_probing = self._is_lagging = False
        self._last_lagged_at = 0.0
        self._remaining_burst = _BURST_SIZE
        self._overload: _Overload | None = None
        # The admitted requests that have been authenticated.
        self.org_requests = FairCounter()
        self._reserve_requests = FairCounter()
        self.pacer = FairPacer(_REQUESTS_PER_ITERATION)

    @property
    def is_busy(self) -> bool:
        """If True, an admitted request must wait for `pacer`."""
        return self._in_flight_count > _PROBE_THRESHOLD

    def try_acquire(self) -> bool:
        """Return True if a request is admitted. The caller must then call `release`."""
        if (
            self._in_flight_count
            >= (_MIN_CONCURRENCY_LIMIT if self._overload else _PROBE_THRESHOLD)
            and not self._is_probing
        ):
            self._is_probing = True
            self._tasks.spawn(self._probe_queue_delay())
        if self._in_flight_count >= self._max_in_flight:
            return False
        if self._overload:
            if not self._admit_during_overload(self._overload):
                return False
        elif (
            self._is_lagging
            and self._in_flight_count >= _PROBE_THRESHOLD
            and not self._consume_burst_allowance()
        ):
            self._overload = _Overload(monotonic())
            return False
        self._in_flight_count += 1
        return True

    def release(self) -> None:
        self._in_flight_count -= 1
        if self._overload:
            self._overload.finished_count += 1

    def try_acquire_reserve(self, org: str) -> bool:
        """Admit a rejected request if `org` is not the cause. Then call `release_reserve`."""
        if self._reserve_requests.has_capacity(
            org, _RESERVE_SIZE / 2
        ) and self.org_requests.is_below_share(org):
            self._reserve_requests.increment(org)
            return True
        return False

    def release_reserve(self, org: str) -> None:
        self._reserve_requests.decrement(org)

    @asynccontextmanager
    async def admit_request(self, org: str, *, delays_rejection: bool) -> AsyncIterator[None]:
        """Count a request of `org` as in flight during the block, or raise `overloaded`."""
        is_from_reserve = not self.try_acquire()
        if is_from_reserve and not self.try_acquire_reserve(org):
            if delays_rejection:
                await self.delay_rejection()
            raise make_overload_error()
        self.org_requests.increment(org)
        try:
            if self.is_busy:
                await self.pacer.wait_to_start(org)
            yield
        finally:
            self.org_requests.decrement(org)
            if is_from_reserve:
                self.release_reserve(org)
            else:
                self.release()

    @contextmanager
    def exclude_request(self, org: str, *, is_from_reserve: bool) -> Iterator[None]:
        """Do not count an admitted request of `org` as in flight, while it is an idle stream."""
        self.org_requests.decrement(org)
        if is_from_reserve:
            self._reserve_requests.decrement(org)
        else:
            self._in_flight_count -= 1
        try:
            yield
        finally:
            self.org_requests.increment(org)
            if is_from_reserve:
                self._reserve_requests.increment(org)
            else:
                self._in_flight_count += 1

    async def delay_rejection(self) -> None:
        """Delay the response to a rejected request, longer if more rejections are pending."""
        seconds = max(
            self._pending_rejections / _REJECTIONS_PER_SECOND, _MIN_REJECTION_DELAY_SECONDS
        )
        self._pending_rejections += 1
        try:
            await asyncio.sleep(min(seconds, _MAX_REJECTION_DELAY_SECONDS))
        finally:
            self._pending_rejections -= 1

    def _consume_burst_allowance(self) -> bool:
        if (now := monotonic()) - self._last_lagged_at > _WINDOW_SECONDS:
            self._remaining_burst = _BURST_SIZE
        self._last_lagged_at = now
        self._remaining_burst -= 1
        return self._remaining_burst >= 0

    def _admit_during_overload(self, overload: _Overload) -> bool:
        if (elapsed_seconds := monotonic() - overload.window_started_at) > _WINDOW_SECONDS:
            if elapsed_seconds > 2 * _WINDOW_SECONDS or self._has_recovered(overload):
                self._overload, self._is_lagging = None, False
                return True
            overload.window_started_at += elapsed_seconds
            overload.max_finished_count = max(overload.max_finished_count, overload.finished_count)
            overload.request_count = overload.rejected_count = overload.finished_count = 0
        is_rejected = self._in_flight_count >= overload.limit
        overload.request_count += 1
        overload.rejected_count += is_rejected
        return not is_rejected

    def _has_recovered(self, overload: _Overload) -> bool:
        if overload.rejected_count <= _RECOVERY_REJECTION_RATIO * overload.request_count:
            return True
        # The limit itself can cause rejections: of a light but bursty load, or of every request
        # while streams occupy the capacity and other work keeps the queue delay above the target.
        is_light = 2 * overload.request_count < overload.max_finished_count
        return not self._is_lagging and (is_light or not overload.finished_count)

    async def _probe_queue_delay(self) -> None:
        started_at = monotonic()
        try:
            # Stop at the maximum delay, because requests admitted meanwhile lengthen the queue.
            async with asyncio.timeout(self._max_queue_seconds):
                await self.pacer.wait_for_backlog()
                await self._ping()
            lag = monotonic() - started_at
        except TimeoutError:
            lag = math.inf
        except ServiceError:
            # An unavailable service does not indicate overload.
            self._overload, self._is_lagging = None, False
            return
        finally:
            self._is_probing = False
        self._is_lagging = lag > self._max_queue_seconds
        if self._overload:
            # Scale the in-flight count, since calls waiting on a slow upstream need capacity too.
            factor = 0.8 if lag > _TARGET_DELAY_RATIO * self._max_queue_seconds else 1.1
            self._overload.limit = max(_MIN_CONCURRENCY_LIMIT, self._in_flight_count * factor)
