"""Each organisation's data keys: one for each version of the keyring, created on first use.

They are random, not derived, so that deleting their documents destroys them.
"""

import base64
import os
from contextlib import suppress
from typing import TypedDict

from pymongo.errors import DuplicateKeyError

from sidelane_contracts.vault import OrganizationKey, OrganizationKeyQuery
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.encryption.aead import KEY_BYTES
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records.sweep import start_sweep
from sidelane_validation.identity import DEPLOYMENT, RetiredName
from sidelane_vault.cipher import decrypt_bytes, encrypt_bytes
from sidelane_vault.keyring import Keyring

_COLLECTION = "organization_keys"
_SWEEP_SECONDS = 60


class OrganizationKeyDocument(TypedDict):
    """Its `_id` is `ORGANIZATION/VERSION`. Every key is a stored name."""

    _id: str
    format: int
    org: str
    # Encrypted with the keyring's data key of the same version.
    key: str


class OrganizationKeyStore:
    def __init__(self, runtime: Runtime, keyring: Keyring) -> None:
        self._runtime, self._keyring = runtime, keyring
        self._documents = runtime.store.collection(_COLLECTION, OrganizationKeyDocument)

    async def start(self) -> None:
        registry, tasks = self._runtime.registry, self._runtime.tasks
        await registry.watch_collections(RetiredName)
        start_sweep(registry, tasks, [RetiredName], _SWEEP_SECONDS, self._destroy_retired_keys)

    async def get_key(self, query: OrganizationKeyQuery) -> OrganizationKey:
        if await self._runtime.registry.find_record(RetiredName, DEPLOYMENT, query.org):
            raise ServiceError("not_found", "The organisation was deleted, with its data keys.")
        wrapping_key = await self._keyring.get_key(query.version)
        key_id = f"{query.org}/{query.version}"
        while (document := await self._documents.find_one({"_id": key_id})) is None:
            if not query.create:
                raise ServiceError("internal", f"{_COLLECTION} lacks the data key {key_id}.")
            wrapped = encrypt_bytes(wrapping_key, os.urandom(KEY_BYTES), _COLLECTION, key_id)
            with suppress(DuplicateKeyError):
                await self._documents.insert_one(
                    {"_id": key_id, "format": 1, "org": query.org, "key": wrapped}
                )
        key = decrypt_bytes(wrapping_key, document["key"], _COLLECTION, key_id)
        if key is None:
            raise ServiceError("internal", f"The data key {key_id} cannot be decrypted.")
        return OrganizationKey(key=Secret(base64.b64encode(key).decode()))

    async def _destroy_retired_keys(self) -> None:
        """Destruction is irreversible, so it needs a `RetiredName`, not just a missing record."""
        if retired := self._runtime.registry.list_records(RetiredName, DEPLOYMENT):
            await self._documents.delete_many({"org": {"$in": [record.name for record in retired]}})
