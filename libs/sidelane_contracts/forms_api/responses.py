"""The response bodies of `/api/v2`. A field with a default is omitted where it does not apply."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, RootModel

from sidelane_contracts.jobs import JobStatus


class ApiResponse(BaseModel):
    # During a rolling upgrade, the forms service may send a field that this gateway does not know.
    model_config = ConfigDict(extra="allow", hide_input_in_errors=True, defer_build=True)


class JsonObject(RootModel[dict[str, Any]]):
    """An object whose fields depend on the form or the tool."""


class Acknowledgement(ApiResponse):
    message: str


class Deletion(ApiResponse):
    id: int
    name: str
    deleted: bool


class LaunchedJob(ApiResponse):
    id: int
    form: str
    status: JobStatus | None = Field(None, description="`approve` if it awaits an approval.")
    message: str | None = None
    payloadHash: str
    warnings: list[str]


class RelaunchedJob(ApiResponse):
    """The new job or, with `preview`, the payload that it would have."""

    message: str | None = None
    id: int | None = None
    relaunchOf: int | None = None
    job: int | None = None
    form: str | None = None
    replayed: bool | None = None
    modeledExtravars: dict[str, Any] | None = None
    credentials: dict[str, Any] | None = None
    payloadHash: str
    warnings: list[str]


class JobSummary(ApiResponse):
    id: int
    form: str
    target: str | None
    status: JobStatus
    step: str | None
    message: str | None
    start: datetime
    end: datetime | None
    duration_ms: int | None = Field(None, description="Without the time spent awaiting approval.")
    user: str
    user_type: str
    job_type: str
    parent_id: int | None
    approval: dict[str, Any] | None
    requested_by: list[str]
    triggered_by: str | None


class JobList(ApiResponse):
    count: int
    records: list[JobSummary]


class JobDetails(JobSummary):
    subjobs: list[JobSummary]
    extravars: dict[str, Any]
    credentials: dict[str, Any]
    output: str
    outputTruncated: bool
    outputOffset: int
    notifications: dict[str, Any]
    relaunch_of: int | None
    abortable: bool
    may_decide: bool
    may_abort: bool = False
    may_delete: bool = False
    may_relaunch: bool = False
    may_relaunch_with_changes: bool = False
    approval_index: int | None = Field(None, description="The number of earlier decisions.")
    end_user: str | None = Field(None, description="Its digest, for a user who may decide.")
    variables: dict[str, Any] | None = Field(
        None, description="The plain call variables, for a user who may decide."
    )


class JobOutput(ApiResponse):
    output: str
    offset: int = Field(description="The `offset` of the next request.")
    more: bool
    done: bool
    status: JobStatus
    step: str | None


class UploadedFile(ApiResponse):
    id: str
    fieldname: str
    originalname: str
    encoding: str
    mimetype: str
    destination: str
    filename: str
    path: str
    size: int


class FormSchedule(ApiResponse):
    id: int
    name: str
    form: str
    planned: bool
    runs_as: str
    one_time_run: bool
    run_at: datetime | None
    cron: str | None
    timezone: str | None = None
    next_run: datetime | None
    status: JobStatus | None
    last_run: datetime | None
    last_job: int | None
    refusal: str | None
    state: str
    output: str | None = None
    enabled: bool
    is_own: bool
    may_edit: bool = False
    may_launch: bool = False
    extra_vars: str = Field(description="YAML text, with secrets masked.")
    queue_id: str | None


class FormScheduleList(ApiResponse):
    count: int
    records: list[FormSchedule]


class StoredJob(ApiResponse):
    id: int
    form_name: str
    username: str
    name: str
    description: str
    created_at: datetime
    expires_at: datetime | None
    form_data: str | None = Field(None, description="JSON text. A list omits it.")


class StoredJobList(ApiResponse):
    count: int
    records: list[StoredJob]
