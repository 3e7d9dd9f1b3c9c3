"""Tombstones of deleted OIDC users, which prevent an earlier token from recreating the user."""

from datetime import datetime, timedelta

from sidelane_core.errors import ServiceError
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.records import Record, Registry
from sidelane_validation.declaration import Declaration
from sidelane_validation.identity import DEFAULT_ORGANIZATION
from sidelane_validation.users import UserAccount

MAX_CLOCK_SKEW = timedelta(seconds=30)


class UserTombstone(Declaration):
    """Never purged, because the provider decides the lifetime of a token."""

    collection = "user_tombstones"
    id_prefix = "tomb"
    has_version_history = False

    # The user's `lookup`, or the username if the user had no subject yet.
    name: str
    revoked_until: datetime


def build_tombstone(registry: Registry, user: Record[UserAccount]) -> Record[UserTombstone]:
    deleted_at = get_utc_now()
    # `asserted_at` is later than `deleted_at` if the provider's clock is ahead.
    last_issued_at = min(user.spec.asserted_at or deleted_at, deleted_at + MAX_CLOCK_SKEW)
    spec = UserTombstone(
        name=user.lookup or user.name, revoked_until=max(deleted_at, last_issued_at)
    )
    return Record.from_spec(
        user.org, spec, registry.get_by_name(UserTombstone, user.org, spec.name)
    )


def reject_revoked_token(
    registry: Registry, lookup: str, username: str, issued_at: datetime
) -> None:
    for name in lookup, username:
        tombstone = registry.get_by_name(UserTombstone, DEFAULT_ORGANIZATION, name)
        if tombstone and issued_at <= tombstone.spec.revoked_until:
            raise ServiceError(
                "unauthenticated", "This token was issued before its user was deleted."
            )
