"""Stores, lists and revokes connections."""

import logging
from datetime import datetime, timedelta
from time import monotonic
from typing import TypedDict

from sidelane_contracts.base import Empty
from sidelane_contracts.connections import (
    CONNECTION_WAIT_SECONDS,
    MAX_TOKEN_CACHE_SECONDS,
    Connection,
    ConnectionList,
    ConnectionQuery,
    ConnectionWait,
    make_connection_not_found_error,
)
from sidelane_core.errors import ServiceError
from sidelane_egress import EgressError
from sidelane_egress.auth.token_request import (
    TokenResponse,
    build_token_request,
    compute_renewal_delay,
    load_authlib,
)
from sidelane_runtime.change_notifier import (
    RECONCILE_INTERVAL_SECONDS,
    ChangeNotifier,
    wait_for_change,
)
from sidelane_runtime.mongo.database import Document, get_utc_now
from sidelane_runtime.records import Record
from sidelane_validation.oauth_client import OAuthClient, RevokedGrant
from sidelane_vault.connections.context import (
    ClientRecord,
    ConnectionContext,
    compute_connection_id,
)
from sidelane_vault.connections.documents import ConnectionDocument, get_encryption_context
from sidelane_vault.connections.servers import ServerResolver

log = logging.getLogger(__name__)

# Outlasts every cached token of the grant, even with clock skew.
_REVOCATION_TTL = timedelta(seconds=MAX_TOKEN_CACHE_SECONDS + 600)
_REVOCATION_TIMEOUT_SECONDS = 5


class TokenFields(TypedDict):
    access_token: str | None
    refresh_token: str | None
    renew_at: datetime | None
    expires_at: datetime | None
    lease_until: datetime | None
    updated_at: datetime


class GrantStore:
    def __init__(
        self, context: ConnectionContext, servers: ServerResolver, notifier: ChangeNotifier
    ) -> None:
        self._context = context
        self._servers = servers
        self._notifier = notifier

    async def seal_tokens(self, org: str, connection_id: str, tokens: TokenResponse) -> TokenFields:
        secrets, owner = self._context.secrets, get_encryption_context(connection_id)
        now = get_utc_now()
        fields = TokenFields(
            access_token=await secrets.seal_secret(org, owner, "access_token", tokens.access_token),
            refresh_token=tokens.refresh_token
            and await secrets.seal_secret(org, owner, "refresh_token", tokens.refresh_token),
            renew_at=None,
            expires_at=None,
            lease_until=None,
            updated_at=now,
        )
        # Some servers send an `expires_in` of 0 for a token that never expires.
        if lifetime := tokens.lifetime_seconds:
            fields["renew_at"] = now + timedelta(seconds=compute_renewal_delay(lifetime))
            fields["expires_at"] = now + timedelta(seconds=lifetime)
        return fields

    async def save_connection(self, client: ClientRecord, connection: ConnectionDocument) -> None:
        previous = await self._context.connections.find_one_and_replace(
            {"_id": connection["_id"]}, connection, upsert=True
        )
        self._context.emit_change_event(client, connection, "created")
        await self._notifier.publish_change(connection["_id"])
        # Not revoked at the server, where the old and the new tokens may share one grant.
        if previous:
            await self._publish_revocation(previous)

    async def list_connections(self, query: ConnectionQuery) -> ConnectionList:
        await self._context.registry.sync()
        clients = {
            client.id: client
            for client in self._context.registry.list_records(OAuthClient, query.org)
            if query.client in (None, client.id, client.name)
        }
        conditions = _build_filter(query) | {"client": {"$in": list(clients)}}
        cursor = self._context.connections.find(conditions).sort("_id").limit(query.limit + 1)
        documents = await cursor.to_list(None)
        page = [
            _build_view(clients[document["client"]], document)
            for document in documents[: query.limit]
        ]
        has_more = len(documents) > query.limit
        return ConnectionList(data=page, next_cursor=page[-1].id if has_more else None)

    async def revoke_connection(self, query: ConnectionQuery) -> Empty:
        connections = self._context.connections
        connection = await connections.find_one(_build_filter(query))
        if connection is None:
            raise make_connection_not_found_error()
        client = await self._context.get_client(query.org, connection["client"])
        # Published first, so that a failure leaves a connection that can be revoked again.
        await self._publish_revocation(connection)
        condition = {"_id": connection["_id"], "grant": connection["grant"]}
        if deleted := await connections.find_one_and_delete(condition):
            self._context.emit_change_event(client, deleted, "revoked", query.key)
            await self.revoke_at_server(client, deleted)
        return Empty()

    async def revoke_at_server(self, client: ClientRecord, connection: ConnectionDocument) -> None:
        """Revoke the grant by RFC 7009. A failure is only logged: its tokens are deleted anyway."""
        server, url = connection["server"], connection["server"]["revocation_url"]
        name = "refresh_token" if connection["refresh_token"] else "access_token"
        ciphertext = connection["refresh_token"] or connection["access_token"]
        if not (url and ciphertext):
            return
        try:
            owner = get_encryption_context(connection["_id"])
            token = await self._context.secrets.open_secret(client.org, owner, name, ciphertext)
            credentials = await self._servers.load_credentials(client, server)
            await load_authlib()
            request = build_token_request(
                url,
                {"token": token, "token_type_hint": name},
                credentials.client_id,
                credentials.client_secret,
                use_basic_auth=credentials.use_basic_auth is not False,
            )
            egress = self._context.egress
            response = await egress.fetch_response(request, timeout=_REVOCATION_TIMEOUT_SECONDS)
            failure = f"status {response.status}" if response.status >= 300 else None
        except (EgressError, ServiceError) as error:
            failure = error.code
        if failure:
            log.warning("%s was not revoked at its server: %s", connection["_id"], failure)

    async def wait_for_connection(self, request: ConnectionWait) -> Empty:
        client = await self._context.get_client(request.user.org, request.client)
        connection_id = compute_connection_id(client.id, request.user)
        deadline = monotonic() + CONNECTION_WAIT_SECONDS
        with self._notifier.watch_document(connection_id) as has_changed:
            while (remaining_seconds := deadline - monotonic()) > 0:
                connection = await self._context.connections.find_one({"_id": connection_id})
                if connection and connection["created_at"].timestamp() >= request.created_after:
                    break
                await wait_for_change(
                    has_changed, min(remaining_seconds, RECONCILE_INTERVAL_SECONDS)
                )
        return Empty()

    async def _publish_revocation(self, connection: ConnectionDocument) -> None:
        record = Record.from_spec(connection["org"], RevokedGrant(name=connection["grant"]))
        try:
            await self._context.registry.write_records(
                [record.copy_with(purge_at=get_utc_now() + _REVOCATION_TTL)]
            )
        except ServiceError as error:
            # `conflict` means that a concurrent request has published it.
            if error.code != "conflict":
                raise


def is_active(client: ClientRecord, connection: ConnectionDocument) -> bool:
    if (
        not connection["access_token"]
        or connection["server"]["digest"] != client.spec.server_digest
    ):
        return False
    return bool(connection["refresh_token"]) or get_seconds_until(connection["expires_at"]) > 0


def get_seconds_until(deadline: datetime | None) -> float:
    return (deadline - get_utc_now()).total_seconds() if deadline else float("inf")


def _build_filter(query: ConnectionQuery) -> Document:
    conditions: Document = {"org": query.org}
    if query.id is not None:
        conditions["_id"] = query.id
    elif query.cursor:
        conditions["_id"] = {"$gt": query.cursor}
    if query.end_user is not None:
        conditions["end_user"] = query.end_user
    return conditions


def _build_view(client: ClientRecord, connection: ConnectionDocument) -> Connection:
    return Connection(
        id=connection["_id"],
        oauth_client=client.name,
        issuer=connection["issuer"],
        end_user=connection["end_user"],
        status="active" if is_active(client, connection) else "expired",
        scope=connection["scope"],
        created_at=connection["created_at"],
        updated_at=connection["updated_at"],
    )
