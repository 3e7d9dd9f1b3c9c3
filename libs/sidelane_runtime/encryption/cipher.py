"""Encrypts documents' fields locally, with data keys that are cached from the vault.

A ciphertext is a BSON binary of its own subtype, so it is never confused with stored plaintext.
It starts with its key's version. Its context names the collection and the document.
"""

import asyncio
import base64
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import TypeGuard

from bson import Binary
from pymongo.errors import PyMongoError

from sidelane_core.errors import ServiceError
from sidelane_core.single_flight import SingleFlight
from sidelane_runtime.encryption.aead import decrypt_message, encrypt_message
from sidelane_runtime.encryption.keyring_document import KEYRING_ID, get_keyring_collection
from sidelane_runtime.mongo.database import Store, get_utc_now
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_runtime.vault_client import VaultClient

# The `format` of a document that was created without, and with, encryption.
PLAINTEXT_FORMAT, ENCRYPTED_FORMAT = 1, 2
MAX_CACHED_KEYS = 10_000
_SUBTYPE = 0x80
_VERSION_BYTES = 4
_MAX_IDLE_SECONDS = 3600
_REFRESH_INTERVAL_SECONDS = 30
# While encryption is off, a write reads the keyring again after this long.
_DISABLED_TTL_SECONDS = 1
_RETRY_DELAY_SECONDS = 0.5
_NO_ROOT_KEY_MESSAGE = (
    "This deployment encrypts stored data, but its vault has neither SIDELANE_ENCRYPTION_KEYS "
    "nor SIDELANE_TRANSIT_URL."
)


def is_ciphertext(value: object) -> TypeGuard[Binary]:
    return isinstance(value, Binary) and value.subtype == _SUBTYPE


@dataclass(frozen=True, slots=True)
class Encryptor:
    """Encrypts for one organisation. Without `key`, it returns plaintext unchanged."""

    org: str
    version: int = 0
    key: bytes | None = field(default=None, repr=False)

    @property
    def format(self) -> int:
        return ENCRYPTED_FORMAT if self.key else PLAINTEXT_FORMAT

    def encrypt_bytes(self, data: bytes, *context: str | int) -> bytes:
        if self.key is None:
            return data
        message = encrypt_message(self.key, data, (self.org, *context))
        return Binary(self.version.to_bytes(_VERSION_BYTES) + message, _SUBTYPE)

    def encrypt_text(self, text: str, *context: str | int) -> str | bytes:
        return self.encrypt_bytes(text.encode(), *context) if self.key else text


class DocumentCipher:
    def __init__(self, store: Store, vault: VaultClient, tasks: BackgroundTasks) -> None:
        self._store, self._vault, self._tasks = store, vault, tasks
        # The key and its last use, by organisation and version. The least recently used is first.
        self._keys: dict[tuple[str, int], tuple[bytes, float]] = {}
        self._key_loads = SingleFlight[bytes]()
        self._version_loads = SingleFlight[None]()
        # The key version that encrypts, or None while encryption is off.
        self._write_version: int | None = None
        self._disabled_until = 0.0
        self._refresh_task: asyncio.Task[None] | None = None

    async def is_enabled(self) -> bool:
        if self._write_version is None and monotonic() >= self._disabled_until:
            await self._version_loads.run(None, self._load_write_version)
        return self._write_version is not None

    async def get_encryptor(self, org: str, *, retry: bool = False) -> Encryptor:
        """Raise `unavailable` if encryption is on and no key of `org` can be loaded.

        With `retry`, an outage is retried until the calling task is cancelled.
        """
        while True:
            try:
                return await self._create_encryptor(org)
            except ServiceError as error:
                if not (retry and error.is_retryable):
                    raise
            except PyMongoError:
                if not retry:
                    raise
            await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def decrypt_bytes(self, org: str, value: str | bytes, *context: str | int) -> bytes:
        """Return the plaintext of `value`, which may have been stored without encryption."""
        if not is_ciphertext(value):
            return value.encode() if isinstance(value, str) else value
        version = int.from_bytes(value[:_VERSION_BYTES])
        key = await self._get_key(org, version)
        plaintext = decrypt_message(key, value[_VERSION_BYTES:], (org, *context))
        if plaintext is None:
            message = f"A stored document of {context[0]} was modified, and cannot be decrypted."
            raise ServiceError("internal", message)
        # Another replica already encrypts. Plaintext added to its document would never be migrated.
        if self._write_version is None and not await self.is_enabled():
            self._write_version = version
        return plaintext

    async def decrypt_text(self, org: str, value: str | bytes, *context: str | int) -> str:
        if isinstance(value, str):
            return value
        return (await self.decrypt_bytes(org, value, *context)).decode()

    async def _create_encryptor(self, org: str) -> Encryptor:
        await self.is_enabled()
        if (version := self._write_version) is None:
            return Encryptor(org)
        try:
            return Encryptor(org, version, await self._get_key(org, version, create=True))
        except ServiceError as error:
            # The vault may have stopped since a rotation. An earlier key is still valid.
            for earlier_version in range(version - 1, 0, -1):
                if error.is_retryable and (cached := self._keys.get((org, earlier_version))):
                    return Encryptor(org, earlier_version, cached[0])
            raise

    async def _get_key(self, org: str, version: int, *, create: bool = False) -> bytes:
        if cached := self._keys.pop((org, version), None):
            key = cached[0]
        else:
            load = partial(self._load_key, org, version, create)
            key = await self._key_loads.run((org, version, create), load)
        self._keys[org, version] = key, monotonic()
        if len(self._keys) > MAX_CACHED_KEYS:
            del self._keys[next(iter(self._keys))]
        return key

    async def _load_key(self, org: str, version: int, create: bool) -> bytes:
        self._start_refresh()
        try:
            key = await self._vault.fetch_organization_key(org, version, create=create)
        except ServiceError as error:
            if error.code != "no_encryption_key":
                raise
            # As an outage, this stores no plaintext, and accepted runs are retried.
            raise ServiceError("unavailable", _NO_ROOT_KEY_MESSAGE) from None
        return base64.b64decode(key.reveal())

    async def _load_write_version(self) -> None:
        # Read from MongoDB, so that a deployment without a vault is not mistaken for an outage.
        keyring = await get_keyring_collection(self._store).find_one({"_id": KEYRING_ID})
        if keyring and "encrypts_from" in keyring and keyring["encrypts_from"] <= get_utc_now():
            self._write_version = len(keyring["keys"]) - 1
            self._start_refresh()
        self._disabled_until = monotonic() + _DISABLED_TTL_SECONDS

    def _start_refresh(self) -> None:
        self._refresh_task = self._refresh_task or self._tasks.spawn_periodic(
            _REFRESH_INTERVAL_SECONDS, self._refresh_cache
        )

    async def _refresh_cache(self) -> None:
        """Evict idle keys, such as a deleted organisation's, and detect a rotation."""
        cutoff = monotonic() - _MAX_IDLE_SECONDS
        self._keys = {name: entry for name, entry in self._keys.items() if entry[1] > cutoff}
        await self._load_write_version()
