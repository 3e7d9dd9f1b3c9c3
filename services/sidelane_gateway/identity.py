"""API keys: generation, hashing and lookup."""

import hashlib
import secrets
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_runtime.identity import ADMIN_KEY_ID, ADMIN_USERNAME
from sidelane_runtime.records import Record, Registry, retry_on_conflict
from sidelane_validation.identity import DEFAULT_ORGANIZATION, DEPLOYMENT, Key, Organization

END_USER_HEADER = "Sidelane-End-User"
VARIABLES_HEADER = "Sidelane-Tool-Variables"


class Identity(NamedTuple):
    caller: Caller
    # For a user or an issuer, an in-memory key with its permissions.
    key: Record[Key]
    # The values that an end user's token binds. None for any other credential.
    token_variables: Variables | None = None
    # The unparsed `Sidelane-Tool-Variables` header.
    variables_header: Secret | None = None


class EndUserAuthenticator(Protocol):
    """Verifies the tokens of the organisations' issuers."""

    async def authenticate_token(self, token: str, entrance: str) -> Identity | None:
        """Return the identity of `token`, or None if it is for the `IdentityProvider`."""

    def build_challenge(self, path: str, headers: Mapping[bytes, bytes]) -> bytes | None:
        """Return the `WWW-Authenticate` value for `path`, or None if it has no issuer."""


class IdentityProvider(Protocol):
    """The deployment's OpenID Connect provider, whose tokens belong to users."""

    def build_challenge(self, path: str) -> bytes:
        """Return the `WWW-Authenticate` value for an unauthenticated request to `path`."""

    async def authenticate_bearer(self, token: str, path: str) -> Record[Key]:
        """Verify `token` for the resource at `path`, and return its permissions as a key."""


def generate_key() -> str:
    return f"sl_{secrets.token_urlsafe(32)}"


def is_jwt(credential: str) -> bool:
    return credential.count(".") == 2


def hash_token(key: str) -> str:
    """Return the SHA-256 of `key`, its only stored form.

    Keys are long and random, so a fast hash is sufficient.
    """
    return hashlib.sha256(key.encode()).hexdigest()


async def find_key(registry: Registry, key: str) -> Record[Key]:
    record = await registry.find_by_secondary_key(hash_token(key))
    if record is None:
        raise ServiceError("unauthenticated", "This key is not known, or was revoked.")
    return record


async def set_admin_key(registry: Registry, key: str) -> None:
    """Store `key` as the admin key, and create the default organisation on first start."""
    spec = Key(name="admin", user=ADMIN_USERNAME, scopes=("call", "read", "manage", "approve"))

    async def write_key() -> None:
        existing_record = await registry.find_record(Key, DEFAULT_ORGANIZATION, ADMIN_KEY_ID)
        if (
            existing_record
            and existing_record.lookup == hash_token(key)
            and existing_record.spec.scopes == spec.scopes
        ):
            return
        record = Record.from_spec(DEFAULT_ORGANIZATION, spec, existing_record)
        record = record.copy_with(id=ADMIN_KEY_ID, lookup=hash_token(key))
        organization = Record.from_spec(DEPLOYMENT, Organization(name=DEFAULT_ORGANIZATION))
        await registry.write_records([record] if existing_record else [record, organization])

    # Other replicas may be starting at the same time.
    await retry_on_conflict(registry, write_key, error_codes=("stale", "conflict", "unavailable"))
