"""Schedule requests to the scheduler. The sender has checked the requester's permissions."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints
from pydantic_core import from_json

from sidelane_contracts.base import Empty, Message, RawJson, Subject, Topic
from sidelane_contracts.runs import RunKind
from sidelane_contracts.stored import StoredMessage
from sidelane_core.parsing import UtcDatetime
from sidelane_core.sensitive_values import Secret
from sidelane_validation.agent import Reference, get_mcp_toolset_name

SCHEDULES = "schedules"


class Schedule(BaseModel):
    """The body of `POST /schedules`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    name: Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]{1,255}$")]
    description: str = ""
    cron: str | None = Field(
        None, max_length=500, description="A five-field cron expression. Excludes `run_at`."
    )
    run_at: UtcDatetime | None = Field(
        None, description="The time of a single run, with a UTC offset."
    )
    timezone: str = Field("UTC", description="The time zone of `cron`, such as `Europe/Amsterdam`.")
    enabled: StrictBool = True
    allow_overlap: StrictBool = Field(
        False, description="Whether a run may start while the previous one is running."
    )
    request: dict[str, Any] = Field(repr=False, description="What to run, with its variables.")


class DeclaredSchedule(Schedule):
    """A schedule in `/apply`."""

    tool_variable_secrets: dict[str, Secret] = Field({}, description="Its secret variables.")


def list_references(request: Mapping[str, Any]) -> list[Reference]:
    """List the tools and toolsets in a validated `Schedule.request`. An agent or a workflow is
    listed as its tool, by the name or id in `request`."""
    references = [
        Reference(type=entry["type"], name=entry["name"])
        for entry in request.get("tools") or ()
        if entry.get("type") in ("tool", "toolset")
    ]
    for entry in request.get("tools") or ():
        if entry.get("type") == "mcp":
            name = get_mcp_toolset_name(entry["server_label"], entry.get("server_url"))
            references.append(Reference(type="toolset", name=name))
    if tool := request.get("tool"):
        references.append(Reference(type="tool", name=tool))
    if workflow := request.get("workflow"):
        references.append(Reference(type="tool", name=f"workflow__{workflow}"))
    if agent := request.get("agent"):
        references.append(Reference(type="tool", name=f"agent__{agent['name']}"))
    return references


class ScheduleRequester(Message):
    """The requester. A schedule that it creates runs as `key`, or as `user` if `key` is None."""

    org: str
    key: str | None = None
    user: str | None = None
    end_user: str | None = None
    entrance: str = "rest"
    validated: bool = Field(
        # An owner that was stored without this field has only `entrance`.
        default_factory=lambda fields: fields["entrance"] == "forms",
        description="The sender has validated the schedule's request, so the scheduler does not.",
    )
    only_own: bool = Field(False, description="List only the schedules of `user`.")


class ScheduleRef(Message):
    asker: ScheduleRequester
    ref: str = Field(description="An id or a name.")
    if_match: str | None = None


class NewSchedule(Message):
    asker: ScheduleRequester
    body: Secret = Field(description="A `Schedule` as JSON text, which contains values.")
    secrets: dict[str, Secret] = Field({}, description="Stored encrypted; passed to each run.")


class ScheduleEdit(ScheduleRef):
    body: Secret = Field(description="The fields to replace as JSON text, which contains values.")
    secrets: dict[str, Secret] | None = Field(
        None, description="Replaces the secrets that are passed to each run."
    )


class ScheduleApplication(Message):
    """Creates or replaces the schedule with the name in `body`, unless it is unchanged."""

    asker: ScheduleRequester
    body: Secret = Field(description="A `DeclaredSchedule` as JSON text, which contains values.")
    managed_by: str | None = None
    dry_run: bool = False
    validates_request: bool = Field(True, description="Whether a dry run validates `request`.")

    def parse_body(self) -> dict[str, Any]:
        """Return the non-null fields of `body`."""
        return {name: v for name, v in from_json(self.body.reveal()).items() if v is not None}


class AppliedSchedule(Message):
    id: str | None
    version: int | None
    has_changes: bool
    is_owner_revoked: bool
    bodies: Secret = Field(description="`[before, after]` as JSON text, with non-secret values.")
    secrets_set: list[str]


class ScheduleQuery(Message):
    asker: ScheduleRequester
    kind: str | None = Field(None, description="Only those with this kind of request.")
    limit: int = 100
    cursor: str | None = None


class TriggerScheduleRequest(ScheduleRef):
    idempotency_key: str | None = Field(None, repr=False)


class NotStarted(StoredMessage):
    """The error that prevented a due schedule from starting its run."""

    code: str = Field(alias="code")
    message: str = Field(alias="message")


# Each `Json` is the body of the corresponding REST response.
CREATE_SCHEDULE = Subject("scheduler", "create_schedule", NewSchedule, RawJson)
READ_SCHEDULE = Subject("scheduler", "read_schedule", ScheduleRef, RawJson)
LIST_SCHEDULES = Subject("scheduler", "list_schedules", ScheduleQuery, RawJson)
UPDATE_SCHEDULE = Subject("scheduler", "update_schedule", ScheduleEdit, RawJson)
DELETE_SCHEDULE = Subject("scheduler", "delete_schedule", ScheduleRef, Empty)
RUN_SCHEDULE = Subject("scheduler", "run_schedule", TriggerScheduleRequest, RawJson)
EXPORT_SCHEDULES = Subject("scheduler", "export_schedules", ScheduleRequester, RawJson)
APPLY_SCHEDULE = Subject("scheduler", "apply_schedule", ScheduleApplication, AppliedSchedule)

SCHEDULE_DUE_SOON = Topic("schedule_due_soon", Empty)
NOT_STARTED = RunKind("not_started", NotStarted)
