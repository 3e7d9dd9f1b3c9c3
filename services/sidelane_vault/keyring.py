"""Data keys, stored in MongoDB under the operator's root keys.

Secrets are encrypted with a data key, so a rotation rewraps this one small document, and touches
no other service's data. Key 0 makes digests and is never replaced; the highest key encrypts.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from pymongo.errors import DuplicateKeyError

from sidelane_contracts.vault import Rotation
from sidelane_core.errors import ServiceError
from sidelane_runtime.encryption.aead import KEY_BYTES
from sidelane_runtime.encryption.keyring_document import (
    KEYRING_ID,
    KeyringDocument,
    get_keyring_collection,
)
from sidelane_runtime.mongo.database import Store, get_utc_now
from sidelane_vault.key_wrappers import KeyWrapper

FORMAT = 1
DIGEST_KEY_VERSION = 0


class Keyring:
    def __init__(
        self, store: Store, wrappers: Sequence[KeyWrapper], encryption_delay: timedelta
    ) -> None:
        """The first of `wrappers` wraps. Any of them may unwrap."""
        self._collection = get_keyring_collection(store)
        self._wrappers = wrappers
        self._encryption_delay = encryption_delay
        # Indexed by version. None if no wrapper decrypts that data key.
        self._keys: list[bytes | None] = []
        self._wrapped_keys: list[str] = []
        self._lock = asyncio.Lock()

    @property
    def latest_version(self) -> int:
        return len(self._keys) - 1

    @property
    def unreadable_count(self) -> int:
        return self._keys.count(None)

    async def get_key(self, version: int) -> bytes:
        self._require_encryption_key()
        if version > self.latest_version:
            await self.load_keys()
        if version > self.latest_version or (key := self._keys[version]) is None:
            message = (
                "SIDELANE_ENCRYPTION_KEYS lacks the key that the stored secrets are under, "
                "and it is not SIDELANE_TRANSIT_KEY."
            )
            raise ServiceError("unavailable", message)
        return key

    async def load_keys(self) -> None:
        """Load the data keys. If a wrapper is unavailable, raise and retain the loaded ones."""
        if not self._wrappers:
            return
        async with self._lock:
            while (document := await self._collection.find_one({"_id": KEYRING_ID})) is None:
                await self._create_keyring()
            # A rotation by a replica of release 0.1.0 removes the field.
            if not self._keys or "encrypts_from" not in document:
                await self._schedule_encryption()
            loaded = dict(zip(self._wrapped_keys, self._keys, strict=True))
            self._keys = [
                loaded.get(wrapped) or await self._unwrap_key(version, wrapped)
                for version, wrapped in enumerate(document["keys"])
            ]
            self._wrapped_keys = document["keys"]

    async def rotate_keys(self) -> Rotation:
        """Rewrap every data key with the first wrapper, and add a new data key."""
        self._require_encryption_key()
        await self.load_keys()
        keys, previous = [*self._keys, os.urandom(KEY_BYTES)], self._wrapped_keys
        # Digests are only compared, so a lost digest key can be replaced.
        keys[DIGEST_KEY_VERSION] = keys[DIGEST_KEY_VERSION] or os.urandom(KEY_BYTES)
        wrapped = [
            await self._wrappers[0].wrap_key(version, key) if key else previous[version]
            for version, key in enumerate(keys)
        ]
        result = await self._collection.update_one({"keys": previous}, {"$set": {"keys": wrapped}})
        if not result.matched_count:
            raise ServiceError("conflict", "Another rotation is in progress.")
        await self.load_keys()
        readable_count = len(keys) - self.unreadable_count
        return Rotation(
            key_version=self.latest_version,
            rewrapped=readable_count,
            unreadable=self.unreadable_count,
        )

    async def _create_keyring(self) -> None:
        wrapped = [
            await self._wrappers[0].wrap_key(version, os.urandom(KEY_BYTES))
            for version in (DIGEST_KEY_VERSION, 1)
        ]
        document = KeyringDocument(
            _id=KEYRING_ID, format=FORMAT, keys=wrapped, encrypts_from=get_utc_now()
        )
        # Another replica may have created it.
        with suppress(DuplicateKeyError):
            await self._collection.insert_one(document)

    async def _schedule_encryption(self) -> None:
        """Have services encrypt documents after the delay, unless an earlier time is set.

        A keyring without that time is from a release whose replicas cannot read such documents.
        """
        update = {"$min": {"encrypts_from": get_utc_now() + self._encryption_delay}}
        await self._collection.update_one({"_id": KEYRING_ID}, update)

    async def _unwrap_key(self, version: int, wrapped: str) -> bytes | None:
        for wrapper in self._wrappers:
            if key := await wrapper.unwrap_key(version, wrapped):
                return key
        return None

    def _require_encryption_key(self) -> None:
        if not self._wrappers:
            message = "This deployment cannot store secrets: SIDELANE_ENCRYPTION_KEYS is empty."
            raise ServiceError("no_encryption_key", message)
