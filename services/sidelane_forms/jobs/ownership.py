"""Ties records and deferred work to a user's id, since a deleted user's name can be reused."""

from datetime import UTC, datetime, timedelta

from sidelane_forms.definitions.roles import User
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import UserId
from sidelane_runtime.mongo.database import Document

_EPOCH = datetime.fromtimestamp(0, UTC)
_TIMESTAMP_DIGITS = 13


def get_creation_time(user: User) -> datetime:
    """Return when `user` was created, or the epoch for a user without a record.

    The time is truncated to milliseconds, which is MongoDB's precision.
    """
    if not isinstance(user.id, str):
        return _EPOCH
    microseconds = int(_get_sort_key(user.id)[:_TIMESTAMP_DIGITS], 16)
    return _EPOCH + timedelta(milliseconds=microseconds // 1000)


def is_document_owner(user: User, owner_id: UserId, created_at: datetime) -> bool:
    """Return True if `user` owns a document of their account.

    Without `owner_id`, `created_at` must not predate the user.
    """
    if owner_id is None:
        return created_at >= get_creation_time(user)
    return owner_id == user.id


def build_owner_query(user: User, time_field: str = "created_at") -> Document:
    """Return the query equivalent of `is_document_owner`."""
    without_id = {"user_id": None, time_field: {"$gte": get_creation_time(user)}}
    return {"$or": [{"user_id": user.id}, without_id]}


def is_schedule_owner(user: User, owner_id: str | None, *record_ids: str | None) -> bool:
    """Return True if `user`, who has the owner's username, owns the schedule.

    Without `owner_id`, the user must predate one of `record_ids` (of the schedule and its key).
    """
    if not isinstance(user.id, str):
        return owner_id is None
    if owner_id is not None:
        return owner_id == user.id
    return any(_get_sort_key(user.id) <= _get_sort_key(id_) for id_ in record_ids if id_)


def create_deleted_user_error() -> FormError:
    return FormError("access_denied", "The user who started this was deleted.")


def _get_sort_key(record_id: str) -> str:
    """Return `record_id` without its prefix, which sorts by creation time."""
    return record_id.rpartition("_")[2]
