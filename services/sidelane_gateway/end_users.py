"""The keyed digests that identify end users outside the gateway."""

import hmac
import re

from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_core.single_flight import SingleFlight
from sidelane_runtime.records import Record
from sidelane_runtime.vault_client import VaultClient
from sidelane_validation.issuer import Issuer

DIGEST_PATTERN = re.compile(r"eu_[0-9a-f]{32}")

# A stored name: every stored digest depends on it.
_KEY_CONTEXT = "end_users"
_MAX_CACHED_KEYS = 10_000


class EndUserHasher:
    """Each organisation's HMAC key is derived by the vault, so it survives key rotation."""

    def __init__(self, vault: VaultClient) -> None:
        self._vault = vault
        self._keys: dict[str, bytes] = {}
        self._single_flight = SingleFlight[bytes]()

    async def compute_digest(
        self, org: str, end_user_id: str, issuer: Record[Issuer] | None = None
    ) -> str:
        """Return the digest of `end_user_id`. Without `issuer`, a key of `org` named the user."""
        key = self._keys.get(org) or await self._single_flight.run(org, lambda: self.load_key(org))
        # An edit of `issuer` or `subject_claim` changes what an id means.
        namespace = issuer and (issuer.id, issuer.spec.issuer, issuer.spec.subject_claim)
        return f"eu_{hmac.digest(key, to_json([namespace, end_user_id]), 'sha256')[:16].hex()}"

    async def load_key(self, org: str) -> bytes:
        try:
            digests = await self._vault.digest_secrets(org, _KEY_CONTEXT, {"key": Secret("")})
        except ServiceError as error:
            if error.code != "no_encryption_key":
                raise
            message = "End users need an encryption key: SIDELANE_ENCRYPTION_KEYS is empty."
            raise ServiceError("no_encryption_key", message) from None
        if len(self._keys) >= _MAX_CACHED_KEYS:
            del self._keys[next(iter(self._keys))]
        key = self._keys[org] = bytes.fromhex(digests["key"])
        return key
