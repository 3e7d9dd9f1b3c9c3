"""The documents that the forms service stores. Every key is a stored name and must not change."""

from datetime import datetime
from typing import Any, NotRequired, TypedDict

from sidelane_contracts.jobs import JobStatus
from sidelane_forms.js_values import JsonObject
from sidelane_runs.encryption import EncryptedValues
from sidelane_runtime.mongo.chunk_store import ChunkDocument

# The id of a user's record, or a number for a user who has no record.
type UserId = str | int | None


class StoredRequester(TypedDict):
    user: str | None
    key: str | None


class StoredNotifications(TypedDict):
    recipients: list[str]
    onStatus: list[str]
    onEvent: list[str]


class StoredApproval(TypedDict):
    # Both may quote the extravars, so they are stored as ciphertext if encryption is on.
    title: str | bytes
    message: str | bytes
    roles: list[str]
    allowSelf: bool
    notifications: list[str]


class StoredPayload(TypedDict):
    extravars: JsonObject
    masked: JsonObject
    credentials: JsonObject
    passwords: list[str]
    values: JsonObject | None
    uploads: list[str]


class StoredJobInput(TypedDict):
    """The JSON in a job's `kept` field."""

    payload: StoredPayload
    plan: JsonObject
    added: JsonObject


class JobChanges(TypedDict, total=False):
    """The fields that change after a job is created."""

    status: JobStatus
    message: str | None
    end: datetime | None
    queued_at: datetime
    run: str | None
    # Whether a worker has claimed the job since it was last queued.
    begun: bool
    step: str | None
    # One entry for each finished step.
    outcomes: list[str]
    approval: StoredApproval | None
    waiting_step: int
    # The start of the current wait for approval, and the total of the earlier waits.
    waiting_since: datetime | None
    waited_ms: int
    approved_step: int | None
    # The accounts that approved or rejected the job.
    deciders: list[str]
    variables: EncryptedValues


class JobOrigin(TypedDict, total=False):
    relaunch_of: int | None
    # The id of the schedule's run that created the job.
    fired_by: str
    requesters: list[StoredRequester]
    triggered_by: StoredRequester | None


class JobDocument(JobChanges, JobOrigin, total=False):
    """A step's job has only some of these fields."""

    _id: int
    format: int
    start: datetime
    parent_id: int | None
    form: str
    job_type: str
    target: str
    user: str
    user_type: str
    user_id: UserId
    account: str
    key: str | None
    # The key or user with whose permissions the job's runs execute.
    lasting_key: str | None
    # If set, the only `Caller.principal` of the account that may see the job.
    private_to: str | None
    end_user: NotRequired[str | None]
    conversations: NotRequired[list[str]]
    depth: int
    abortable: bool
    notifications: StoredNotifications
    uploads: list[str]
    # The masked extravars and the credentials' names, as JSON or its ciphertext.
    shown: str | bytes
    # A `StoredJobInput`: JSON under the key `plain`, its ciphertext under `encrypted`, or, if
    # it contains a secret, the vault's ciphertext under `payload`.
    kept: dict[str, Any]


class JobOutputDocument(TypedDict):
    _id: str
    format: int
    job: int
    # The character offset of the end of `text`.
    end: int
    text: str | bytes


class StoredJobDocument(TypedDict):
    _id: int
    format: int
    account: str
    user: str
    user_id: NotRequired[UserId]
    created_at: datetime
    form: NotRequired[str]
    name: NotRequired[str]
    description: NotRequired[str]
    # JSON. It is stored as ciphertext in format 2.
    values: NotRequired[str | bytes]
    expires_at: NotRequired[datetime | None]


class UploadDocument(TypedDict):
    _id: str
    format: int
    account: str
    user_id: NotRequired[UserId]
    # Ciphertext in format 2.
    name: str | bytes
    filename: str
    media_type: str
    size: int
    created_at: datetime
    keep_until: datetime


class UploadChunkDocument(ChunkDocument):
    upload: str
    # The byte offset within the file.
    start: int


class CounterDocument(TypedDict):
    _id: str
    format: int
    last: int


class ScheduleNumberDocument(TypedDict):
    _id: int
    format: int
    schedule: str


class StoredPreview(TypedDict):
    payload_hash: str
    clock_ms: int | None


class PreviewChanges(TypedDict):
    format: int
    caller: str
    shown_at: datetime


class PreviewDocument(PreviewChanges):
    _id: str
    previews: list[StoredPreview]


class JobRequestDocument(TypedDict):
    _id: str
    format: int
    digest: str
    created_at: datetime
    # JSON, or None while the request is in progress.
    response: str | None
