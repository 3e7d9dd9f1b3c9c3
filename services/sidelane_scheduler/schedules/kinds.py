"""The interface that each kind of scheduled `request` implements."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sidelane_contracts.caller import Caller
from sidelane_contracts.schedules import Schedule, ScheduleRequester
from sidelane_core.sensitive_values import Variables
from sidelane_runs import RunClient, RunOwner, RunRecord
from sidelane_runtime.identity import load_current_caller


def to_run_owner(requester: ScheduleRequester) -> RunOwner:
    return RunOwner(requester.org, requester.key, requester.user, end_user=requester.end_user)


class ScheduleContext(NamedTuple):
    """A schedule, its variables, and the requester who last set its request."""

    runs: RunClient
    requester: ScheduleRequester
    schedule: Schedule
    variables: Variables
    # Who changed its timing, and who triggered this run if it is a manual run.
    rescheduled_by: tuple[ScheduleRequester, ...] = ()
    triggered_by: ScheduleRequester | None = None
    # For `validate_request`: whether an edit leaves the request unchanged, as a takeover does.
    is_request_unchanged: bool = False

    @property
    def request(self) -> dict[str, Any]:
        return self.schedule.request

    @property
    def owner(self) -> RunOwner:
        return to_run_owner(self.requester)

    async def get_caller(self) -> Caller:
        requester, registry = self.requester, self.runs.runtime.registry
        return await load_current_caller(
            registry, requester.org, requester.key or "", "schedule", requester.end_user
        )


@dataclass(frozen=True)
class RequestKind:
    name: str
    # A request is of this kind if it has one of these fields.
    discriminator_fields: tuple[str, ...]
    # Raises `ServiceError` if the request may not be stored. Missing variables are checked last.
    validate_request: Callable[[ScheduleContext], Awaitable[None]]
    # Submits the run with these `submit_run` options. A `ServiceError` becomes a failed run.
    submit_run: Callable[[ScheduleContext, dict[str, Any]], Awaitable[RunRecord]]
    variables_field: str = "tool_variables"
    # Whether a one-time schedule retains its secrets after its run.
    retains_secrets: bool = True
