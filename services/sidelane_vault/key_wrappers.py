"""The interface of a root key, which wraps data keys, and its local implementation."""

from typing import Protocol

from sidelane_vault.cipher import decrypt_bytes, encrypt_bytes


class KeyWrapper(Protocol):
    async def wrap_key(self, version: int, key: bytes) -> str: ...

    async def unwrap_key(self, version: int, wrapped: str) -> bytes | None:
        """Return None if another root key made `wrapped`. Raise `unavailable` in an outage."""


class LocalKeyWrapper:
    """One key of SIDELANE_ENCRYPTION_KEYS."""

    def __init__(self, encryption_key: bytes) -> None:
        self._encryption_key = encryption_key

    async def wrap_key(self, version: int, key: bytes) -> str:
        return encrypt_bytes(self._encryption_key, key, "keyring", version)

    async def unwrap_key(self, version: int, wrapped: str) -> bytes | None:
        return decrypt_bytes(self._encryption_key, wrapped, "keyring", version)
