"""The dependencies that the handlers of connections share."""

import hashlib
from typing import Literal

from pydantic_core import to_json

from sidelane_contracts.connections import ConnectionChanged, EndUserRef
from sidelane_core.errors import ServiceError
from sidelane_egress import EgressClient
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records import Record
from sidelane_validation.oauth_client import OAuthClient
from sidelane_vault.connections.documents import (
    AttemptDocument,
    ConnectionDocument,
    RegistrationDocument,
)
from sidelane_vault.secret_store import SecretStore

type ClientRecord = Record[OAuthClient]


class ConnectionContext:
    def __init__(self, runtime: Runtime, secrets: SecretStore, egress: EgressClient) -> None:
        self.runtime = runtime
        self.registry = runtime.registry
        self.secrets = secrets
        self.egress = egress
        self.connections = runtime.store.collection("connections", ConnectionDocument)
        self.attempts = runtime.store.collection("connection_attempts", AttemptDocument)
        self.registrations = runtime.store.collection("oauth_registrations", RegistrationDocument)

    async def get_client(self, org: str, name_or_id: str, min_version: int = 0) -> ClientRecord:
        await self.registry.sync_if_behind()
        client = await self.registry.find_record(OAuthClient, org, name_or_id)
        if client and client.version < min_version:
            await self.registry.sync()
            client = self.registry.get_record(OAuthClient, org, name_or_id)
        if client is None:
            raise ServiceError("not_found", "There is no such OAuth client.")
        return client

    def emit_change_event(
        self,
        client: ClientRecord,
        connection: ConnectionDocument,
        action: Literal["created", "revoked", "expired"],
        key: str | None = None,
    ) -> None:
        event = ConnectionChanged(
            key=key,
            end_user=connection["end_user"],
            action=action,
            connection=connection["_id"],
            oauth_client=client.name,
        )
        self.runtime.events.emit_event(client.org, event)


def compute_connection_id(client_id: str, user: EndUserRef) -> str:
    return f"con_{compute_hash(user.org, client_id, user.issuer, user.end_user)[:32]}"


def compute_hash(*values: object) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()
