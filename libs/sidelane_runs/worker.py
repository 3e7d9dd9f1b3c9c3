"""The worker that claims runs of one kind, renews their leases and records their outcomes."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic
from typing import Any

from pymongo.errors import PyMongoError

from sidelane_contracts.base import Message
from sidelane_contracts.runs import RUNS_QUEUED, KindsQueued, RunKind
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG
from sidelane_runs.models import RunError, RunFailedError
from sidelane_runs.run_client import RunClient
from sidelane_runs.run_context import RunContext, is_transient
from sidelane_runs.suspension import RunSuspendedError
from sidelane_runtime.errors import to_service_error
from sidelane_runtime.telemetry.tracing import Span

log = logging.getLogger(__name__)

type RunHandler[Request: Message] = Callable[[RunContext[Request]], Awaitable[object]]

# A broadcast may be lost, and a lease expiry sends none.
_SWEEP_SECONDS = 1
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 3600
_CLEANUP_TIMEOUT_SECONDS = 3
_STARTED_CHECKPOINT = "begun"
_ABANDONED_MESSAGE = (
    "The worker stopped during this run. Part of it may have run, so it is not repeated."
)


async def start_worker[Request: Message](
    runs: RunClient,
    kind: RunKind[Request],
    handler: RunHandler[Request],
    *,
    resumes: bool = False,
    is_fenced: bool = False,
    concurrency: int | None = None,
) -> None:
    """Execute runs of `kind` with `handler` until the process stops.

    Set `is_fenced` if `handler` saves a checkpoint before each side effect. That write needs the
    lease, so the handler can outlast a database outage, and then store what it did or did not send.
    """

    async def run_at_most_once(context: RunContext[Request]) -> object:
        if _STARTED_CHECKPOINT in context.progress:
            raise RunFailedError("abandoned", _ABANDONED_MESSAGE)
        await context.save_progress({_STARTED_CHECKPOINT: True})
        try:
            return await handler(context)
        except ServiceError as service_error:
            raise RunFailedError(service_error.code, service_error.summary) from None
        except RunSuspendedError:
            await context.save_progress({_STARTED_CHECKPOINT: None})
            raise

    max_concurrency = concurrency or runs.settings.run_concurrency
    run_handler = handler if resumes else run_at_most_once
    await _Worker(runs, kind, run_handler, max_concurrency, is_fenced).start()


@dataclass(eq=False, slots=True)
class _LeasedRun:
    context: RunContext[Any]
    task: asyncio.Task[None]
    expires_at: float
    # The handler has returned, so the broadcast of this run's end must not cancel the task.
    is_finishing: bool = False

    def cancel_task(self, cancelled: bool = True) -> None:
        if not self.task.cancelling() and not (cancelled and self.is_finishing):
            self.context.cancelled = cancelled
            self.task.cancel()


class _Worker[Request: Message]:
    def __init__(
        self,
        runs: RunClient,
        kind: RunKind[Request],
        handler: RunHandler[Request],
        max_concurrency: int,
        is_fenced: bool,
    ) -> None:
        self._runs = runs
        self._kind = kind
        self._handler = handler
        self._concurrency = max_concurrency
        self._max_runs_per_org = max(max_concurrency // 2, 1)
        self._lease_duration = timedelta(seconds=runs.settings.run_lease_seconds)
        self._leased_runs: dict[str, _LeasedRun] = {}
        self._wake_event = asyncio.Event()
        # Whether runs may be ready for which there was no capacity.
        self._has_backlog = False
        self._stopping = False
        self._is_fenced = is_fenced
        # After a database outage, live workers get until this time to renew their expired leases.
        self._lease_grace_deadline = 0.0

    async def start(self) -> None:
        runtime, seconds = self._runs.runtime, self._lease_duration.total_seconds()
        await runtime.bus.subscribe_broadcast(RUNS_QUEUED, self._on_runs_queued)
        self._claim_task = runtime.tasks.spawn(self._claim_until_stopped())
        runtime.tasks.spawn_periodic(min(seconds / 5, 2), self._renew_leases)
        if not self._is_fenced:
            runtime.tasks.spawn_periodic(min(seconds / 5, 2), self._stop_expired_runs)
        runtime.tasks.spawn_periodic(_SWEEP_SECONDS, self._prioritize_expired_leases)
        runtime.before_stop.append(self._drain_runs)

    async def _on_runs_queued(self, broadcast: KindsQueued) -> None:
        if self._kind.name in broadcast.kinds:
            self._wake_event.set()

    async def _claim_until_stopped(self) -> None:
        while not self._stopping:
            self._wake_event.clear()
            try:
                if await self._claim_runs():
                    continue
            except PyMongoError:
                self._lease_grace_deadline = math.inf
                log.debug("runs cannot be claimed", exc_info=True)
            except Exception:
                log.exception("a %s run cannot be claimed", self._kind.name)
            sweep = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._wake_event.set)
            await self._wake_event.wait()
            sweep.cancel()

    async def _claim_runs(self) -> bool:
        """Claim and start ready runs. Return True if more may be ready."""
        # Without NATS each run would fail and back off, which delays it on healthy replicas too.
        if not self._runs.runtime.bus.nats.is_connected:
            return False
        counts_by_org = Counter(
            leased_run.context.run.org for leased_run in self._leased_runs.values()
        )
        saturated_orgs = [
            org for org, count in counts_by_org.items() if count >= self._max_runs_per_org
        ]
        max_org_count = max(
            (count for count in counts_by_org.values() if count < self._max_runs_per_org), default=0
        )
        capacity = min(
            self._concurrency - len(self._leased_runs), self._max_runs_per_org - max_org_count
        )
        self._has_backlog = bool(saturated_orgs) or capacity <= 0
        if capacity <= 0:
            return False
        expires_at = monotonic() + self._lease_duration.total_seconds()
        claimed, has_more = await self._runs.repository.claim_runs(
            self._kind.name,
            capacity,
            saturated_orgs,
            self._lease_duration,
            held_leases={
                leased_run.context.lease
                for leased_run in self._leased_runs.values()
                if leased_run.expires_at < monotonic() + self._lease_duration.total_seconds() / 2
            },
            skip_expired_leases=monotonic() < self._lease_grace_deadline,
        )
        if self._lease_grace_deadline == math.inf:
            self._lease_grace_deadline = monotonic() + self._lease_duration.total_seconds() / 2
        for document in claimed:
            self._start_run(RunContext(self._runs, document), expires_at)
        return has_more

    def _start_run(self, context: RunContext[Request], expires_at: float) -> None:
        run_id = context.run.id
        if previous := self._leased_runs.get(run_id):
            previous.cancel_task(cancelled=False)
        leased_run = self._leased_runs[run_id] = _LeasedRun(
            context, self._runs.runtime.tasks.spawn(self._execute_run(context)), expires_at
        )
        self._runs.end_listeners[run_id].add(leased_run.cancel_task)

        def on_task_done(_: object) -> None:
            self._runs.remove_end_listener(run_id, leased_run.cancel_task)
            if self._leased_runs.get(run_id) is leased_run:
                del self._leased_runs[run_id]
            if self._has_backlog or context.run.schedule:
                self._wake_event.set()

        leased_run.task.add_done_callback(on_task_done)

    async def _execute_run(self, context: RunContext[Request]) -> None:
        CURRENT_ORG.set(context.run.org)
        leased_run, max_attempts = (
            self._leased_runs[context.run.id],
            self._runs.settings.run_attempts,
        )
        with Span(f"run {self._kind.name}", "internal", context.run.traceparent) as span:
            result, error = None, None
            try:
                if context.attempt > max_attempts:
                    raise RunFailedError("abandoned", _ABANDONED_MESSAGE)
                await context.load_input(self._kind)
                result = await self._handler(context)
            except RunSuspendedError as suspension:
                leased_run.is_finishing = True
                await context.suspend_run(suspension)
                return
            except RunFailedError as failure:
                result, error = failure.result, failure.error
            except Exception as exception:
                service_error = to_service_error(exception)
                if service_error is not exception:
                    log.exception("a %s run failed", self._kind.name)
                if is_transient(service_error) and context.attempt < max_attempts:
                    leased_run.is_finishing = True
                    backoff = min(2**context.attempt / 8, _MAX_BACKOFF_SECONDS)
                    retry_after = min(service_error.retry_after or 0, _MAX_RETRY_AFTER_SECONDS)
                    await context.release_lease(max(backoff, retry_after))
                    return
                error = RunError(service_error.code, service_error.summary)
            leased_run.is_finishing, span.error = True, error.code if error else None
            await context.finish_run(result, error)

    async def _renew_leases(self) -> None:
        if not (leased_runs := dict(self._leased_runs)):
            return
        expires_at = monotonic() + self._lease_duration.total_seconds()
        leases = {run_id: leased_run.context.lease for run_id, leased_run in leased_runs.items()}
        renewed_ids = await self._runs.repository.renew_leases(leases, self._lease_duration)
        for run_id, leased_run in leased_runs.items():
            if run_id in renewed_ids:
                leased_run.expires_at = expires_at
            elif not leased_run.is_finishing:
                run = await self._runs.get_run(leased_run.context.run.org, run_id)
                leased_run.cancel_task(cancelled=run is not None and run.status == "cancelled")

    async def _prioritize_expired_leases(self) -> None:
        if self._has_backlog:
            await self._runs.repository.prioritize_expired_leases(self._kind.name)

    async def _stop_expired_runs(self) -> None:
        """Stop runs whose lease has expired, since another worker may have claimed them."""
        for leased_run in self._leased_runs.values():
            if leased_run.expires_at < monotonic() and not leased_run.is_finishing:
                leased_run.cancel_task(cancelled=False)

    async def _drain_runs(self) -> None:
        self._stopping = True
        self._wake_event.set()
        await self._claim_task
        if self._leased_runs:
            seconds = self._runs.runtime.settings.drain_seconds
            await asyncio.wait(
                [leased_run.task for leased_run in self._leased_runs.values()], timeout=seconds
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEANUP_TIMEOUT_SECONDS):
                await asyncio.gather(*map(_release_run, self._leased_runs.values()))


async def _release_run(leased_run: _LeasedRun) -> None:
    leased_run.cancel_task(cancelled=False)
    await asyncio.wait([leased_run.task])
    await leased_run.context.release_lease(0)
