"""Durable runs: their kinds, broadcasts and events."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from sidelane_contracts.base import Message, QueryFilter, Topic
from sidelane_contracts.events import DomainEvent, Outcome
from sidelane_contracts.stored import StoredMessage

SuspendedStatus = Literal["awaiting_approval", "input_required"]
Status = Literal["queued", "running", SuspendedStatus, "completed", "failed", "cancelled"]


@dataclass(frozen=True)
class RunKind[Request: Message]:
    """A run type, shared by the submitting service and the executing service."""

    name: str
    # Stored as plaintext JSON. The values of a `Variables` or `Secret` field are dropped.
    input: type[Request]
    id_prefix: str = "run"
    # A submission is rejected if this daily budget of its caller is exhausted.
    budget: Literal["calls", "tokens"] | None = None


class RunFilter(QueryFilter):
    status: Status | None = None
    kind: str | None = Field(None, description="Such as `tool_call`.")
    target: str | None = Field(None, description="What was run, such as a tool's name.")
    key: str | None = Field(None, description="A key's id.")
    schedule: str | None = Field(None, description="A schedule's id.")
    parent: str | None = Field(None, description="The id of the turn or run that started it.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


class BackgroundCall(StoredMessage):
    tool: str = Field(alias="tool")
    arguments: dict[str, Any] = Field(alias="arguments", repr=False)
    # Set for an MCP task whose client can answer input requests.
    elicitation_modes: tuple[str, ...] = Field(
        (), alias="elicitation_modes", exclude_if=lambda modes: not modes
    )


class KindsQueued(Message):
    kinds: list[str]


class RunId(Message):
    id: str


class _RunEvent(DomainEvent):
    run: str = Field(description="The run's id.")
    kind: str
    target: str | None = Field(description="What is run, such as a tool's name.")
    schedule: str | None
    parent: str | None


class RunQueued(_RunEvent):
    """A run was accepted and stored."""

    event_type = "run.queued"


class RunEnded(_RunEvent):
    """A run completed, failed or was cancelled. `GET /runs/{id}` has its result."""

    event_type = "run.ended"

    status: Status
    outcome: Outcome
    error: str | None = Field(description="An error code, such as `outcome_unknown`.")


TOOL_CALL = RunKind("tool_call", BackgroundCall, budget="calls")

RUNS_QUEUED = Topic("runs_queued", KindsQueued)
RUN_ENDED = Topic("run_ended", RunId)
RUN_RESUMED = Topic("run_resumed", RunId)
RUN_SUSPENDED = Topic("run_suspended", RunId)
