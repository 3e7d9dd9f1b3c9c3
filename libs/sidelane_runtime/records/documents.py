"""The documents of the `records`, `record_versions` and `revision` collections.

The keys are stored names: renaming one needs a migration.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NotRequired, TypedDict, final

FORMAT = 1

# Key-value pairs, because a secret's path contains dots. BSON returns each pair as a list.
SecretPairs = Sequence[tuple[str, str]]


@final
class RecordDocument(TypedDict):
    _id: str
    format: int
    collection: str
    revision: int
    org: str
    name: str
    version: int
    created_at: datetime
    updated_at: datetime
    text: str
    sealed: SecretPairs
    secret_variables: Sequence[str]
    tools_used: Sequence[str]
    lookup: str | None
    purge_at: datetime | None
    created_by: NotRequired[str | None]
    managed_by: NotRequired[str | None]


@final
class DeletionMarker(TypedDict):
    """Replaces a deleted record in `records`, so that other processes see the deletion."""

    _id: str
    format: int
    collection: str
    revision: int
    purge_at: datetime | None


class RecordVersionDocument(TypedDict):
    format: int
    record: str
    version: int
    updated_at: datetime
    text: str
    secret_ids: NotRequired[SecretPairs]


class RevisionDocument(TypedDict):
    _id: str
    format: int
    revision: int
