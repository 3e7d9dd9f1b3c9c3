"""The vault's client. Without an encryption key, each request raises `no_encryption_key`."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.base import Message, Subject
from sidelane_contracts.vault import (
    DIGEST,
    GET_ORGANIZATION_KEY,
    OPEN,
    SEAL,
    Ciphertexts,
    OrganizationKeyQuery,
    Plaintexts,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_core.single_flight import LazyValue
from sidelane_runtime.bus import Bus
from sidelane_runtime.records import Record

_VARIABLES_SECRET_NAME = "tool_variables"
_ATTEMPT_TIMEOUTS_SECONDS = (2, 4, 6)


class VaultClient:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def seal_secrets(
        self, org: str, owner: str, secrets: Mapping[str, Secret]
    ) -> dict[str, str]:
        if not secrets:
            return {}
        request = Plaintexts(org=org, owner=owner, secrets=dict(secrets))
        return (await self._request_with_retries(SEAL, request)).sealed

    async def open_secrets(
        self, org: str, owner: str, sealed: Mapping[str, str]
    ) -> dict[str, Secret]:
        if not sealed:
            return {}
        request = Ciphertexts(org=org, owner=owner, sealed=dict(sealed))
        return (await self._request_with_retries(OPEN, request)).secrets

    async def digest_secrets(
        self, org: str, owner: str, secrets: Mapping[str, Secret]
    ) -> dict[str, str]:
        """Return keyed digests of `secrets`: stable across rotations, useless for guessing."""
        if not secrets:
            return {}
        request = Plaintexts(org=org, owner=owner, secrets=dict(secrets))
        return (await self._request_with_retries(DIGEST, request)).digests

    async def seal_variables(self, org: str, owner: str, variables: Variables) -> str:
        text = Secret(to_json(variables.reveal_encoded()).decode())
        return (await self.seal_secrets(org, owner, {_VARIABLES_SECRET_NAME: text}))[
            _VARIABLES_SECRET_NAME
        ]

    async def open_variables(self, org: str, owner: str, sealed: str) -> Variables:
        opened = await self.open_secrets(org, owner, {_VARIABLES_SECRET_NAME: sealed})
        return Variables.decode(from_json(opened[_VARIABLES_SECRET_NAME].reveal()))

    async def fetch_organization_key(self, org: str, version: int, *, create: bool) -> Secret:
        query = OrganizationKeyQuery(org=org, version=version, create=create)
        return (await self._request_with_retries(GET_ORGANIZATION_KEY, query)).key

    async def get_record_secrets(self, record: Record[Any]) -> Mapping[str, Secret]:
        """Return the secrets of `record` by path. The vault is called once for each version."""
        return await record.get_derived(self._create_lazy_secrets).get() if record.sealed else {}

    async def _request_with_retries[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request
    ) -> Reply:
        """Send the idempotent `request`, and retry if a replica or NATS server is unresponsive."""
        for timeout_seconds in _ATTEMPT_TIMEOUTS_SECONDS:
            try:
                return await self._bus.request(subject, request, timeout_seconds)
            except ServiceError as error:
                if error.code not in ("timeout", "outcome_unknown"):
                    raise
        raise ServiceError("unavailable", "The vault service does not respond.", retry_after=1)

    def _create_lazy_secrets(self, record: Record[Any]) -> LazyValue[dict[str, Secret]]:
        return LazyValue(lambda: self.open_secrets(record.org, record.owner, record.sealed))
