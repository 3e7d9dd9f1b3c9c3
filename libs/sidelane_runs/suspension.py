"""Suspension: an open run that waits for an external event, and occupies no worker."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime

from sidelane_contracts.runs import SuspendedStatus


class RunSuspendedError(Exception):
    """Suspends the run with `status`. Its handler is called again, with its saved progress.

    That happens after `RunClient.resume_run`, after `RunClient.resume_waiting_runs` with one of
    `wait_keys`, or at `deadline`. The handler must determine which, and may suspend again.

    `is_ready` returns True if the event has already occurred. It is called once `wait_keys` are
    stored, so an event that is written before `resume_waiting_runs` is never missed.
    `public_fields` are in the run's view while it is suspended, and must be small.
    """

    def __init__(
        self,
        status: SuspendedStatus,
        deadline: datetime,
        *,
        wait_keys: Collection[str] = (),
        is_ready: Callable[[], Awaitable[bool]] | None = None,
        public_fields: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(status)
        self.status: SuspendedStatus = status
        self.deadline = deadline
        self.wait_keys = list(wait_keys)
        self.is_ready = is_ready
        self.public_fields = public_fields or {}
