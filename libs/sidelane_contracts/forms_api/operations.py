"""The operations of `/api/v2`. The gateway routes them and the forms service implements them."""

import re
from typing import Literal, NamedTuple

from pydantic import BaseModel

from sidelane_contracts.forms_api import requests, responses

API_PREFIX = "/api/v2"


class ApiOperation(NamedTuple):
    # The value of `FormToolCall.tool`.
    name: str
    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    description: str
    response: type[BaseModel]
    body: type[BaseModel] | None = None

    @property
    def operation_id(self) -> str:
        return re.sub(r"\W", "_", f"{self.name}{API_PREFIX}{self.path}_{self.method.lower()}")


SUBMIT_JOB = ApiOperation(
    "submit_job",
    "POST",
    "/job",
    "Launch `formName` with the values in `rawFormData`.",
    responses.LaunchedJob,
    requests.SubmitJobRequest,
)
LIST_JOBS = ApiOperation(
    "list_jobs",
    "GET",
    "/job",
    "Newest first. Takes `records`, `before`, `form`, `status`.",
    responses.JobList,
)
LIST_APPROVALS = ApiOperation(
    "list_approvals",
    "GET",
    "/job/approvals",
    "The jobs that wait for your decision.",
    responses.JobList,
)
READ_JOB = ApiOperation(
    "read_job",
    "GET",
    "/job/{id}",
    "A job with the end of its output. Takes `tail`.",
    responses.JobDetails,
)
READ_OUTPUT = ApiOperation(
    "read_output", "GET", "/job/{id}/output", "The output from `offset` on.", responses.JobOutput
)
READ_FORM_DATA = ApiOperation(
    "read_form_data",
    "GET",
    "/job/{id}/rawformdata",
    "What was typed, less passwords.",
    responses.JsonObject,
)
RESUBMIT_JOB = ApiOperation(
    "resubmit_job",
    "POST",
    "/job/{id}/relaunch",
    "With `values`, or replayed without.",
    responses.RelaunchedJob,
    requests.RelaunchJobRequest,
)
ABORT_JOB = ApiOperation(
    "abort_job",
    "POST",
    "/job/{id}/abort",
    "Stop a job that runs or waits.",
    responses.Acknowledgement,
)
APPROVE_JOB = ApiOperation(
    "approve_job",
    "POST",
    "/job/{id}/approve",
    "Let a waiting job go on.",
    responses.Acknowledgement,
    requests.DecideJobRequest,
)
REJECT_JOB = ApiOperation(
    "reject_job",
    "POST",
    "/job/{id}/reject",
    "End a waiting job.",
    responses.Acknowledgement,
    requests.DecideJobRequest,
)
DELETE_JOB = ApiOperation(
    "delete_job",
    "DELETE",
    "/job/{id}",
    "Delete an ended job and its output.",
    responses.Acknowledgement,
)
LIST_SCHEDULE_RECORDS = ApiOperation(
    "list_schedule_records",
    "GET",
    "/schedule",
    "Schedules and planned runs.",
    responses.FormScheduleList,
)
ADD_SCHEDULE = ApiOperation(
    "add_schedule",
    "POST",
    "/schedule",
    "Takes `name`, `form`, `cron` or `run_at`.",
    responses.FormSchedule,
    requests.AddFormScheduleRequest,
)
READ_SCHEDULE = ApiOperation(
    "read_schedule",
    "GET",
    "/schedule/{id}",
    "A schedule with its last output.",
    responses.FormSchedule,
)
EDIT_SCHEDULE = ApiOperation(
    "edit_schedule",
    "PUT",
    "/schedule/{id}",
    "Change the fields that are sent.",
    responses.FormSchedule,
    requests.EditFormScheduleRequest,
)
DELETE_SCHEDULE = ApiOperation(
    "delete_schedule",
    "DELETE",
    "/schedule/{id}",
    "Delete a schedule or planned run.",
    responses.Deletion,
)
LAUNCH_SCHEDULE = ApiOperation(
    "launch_schedule",
    "POST",
    "/schedule/{id}/launch",
    "Run it now. Takes `run_as`.",
    responses.Acknowledgement,
    requests.LaunchFormScheduleRequest,
)
LIST_STORED_RECORDS = ApiOperation(
    "list_stored_records",
    "GET",
    "/stored-jobs",
    "Stored jobs. Takes `form_name`.",
    responses.StoredJobList,
)
ADD_STORED_JOB = ApiOperation(
    "add_stored_job",
    "POST",
    "/stored-jobs",
    "Takes `name`, `form_name`, `form_data`.",
    responses.StoredJob,
    requests.AddStoredJobRequest,
)
READ_STORED_JOB = ApiOperation(
    "read_stored_job",
    "GET",
    "/stored-jobs/{id}",
    "A stored job with its values.",
    responses.StoredJob,
)
EDIT_STORED_JOB = ApiOperation(
    "edit_stored_job",
    "PUT",
    "/stored-jobs/{id}",
    "Change the fields that are sent.",
    responses.StoredJob,
    requests.EditStoredJobRequest,
)
DELETE_STORED_JOB = ApiOperation(
    "delete_stored_job", "DELETE", "/stored-jobs/{id}", "Delete a stored job.", responses.Deletion
)

# In matching order: `/job/approvals` precedes `/job/{id}`.
API_OPERATIONS = [
    SUBMIT_JOB,
    LIST_JOBS,
    LIST_APPROVALS,
    READ_JOB,
    READ_OUTPUT,
    READ_FORM_DATA,
    RESUBMIT_JOB,
    ABORT_JOB,
    APPROVE_JOB,
    REJECT_JOB,
    DELETE_JOB,
    LIST_SCHEDULE_RECORDS,
    ADD_SCHEDULE,
    READ_SCHEDULE,
    EDIT_SCHEDULE,
    DELETE_SCHEDULE,
    LAUNCH_SCHEDULE,
    LIST_STORED_RECORDS,
    ADD_STORED_JOB,
    READ_STORED_JOB,
    EDIT_STORED_JOB,
    DELETE_STORED_JOB,
]

# The operation of `POST /chat/launch`.
LAUNCH_FROM_CHAT = "launch_from_chat"
