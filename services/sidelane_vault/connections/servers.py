"""Resolves an OAuth client's declaration to endpoints and client credentials."""

from contextlib import suppress
from datetime import UTC, datetime

from pymongo.errors import DuplicateKeyError

from sidelane_contracts.connections import build_client_metadata, build_client_url
from sidelane_core.errors import ServiceError
from sidelane_core.single_flight import SingleFlight
from sidelane_egress import EgressError
from sidelane_egress.auth.discovery import (
    ServerMetadata,
    discover_resource,
    discover_server,
    register_client,
)
from sidelane_egress.auth.token_request import ClientCredentials
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.public_url import require_public_url
from sidelane_vault.connections.context import ClientRecord, ConnectionContext, compute_hash
from sidelane_vault.connections.documents import FORMAT, RegistrationDocument, StoredServer

REGISTERED_SECRET_NAME = "registered_secret"
_AUTH_METHODS = "client_secret_basic", "client_secret_post", "none"
_MAX_TIMESTAMP = 2**33


class ServerResolver:
    def __init__(self, context: ConnectionContext) -> None:
        self._context = context
        self._single_flight = SingleFlight[StoredServer]()

    async def resolve_server(self, client: ClientRecord) -> StoredServer:
        try:
            return await self._single_flight.run(
                (client.id, client.version), lambda: self._build_server(client)
            )
        except EgressError as error:
            message = f"The OAuth client {client.name} cannot be used. {error.message}"
            raise ServiceError("upstream_failed", message) from None

    async def load_credentials(
        self, client: ClientRecord, server: StoredServer
    ) -> ClientCredentials:
        name, ciphertext = REGISTERED_SECRET_NAME, server["registered_secret"]
        # A declared secret belongs to the declared server, which may have changed since.
        if server["digest"] == client.spec.server_digest and client.spec.client_id:
            name, ciphertext = "client_secret", client.sealed.get("client_secret")
        secret = ciphertext and await self._context.secrets.open_secret(
            client.org, client.owner, name, ciphertext
        )
        return ClientCredentials(server["client_id"], secret, server["use_basic_auth"])

    async def discard_registration(self, client: ClientRecord, server: StoredServer) -> None:
        """Forget a client that its server rejects, so that the next flow registers a new one."""
        query = {"client": client.id, "client_id": server["client_id"]}
        await self._context.registrations.delete_many(query)

    async def _build_server(self, client: ClientRecord) -> StoredServer:
        spec, egress = client.spec, self._context.egress
        server = StoredServer(
            digest=spec.server_digest,
            issuer=spec.authorization_server,
            requires_iss=False,
            authorization_url=spec.authorization_url or "",
            token_url=spec.token_url or "",
            revocation_url=spec.revocation_url,
            resource=spec.resource,
            scope=spec.scope,
            client_id=spec.client_id or "",
            registered_secret=None,
            use_basic_auth=None,
        )
        if spec.token_url:
            return server
        issuer, scopes = spec.authorization_server, None
        if issuer is None:
            resource = await discover_resource(egress, spec.resource or "")
            issuer, scopes = resource.authorization_servers[0], resource.scopes_supported
            server["resource"] = resource.resource
        metadata = await discover_server(egress, issuer)
        # MCP requires the method to be advertised. Entra supports it without doing so.
        default_methods = ["S256"] if spec.authorization_server else []
        if "S256" not in (metadata.code_challenge_methods_supported or default_methods):
            raise EgressError("auth_failed", "The authorization server does not offer PKCE S256.")
        if scopes and not spec.scope:
            offline_scopes = {"offline_access"}.intersection(metadata.scopes_supported or ())
            server["scope"] = " ".join(dict.fromkeys([*scopes, *offline_scopes]))
        server["issuer"] = metadata.issuer
        server["requires_iss"] = metadata.authorization_response_iss_parameter_supported
        server["authorization_url"] = metadata.authorization_endpoint
        server["token_url"] = metadata.token_endpoint
        server["revocation_url"] = spec.revocation_url or metadata.revocation_endpoint
        if not spec.client_id:
            await self._add_client_identity(client, metadata, server)
        elif _select_auth_method(metadata) == "client_secret_post":
            server["use_basic_auth"] = False
        return server

    async def _add_client_identity(
        self, client: ClientRecord, metadata: ServerMetadata, server: StoredServer
    ) -> None:
        client_url = build_client_url(require_public_url(), client.org, client.name)
        # Registration comes first, because it also works if the server cannot reach the gateway.
        if metadata.registration_endpoint:
            registration = await self._get_registration(client, client_url, metadata, server)
            server["client_id"] = registration["client_id"]
            server["registered_secret"] = registration["registered_secret"]
            server["use_basic_auth"] = registration["use_basic_auth"]
        elif metadata.client_id_metadata_document_supported:
            server["client_id"] = f"{client_url}/client.json"
        else:
            message = "The authorization server does not register clients, so set client_id."
            raise EgressError("auth_failed", message)

    async def _get_registration(
        self, client: ClientRecord, client_url: str, metadata: ServerMetadata, server: StoredServer
    ) -> RegistrationDocument:
        context, scope = self._context, server["scope"]
        # The version is included, so that an edit replaces a client that the server has deleted.
        registration_id = compute_hash(
            client.id, client.version, client_url, metadata.issuer, scope
        )
        query = {"_id": registration_id}
        await context.registrations.delete_one({**query, "expires_at": {"$lte": get_utc_now()}})
        if registration := await context.registrations.find_one(query):
            return registration
        requested_method = _select_auth_method(metadata)
        client_metadata = build_client_metadata(client_url, requested_method)
        registered = await register_client(
            context.egress,
            metadata.registration_endpoint or "",
            client_metadata | ({"scope": scope} if scope else {}),
        )
        method = registered.token_endpoint_auth_method or requested_method
        secret = None if method == "none" else registered.client_secret or None
        expires_at = registered.client_secret_expires_at or 0
        registration = RegistrationDocument(
            _id=registration_id,
            format=FORMAT,
            org=client.org,
            client=client.id,
            client_id=registered.client_id,
            registered_secret=secret
            and await context.secrets.seal_secret(
                client.org, client.owner, REGISTERED_SECRET_NAME, secret
            ),
            use_basic_auth=method == "client_secret_basic",
            expires_at=datetime.fromtimestamp(expires_at, UTC)
            if 0 < expires_at < _MAX_TIMESTAMP
            else None,
        )
        # If another replica registered too, both work: a connection stores its own client.
        with suppress(DuplicateKeyError):
            await context.registrations.insert_one(registration)
        return registration


def _select_auth_method(metadata: ServerMetadata) -> str:
    supported = metadata.token_endpoint_auth_methods_supported or ()
    return next((method for method in _AUTH_METHODS if method in supported), _AUTH_METHODS[0])
