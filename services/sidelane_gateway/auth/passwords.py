"""Hashes passwords, and authenticates a user by username and password."""

import asyncio
import hashlib
import secrets

from sidelane_contracts.caller import Caller
from sidelane_contracts.sign_in import SignInTried
from sidelane_core.errors import ServiceError
from sidelane_gateway.auth.throttle import (
    MAX_FAILURES_PER_USER,
    MAX_FAILURES_PER_USER_AT_ADDRESS,
    count_attempt,
)
from sidelane_runtime.identity import is_user
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records import Record, Registry
from sidelane_runtime.vault_client import VaultClient
from sidelane_validation.identity import DEFAULT_ORGANIZATION
from sidelane_validation.users import UserAccount

# One of the scrypt parameter sets that OWASP recommends. It uses 16 MB.
_COST, _BLOCK_SIZE, _PARALLELISM = 2**14, 8, 5
# Verified when no hash is stored, so that timing does not reveal which users exist.
_DUMMY_HASH = "scrypt$salt$"
_VERIFY_TIMEOUT_SECONDS = 10

# Serializes the deliberately slow hashing, to leave CPU time for tool calls.
_hashing_lock = asyncio.Lock()


async def authenticate_password(
    runtime: Runtime, name: str, password: str, address: str
) -> Record[UserAccount]:
    async with (
        count_attempt(runtime.store, f"at {address} {name}", MAX_FAILURES_PER_USER_AT_ADDRESS),
        count_attempt(runtime.store, f"user {name}", MAX_FAILURES_PER_USER),
    ):
        await runtime.registry.sync()
        user = runtime.registry.get_by_name(UserAccount, DEFAULT_ORGANIZATION, name)
        stored_hash = (
            (await runtime.vault.get_record_secrets(user)).get("password") if user else None
        )
        if (
            await _verify_password(password, stored_hash.reveal() if stored_hash else _DUMMY_HASH)
            and user
        ):
            return user
        if user:
            event = SignInTried(key=user.id, method="password", outcome="refused")
            runtime.events.emit_event(user.org, event)
        raise ServiceError("unauthenticated", "The username or the password is wrong.")


def find_password_user(registry: Registry, caller: Caller) -> Record[UserAccount] | None:
    """Return the user of `caller`, if that is a signed-in user who has a password."""
    user = registry.get_record(UserAccount, caller.org, caller.key) if is_user(caller.key) else None
    return user if user and "password" in user.sealed else None


async def compute_stored_hash(
    vault: VaultClient, password: str, user: Record[UserAccount] | None
) -> str:
    """Return the stored hash of `user` if `password` is unchanged, or else a new hash.

    Neither a dry run nor timing reveals which case applied.
    """
    new_hash = await asyncio.to_thread(_hash_password, password, secrets.token_hex(16))
    stored_hash = (await vault.get_record_secrets(user)).get("password") if user else None
    if stored_hash is not None and await _is_matching_hash(password, stored_hash.reveal()):
        return stored_hash.reveal()
    return new_hash


async def _verify_password(password: str, stored_hash: str) -> bool:
    try:
        async with asyncio.timeout(_VERIFY_TIMEOUT_SECONDS), _hashing_lock:
            return await _is_matching_hash(password, stored_hash)
    except TimeoutError:
        raise ServiceError(
            "overloaded", "Too many concurrent sign-in attempts.", retry_after=5
        ) from None


def _hash_password(password: str, salt: str) -> str:
    digest = hashlib.scrypt(
        password.encode(), salt=salt.encode(), n=_COST, r=_BLOCK_SIZE, p=_PARALLELISM
    )
    return f"scrypt${salt}${digest.hex()}"


async def _is_matching_hash(password: str, stored_hash: str) -> bool:
    computed_hash = await asyncio.to_thread(_hash_password, password, stored_hash.split("$")[1])
    return secrets.compare_digest(computed_hash, stored_hash)
