"""The documents of `schedules`. Every key is a stored name and must not change."""

from collections.abc import Sequence
from datetime import datetime
from typing import NotRequired, TypedDict

from sidelane_runs.encryption import EncryptedValues


class StoredEditor(TypedDict):
    key: str | None
    user: str | None


class StoredOwner(StoredEditor):
    entrance: str
    # Absent from older documents, for which `Asker` derives it from `entrance`.
    validated: NotRequired[bool]
    end_user: NotRequired[str | None]


class ScheduleChanges(TypedDict, total=False):
    """The fields that an edit or a due run sets."""

    name: str
    kind: str
    format: int
    # The `Schedule` as JSON, without its variables. It is ciphertext in format 2.
    text: str | bytes
    # In format 2: JSON with `enabled` and the names in `request`, which the gateway reads.
    summary: str
    version: int
    updated_at: datetime
    owner: StoredOwner
    # The owner's `policy.tools` at the time that the request was saved.
    saved_policy: Sequence[str]
    rescheduled_by: list[StoredEditor]
    next_run_at: datetime | None
    # When a replica may next claim the schedule, and the token of the latest claim.
    wake_at: datetime | None
    taken: str
    last_due: datetime | None
    last_run_id: str | None
    secret_names: list[str]
    secret_values: EncryptedValues
    plain_values: EncryptedValues
    secrets: EncryptedValues
    # The set that declares it, in `/apply`.
    managed_by: str


class ScheduleDocument(ScheduleChanges):
    _id: str
    org: str
    created_at: datetime
