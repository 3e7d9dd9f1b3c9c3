"""Encryption of stored values. Without an encryption key, only non-secret variables are stored."""

import hmac
import json
from collections.abc import Mapping
from typing import TypedDict

from pydantic_core import from_json, to_json

from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_runtime.vault_client import VaultClient
from sidelane_tools.catalog import Catalog


class EncryptedValues(TypedDict, total=False):
    """Variables and secrets as stored in a run, schedule or job."""

    # The variables: ciphertext, or JSON if there is no encryption key and none is secret.
    sealed: str
    plain: str
    # Pairs of name and ciphertext.
    secrets: list[tuple[str, str]]


def get_encryption_context(run_id: str) -> str:
    return f"runs/{run_id}"


class ValueEncryptor:
    def __init__(self, vault: VaultClient, catalog: Catalog) -> None:
        self._vault = vault
        self._catalog = catalog

    async def encrypt_values(
        self, org: str, context: str, variables: Variables, secrets: Mapping[str, Secret]
    ) -> EncryptedValues:
        """Encrypt `variables` and `secrets`, binding the ciphertext to `context`."""
        encrypted: EncryptedValues = {}
        if secrets:
            encrypted["secrets"] = list(
                (await self._vault.seal_secrets(org, context, secrets)).items()
            )
        if not variables:
            return encrypted
        try:
            return encrypted | {"sealed": await self._vault.seal_variables(org, context, variables)}
        except ServiceError as error:
            if not self._can_store_plaintext(error, org, variables):
                raise
        return {"plain": to_json(variables.reveal()).decode()}

    async def decrypt_variables(
        self, org: str, context: str, encrypted: EncryptedValues
    ) -> Variables:
        if "sealed" in encrypted:
            return await self._vault.open_variables(org, context, encrypted["sealed"])
        return Variables(from_json(encrypted.get("plain", "{}")))

    async def decrypt_secrets(
        self, org: str, context: str, encrypted: EncryptedValues
    ) -> dict[str, Secret]:
        return await self._vault.open_secrets(org, context, dict(encrypted.get("secrets", ())))

    async def compute_digest(
        self, org: str, nonce: str, request: object, variables: Variables
    ) -> str:
        """Return a keyed digest of `request` and `variables` that ignores the order of fields."""
        text = json.dumps([nonce, request, variables.reveal()], sort_keys=True)
        try:
            return (await self._vault.digest_secrets(org, "runs", {"request": Secret(text)}))[
                "request"
            ]
        except ServiceError as error:
            if not self._can_store_plaintext(error, org, variables):
                raise
        # Without an encryption key, the caller's `nonce` is the only HMAC key that is not stored.
        return hmac.digest(nonce.encode(), text.encode(), "sha256").hex()

    def _can_store_plaintext(self, error: ServiceError, org: str, variables: Variables) -> bool:
        secret_names = self._catalog.get_snapshot(org).secret_names | variables.secret_names
        return error.code == "no_encryption_key" and secret_names.isdisjoint(variables.names)
