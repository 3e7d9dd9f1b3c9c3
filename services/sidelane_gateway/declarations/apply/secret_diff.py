"""Finds the secrets that an applied declaration changes."""

from hmac import compare_digest
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_runtime.records import Record
from sidelane_runtime.vault_client import VaultClient


def list_provided_secrets(previous: Record[Any] | None, record: Record[Any]) -> list[str]:
    """Return the paths of the secrets newly provided in `record`, without decrypting any."""
    stored = previous.sealed if previous else {}
    return [path for path, ciphertext in record.sealed.items() if stored.get(path) != ciphertext]


async def find_changed_secrets(
    vault: VaultClient, previous: Record[Any], record: Record[Any]
) -> list[str]:
    stored = previous.sealed
    provided = {path: record.sealed[path] for path in list_provided_secrets(previous, record)}
    common_paths = [path for path in provided if path in stored]
    try:
        # Bypass the cache: each comparison tests a guess, so it must appear in the audit log.
        old_secrets = await vault.open_secrets(
            record.org, record.owner, {path: stored[path] for path in common_paths}
        )
    except ServiceError:
        # Providing a secret again is how one with a lost encryption key is repaired.
        return list(provided)
    new_secrets = await vault.open_secrets(
        record.org, record.owner, {path: provided[path] for path in common_paths}
    )
    unchanged_paths = {
        path
        for path in common_paths
        if compare_digest(old_secrets[path].reveal().encode(), new_secrets[path].reveal().encode())
    }
    return [path for path in provided if path not in unchanged_paths]
