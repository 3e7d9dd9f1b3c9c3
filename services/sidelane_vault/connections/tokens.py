"""Returns an end user's access token, and refreshes it at most once across all replicas.

A server that rotates refresh tokens may revoke the whole grant if one is used twice. So a replica
takes a lease on the connection's current generation, and stores the result before it is used.
"""

import asyncio
import secrets
from datetime import timedelta

from sidelane_contracts.connections import (
    MAX_TOKEN_CACHE_SECONDS,
    AccessToken,
    AccessTokenRequest,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_core.single_flight import SingleFlight
from sidelane_egress import EgressError
from sidelane_egress.auth.token_request import TokenEndpointError, TokenResponse, request_tokens
from sidelane_runtime.mongo.database import Document, get_utc_now, retry_transient_errors
from sidelane_validation.oauth_client import RevokedGrant
from sidelane_vault.connections.context import (
    ClientRecord,
    ConnectionContext,
    compute_connection_id,
)
from sidelane_vault.connections.documents import ConnectionDocument, get_encryption_context
from sidelane_vault.connections.grants import GrantStore, get_seconds_until, is_active
from sidelane_vault.connections.links import build_link
from sidelane_vault.connections.servers import ServerResolver

_REFRESH_TIMEOUT_SECONDS = 30
_LEASE = timedelta(seconds=_REFRESH_TIMEOUT_SECONDS + 15)
# A database outage can outlast a lease whose holder still has rotated tokens to store.
_TAKEOVER_DELAY_SECONDS = 5
# A request waits this long for a refresh, and then gets the current token if that is still valid.
_MAX_WAIT_SECONDS = 2
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.5
# After a failed refresh, a token that is still valid is used for this long before the next one.
_RETRY_SECONDS = 5


class TokenRefresher:
    def __init__(
        self, context: ConnectionContext, servers: ServerResolver, grants: GrantStore
    ) -> None:
        self._context = context
        self._servers = servers
        self._grants = grants
        self._single_flight = SingleFlight[ConnectionDocument | None]()
        self._refresh_tasks: set[asyncio.Task[None]] = set()

    async def get_access_token(self, request: AccessTokenRequest) -> AccessToken:
        context, user = self._context, request.user
        client = await context.get_client(user.org, request.client, request.client_version)
        if request.origin not in client.spec.allowed_origins:
            message = f"The origins of the OAuth client {client.name} lack this tool's origin."
            raise ServiceError("upstream_failed", message)
        connection_id = compute_connection_id(client.id, user)
        connection = await context.connections.find_one({"_id": connection_id})
        if connection and self._is_usable(client, connection, request.origin):
            connection = await self._renew_if_due(client, connection, request.rejected_token_id)
        if not (connection and self._is_usable(client, connection, request.origin)):
            url = await build_link(context, client, user)
            raise ServiceError(
                "connection_required",
                f"The user must connect their account for {client.name}. They can do so at {url} "
                "in a browser. Then repeat the call.",
                extensions={"connect_url": url, "oauth_client": client.name},
            )
        owner, ciphertext = get_encryption_context(connection_id), connection["access_token"] or ""
        token = await context.secrets.open_secret(user.org, owner, "access_token", ciphertext)
        deadline = connection["renew_at" if connection["refresh_token"] else "expires_at"]
        return AccessToken(
            id=_get_token_id(connection),
            grant=connection["grant"],
            token=Secret(token),
            ttl_seconds=min(get_seconds_until(deadline), MAX_TOKEN_CACHE_SECONDS),
        )

    async def wait_for_refreshes(self) -> None:
        """Wait before the process exits: an interrupted refresh can lose its grant."""
        if self._refresh_tasks:
            await asyncio.wait(self._refresh_tasks, timeout=_LEASE.total_seconds())

    def _is_usable(self, client: ClientRecord, connection: ConnectionDocument, origin: str) -> bool:
        return (
            is_active(client, connection)
            and origin in connection["origins"]
            and not self._context.registry.get_by_name(
                RevokedGrant, client.org, connection["grant"]
            )
        )

    async def _renew_if_due(
        self, client: ClientRecord, connection: ConnectionDocument, rejected_token_id: str | None
    ) -> ConnectionDocument | None:
        """Return `connection` with its current token, or None if there is none."""
        token_id = _get_token_id(connection)
        is_rejected = token_id == rejected_token_id
        if not connection["refresh_token"]:
            return None if is_rejected else connection
        if not is_rejected and get_seconds_until(connection["renew_at"]) > 0:
            return connection
        outlasts_wait = get_seconds_until(connection["expires_at"]) > 2 * _MAX_WAIT_SECONDS
        try:
            async with asyncio.timeout(
                _MAX_WAIT_SECONDS if outlasts_wait and not is_rejected else None
            ):
                return await self._single_flight.run(
                    token_id, lambda: self._renew_token(client, connection)
                )
        except EgressError as error:
            if is_rejected or get_seconds_until(connection["expires_at"]) <= 1:
                raise ServiceError("upstream_failed", error.message) from None
        except TimeoutError:
            pass
        delay_seconds = min(get_seconds_until(connection["expires_at"]) - 1, _RETRY_SECONDS)
        return connection | {"renew_at": get_utc_now() + timedelta(seconds=delay_seconds)}

    async def _renew_token(
        self, client: ClientRecord, outdated: ConnectionDocument
    ) -> ConnectionDocument | None:
        """Return the connection once this or another replica has replaced its `outdated` token."""
        connections, poll_seconds = self._context.connections, _FIRST_POLL_SECONDS
        lease_id = secrets.token_hex(8)
        while True:
            # A write that failed may have taken the lease, which would block the other replicas.
            if await retry_transient_errors(lambda: self._acquire_lease(outdated, lease_id)):
                task = asyncio.create_task(self._refresh_with_lease(client, outdated, lease_id))
                self._refresh_tasks.add(task)
                task.add_done_callback(self._refresh_tasks.discard)
                await task
            current = await connections.find_one({"_id": outdated["_id"]})
            if current is None or _get_token_id(current) != _get_token_id(outdated):
                return current
            await asyncio.sleep(poll_seconds)
            poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)

    async def _acquire_lease(self, connection: ConnectionDocument, lease_id: str) -> bool:
        """Return True if `lease_id` has the lease, for long enough to send the refresh token."""
        connections, now = self._context.connections, get_utc_now()
        condition, own_lease = _match_generation(connection), {"lease_id": lease_id}
        previous = await connections.find_one_and_update(
            condition | {"$or": [{"lease_until": {"$not": {"$gt": now}}}, own_lease]},
            {"$set": {"lease_until": now + _LEASE, **own_lease}},
            {"lease_until": True},
        )
        if previous is None:
            return False
        if previous["lease_until"]:
            await asyncio.sleep(_TAKEOVER_DELAY_SECONDS)
            if not await connections.find_one(condition | own_lease, {"_id": True}):
                return False
        # This process may have been suspended since the write.
        return get_seconds_until(now + _LEASE) > _REFRESH_TIMEOUT_SECONDS

    async def _refresh_with_lease(
        self, client: ClientRecord, connection: ConnectionDocument, lease_id: str
    ) -> None:
        try:
            tokens = await self._request_refresh(client, connection)
        except Exception as error:
            code = error.oauth_code if isinstance(error, TokenEndpointError) else None
            # A declared client's secret can be corrected, so its rejection ends no grant.
            is_unregistered = code == "invalid_client" and not client.spec.client_id
            if is_unregistered:
                await self._servers.discard_registration(client, connection["server"])
            elif code != "invalid_grant":
                await self._update_connection(
                    _match_generation(connection) | {"lease_id": lease_id}, {"lease_until": None}
                )
                raise
            if await self._advance_generation(
                connection, {"access_token": None, "refresh_token": None}
            ):
                self._context.emit_change_event(client, connection, "expired")
            return
        fields = await self._grants.seal_tokens(client.org, connection["_id"], tokens)
        # A server that does not rotate refresh tokens omits the field.
        fields["refresh_token"] = fields["refresh_token"] or connection["refresh_token"]
        if not await self._advance_generation(
            connection, {**fields, "scope": tokens.scope or connection["scope"]}
        ) and not await self._context.connections.find_one({"_id": connection["_id"]}):
            # The connection was revoked during the refresh, with its previous token.
            await self._grants.revoke_at_server(client, {**connection, **fields})

    async def _request_refresh(
        self, client: ClientRecord, connection: ConnectionDocument
    ) -> TokenResponse:
        context, server = self._context, connection["server"]
        owner, ciphertext = get_encryption_context(connection["_id"]), connection["refresh_token"]
        grant = {
            "grant_type": "refresh_token",
            "refresh_token": await context.secrets.open_secret(
                client.org, owner, "refresh_token", ciphertext or ""
            ),
            "resource": server["resource"],
        }
        credentials = await self._servers.load_credentials(client, server)
        return await request_tokens(
            context.egress, server["token_url"], grant, credentials, _REFRESH_TIMEOUT_SECONDS
        )

    async def _advance_generation(self, connection: ConnectionDocument, fields: Document) -> bool:
        next_fields = {"generation": connection["generation"] + 1, "updated_at": get_utc_now()}
        return await self._update_connection(
            _match_generation(connection), fields | next_fields | {"lease_until": None}
        )

    async def _update_connection(self, condition: Document, fields: Document) -> bool:
        """Set `fields`. Return False if no connection matches `condition`."""
        connections = self._context.connections
        result = await retry_transient_errors(
            lambda: connections.update_one(condition, {"$set": fields})
        )
        return bool(result.matched_count)


def _get_token_id(connection: ConnectionDocument) -> str:
    return f"{connection['grant']}.{connection['generation']}"


def _match_generation(connection: ConnectionDocument) -> Document:
    return {
        "_id": connection["_id"],
        "grant": connection["grant"],
        "generation": connection["generation"],
    }
