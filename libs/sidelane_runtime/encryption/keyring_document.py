"""The only document of `keyring`. The vault writes it. Every key is a stored name."""

from datetime import datetime
from typing import NotRequired, TypedDict

from sidelane_runtime.mongo.database import Collection, Store

KEYRING_ID = "keyring"


class KeyringDocument(TypedDict):
    _id: str
    format: int
    # The encrypted data keys, indexed by version.
    keys: list[str]
    # The time from which services encrypt documents. Release 0.1.0 did not write it.
    encrypts_from: NotRequired[datetime]


def get_keyring_collection(store: Store) -> Collection[KeyringDocument]:
    return store.collection("keyring", KeyringDocument)
