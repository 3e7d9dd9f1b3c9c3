"""Jobs: their run kind, scheduled form requests and the `job.changed` event."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from sidelane_contracts.base import Empty, Message, RawJson, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.events import DomainEvent
from sidelane_contracts.runs import RunKind
from sidelane_contracts.stored import StoredMessage
from sidelane_core.sensitive_values import Variables

JobStatus = Literal[
    "running", "approve", "success", "warning", "failed", "aborted", "rejected", "abandoned"
]
JobAction = Literal["launch", "relaunch", "wait", "approve", "reject", "end", "delete"]


class ScheduledForm(StoredMessage):
    """With `values` it runs as its user and is validated; without, as the Schedule Service."""

    model_config = ConfigDict(extra="forbid")

    form: str = Field(alias="form")
    values: dict[str, Any] | None = Field(None, alias="values", repr=False)
    extra_vars: dict[str, Any] = Field({}, alias="extraVars", repr=False)
    expected_payload_hash: str | None = Field(None, alias="expectedPayloadHash")
    clock_ms: int | None = Field(
        None, alias="clock_ms", description="The clock value that the hash was made with."
    )
    owner_id: str | None = Field(
        None, alias="owner_id", description="The id of the user who made the request."
    )
    verbose: bool = Field(False, alias="verbose")
    sealed: bool = Field(
        False, alias="sealed", description="Its secrets are omitted here, and stored encrypted."
    )
    planned_by: str | None = Field(
        None, alias="planned_by", description="A key whose expiry the run outlives."
    )
    private: bool = Field(
        False, alias="private", description="It came with variables, which may be gone by now."
    )
    uploads: list[str] = Field([], alias="uploads", description="The files to keep until it runs.")


class Requester(StoredMessage):
    """A user or key that caused a scheduled job."""

    user: str | None = Field(alias="user")
    key: str | None = Field(alias="key")


class JobRunInput(StoredMessage):
    """A job run's input: the id of an existing job, or a schedule's form request."""

    job: int | None = Field(None, alias="job")
    scheduled: ScheduledForm | None = Field(None, alias="scheduled")
    schedule: dict[str, str | None] = Field(
        {}, alias="schedule", description="Its `name`, `cron` and `run_at`."
    )
    rescheduled_by: list[Requester] = Field(
        [], alias="rescheduled_by", description="Who changed the schedule's timing."
    )
    triggered_by: Requester | None = Field(
        None, alias="triggered_by", description="Who requested an immediate run."
    )


class ScheduledFormCheck(Message):
    caller: Caller
    request: ScheduledForm
    variables: Variables
    is_unchanged: bool = Field(False, description="The schedule already stores this request.")


class Upload(Message):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    caller: Caller
    name: str = Field(repr=False)
    media_type: str
    data: bytes = Field(repr=False)


class JobChanged(DomainEvent):
    """A job was launched, waits for approval, was decided on, ended or was deleted."""

    event_type = "job.changed"

    job: int
    parent: int | None = Field(description="The job of which this is a step.")
    form: str
    action: JobAction
    status: JobStatus
    user: str = Field(description="Who did it; for `wait` and `end`, whose job it is.")
    recipients: list[str] = Field(description="The recipients from the form's `notifications`.")


JOB = RunKind("job", JobRunInput)

CHECK_SCHEDULED_FORM = Subject("forms", "check_schedule", ScheduledFormCheck, Empty)
STORE_UPLOAD = Subject("forms", "store_upload", Upload, RawJson)
