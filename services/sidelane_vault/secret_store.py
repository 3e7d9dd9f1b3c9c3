"""Sealing, opening and digesting secrets with the keyring."""

import re
from collections.abc import Mapping

from sidelane_contracts.events import SecretsOpened
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.events import EventPublisher
from sidelane_vault import cipher
from sidelane_vault.keyring import DIGEST_KEY_VERSION, Keyring

# The format's version, the data key's version, and the encrypted bytes.
_CIPHERTEXT = re.compile(r"v1\.([1-9]\d{0,8})\.(.*)")


class SecretStore:
    def __init__(self, keyring: Keyring, events: EventPublisher) -> None:
        self._keyring = keyring
        self._events = events

    async def seal_secrets(
        self, org: str, owner: str, secrets: Mapping[str, Secret]
    ) -> dict[str, str]:
        version, sealed = self._keyring.latest_version, {}
        key = await self._keyring.get_key(version)
        for name, secret in secrets.items():
            body = cipher.encrypt_bytes(key, secret.reveal().encode(), org, owner, name)
            sealed[name] = f"v1.{version}.{body}"
        return sealed

    async def open_secrets(
        self, org: str, owner: str, sealed: Mapping[str, str]
    ) -> dict[str, Secret]:
        self._events.check_backlog_capacity()
        secrets = {}
        for name, ciphertext in sealed.items():
            plaintext = None
            if match := _CIPHERTEXT.fullmatch(ciphertext):
                key = await self._keyring.get_key(int(match[1]))
                plaintext = cipher.decrypt_bytes(key, match[2], org, owner, name)
            if plaintext is None:
                raise ServiceError(
                    "internal", f"The stored secret {name} cannot be decrypted. Set it again."
                )
            secrets[name] = Secret(plaintext.decode())
        self._events.emit_event(org, SecretsOpened(key=None, owner=owner, names=list(secrets)))
        return secrets

    async def open_secret(self, org: str, owner: str, name: str, ciphertext: str) -> str:
        return (await self.open_secrets(org, owner, {name: ciphertext}))[name].reveal()

    async def seal_secret(self, org: str, owner: str, name: str, plaintext: str) -> str:
        return (await self.seal_secrets(org, owner, {name: Secret(plaintext)}))[name]

    async def digest_secrets(
        self, org: str, owner: str, secrets: Mapping[str, Secret]
    ) -> dict[str, str]:
        key = await self._keyring.get_key(DIGEST_KEY_VERSION)
        return {
            name: cipher.compute_digest(key, org, owner, name, secret.reveal())
            for name, secret in secrets.items()
        }
