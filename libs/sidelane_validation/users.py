"""User accounts, and the stored credentials that forms and playbooks use."""

import unicodedata
from collections.abc import Sequence
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.parsing import UtcDatetime
from sidelane_core.sensitive_values import Secret
from sidelane_validation.declaration import Declaration

_Label = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f/]{1,100}$")]
_GROUP_SOURCES = ("local/", "ldap/", "azuread/", "oidc/")

MIN_PASSWORD_CHARS, MAX_PASSWORD_CHARS = 12, 1024
_MIN_DISTINCT_PASSWORD_CHARS = 5

# In ascending order of precedence. Each role includes the earlier ones, except that `viewer`
# does not include `forms`.
Role = Literal["none", "forms", "viewer", "auditor", "developer", "manager"]
# The name prefix of identity provider users, so that none can impersonate a local user.
OIDC_PREFIX = "oidc:"
# A provider does not report removed users, so its claims expire after this time.
_MAX_ASSERTION_AGE = timedelta(days=7)


class UserAccount(Declaration):
    collection = "users"
    id_prefix = "usr"
    has_version_history = False

    name: _Label = Field(description="Also taken and shown as `username`.")
    password: Secret | None = Field(None, description="Only its scrypt hash is stored.")
    groups: tuple[str, ...] = Field((), description="Such as `local/admins`.")
    role: Role = Field("forms", description="What the user may do after signing in.")
    asserted_at: UtcDatetime | None = Field(
        None, description="When the identity provider gave these groups and this role."
    )

    def check_rules(self, limits: Limits) -> None:
        if self.password and self.name.startswith(OIDC_PREFIX):
            raise make_validation_error(
                "password", "A user of the identity provider has no password here."
            )
        if not all(group.startswith(_GROUP_SOURCES) for group in self.groups):
            raise make_validation_error(
                "groups", "A group starts with its source, as in local/admins."
            )

    def is_assertion_expired(self, now: datetime) -> bool:
        return self.asserted_at is not None and now - self.asserted_at > _MAX_ASSERTION_AGE

    def check_assertion_age(self, now: datetime) -> None:
        if self.is_assertion_expired(now):
            message = (
                f"'{self.name}' must sign in again: {_MAX_ASSERTION_AGE.days} days have passed."
            )
            raise ServiceError("unauthenticated", message)


def normalize_username(name: str) -> str:
    """Return a form of `name` that is equal for names that differ only in case or encoding."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


def validate_password(password: str, username: str, field: str) -> None:
    if not MIN_PASSWORD_CHARS <= len(password) <= MAX_PASSWORD_CHARS:
        message = f"A password must have {MIN_PASSWORD_CHARS} to {MAX_PASSWORD_CHARS} characters."
        raise make_validation_error(field, message)
    remainder = normalize_username(password).replace(normalize_username(username), "")
    if len(set(remainder)) < _MIN_DISTINCT_PASSWORD_CHARS:
        raise make_validation_error(
            field,
            f"A password must have {_MIN_DISTINCT_PASSWORD_CHARS} distinct characters "
            "besides the username.",
        )


class StoredCredential(Declaration):
    collection = "credentials"
    id_prefix = "cred"
    has_version_history = False

    name: _Label
    description: str = ""
    user: str = ""
    password: Secret | None = None
    host: str = ""
    port: int | None = Field(None, ge=1, le=65535)
    db_type: str = Field(
        "",
        pattern=r"^[a-z0-9_+]*$",
        description="`mysql`, `postgres`, `mongodb`, `mssql`, `oracle` or an SQLAlchemy dialect.",
    )
    db_name: str = ""
    secure: bool | None = Field(
        None,
        description="Reach the database over verified TLS. By default, unless `host` is local.",
    )

    def requires_tls(self) -> bool:
        return not _is_local_host(self.host) if self.secure is None else self.secure

    def get_origins(self) -> Sequence[str]:
        return [f"{self.host}:{self.port}"]


def _is_local_host(host: str) -> bool:
    """Return True if `host` is loopback, a socket path or empty. libpq also accepts a list."""
    if "," in host:
        return all(map(_is_local_host, host.split(",")))
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() in ("", "localhost") or host.startswith("/")
