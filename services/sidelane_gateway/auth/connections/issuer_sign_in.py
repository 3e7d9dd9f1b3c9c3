"""Identifies a browser's user by an OpenID Connect sign-in at one of the organisation's issuers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sidelane_contracts.connections import EndUserRef, build_client_url
from sidelane_core.errors import ServiceError
from sidelane_egress import EgressClient, EgressError, EgressSettings
from sidelane_egress.auth.authorization_code import AuthorizationRequest, require_code
from sidelane_egress.auth.discovery import ServerMetadata, discover_server
from sidelane_egress.auth.token_request import ClientCredentials
from sidelane_gateway.auth.claims import get_claim
from sidelane_gateway.auth.token_verifier import TokenVerifier
from sidelane_gateway.gateway import Gateway
from sidelane_runtime.public_url import require_public_url
from sidelane_runtime.records import Record
from sidelane_runtime.settings import load_settings
from sidelane_validation.issuer import Issuer
from sidelane_validation.oauth_client import IssuerConfirmation, OAuthClient


class IssuerSignIn:
    """`ticket` is the sign-in's `state`. With `browser_secret`, it derives verifier and nonce."""

    def __init__(
        self, gateway: Gateway, client: Record[OAuthClient], ticket: str, browser_secret: str
    ) -> None:
        confirmation = client.spec.confirmation
        if not isinstance(confirmation, IssuerConfirmation) or not (
            issuer := gateway.runtime.registry.get_by_name(Issuer, client.org, confirmation.issuer)
        ):
            raise ServiceError("not_found", "No issuer confirms the users of this OAuth client.")
        self._gateway = gateway
        self._client = client
        self._confirmation = confirmation
        self._issuer = issuer
        client_url = build_client_url(require_public_url(), client.org, client.name)
        self._request = AuthorizationRequest(f"{client_url}/signed-in", ticket, browser_secret)

    async def build_url(self) -> str:
        confirmation, request = self._confirmation, self._request
        async with self._open_issuer() as (_, metadata):
            return await request.build_url(
                metadata.authorization_endpoint,
                confirmation.client_id,
                confirmation.scope,
                {"nonce": request.nonce},
            )

    async def identify_user(
        self, code: str | None, error: str | None, iss: str | None
    ) -> EndUserRef:
        """Redeem the issuer's authorization response, and return the user who signed in."""
        org, issuer = self._client.org, self._issuer
        secrets = await self._gateway.runtime.vault.get_record_secrets(self._client)
        secret = secrets.get("confirmation.client_secret")
        client = ClientCredentials(
            self._confirmation.client_id, secret.reveal() if secret else None
        )
        async with self._open_issuer() as (egress, metadata):
            requires_iss = metadata.authorization_response_iss_parameter_supported
            code = require_code(code, error, iss, metadata.issuer, requires_iss=requires_iss)
            tokens = await self._request.redeem_code(egress, metadata.token_endpoint, client, code)
            end_user_id = await self._read_subject(egress, tokens.id_token or "")
        digest = await self._gateway.end_user_hasher.compute_digest(org, end_user_id, issuer)
        return EndUserRef(org=org, issuer=issuer.id, end_user=digest)

    async def _read_subject(self, egress: EgressClient, id_token: str) -> str:
        client_id, spec = self._confirmation.client_id, self._issuer.spec
        verifier = TokenVerifier(egress, spec.issuer, spec.jwks_uri)
        try:
            claims = (await verifier.verify_token(id_token, [client_id])).claims
        except ServiceError as error:
            message = f"The issuer's ID token cannot be verified. {error.message}"
            raise ServiceError("upstream_failed", message) from None
        if claims.get("azp", client_id) != client_id or claims.get("nonce") != self._request.nonce:
            raise ServiceError("forbidden", "The ID token belongs to another sign-in.")
        subject = get_claim(claims, spec.subject_claim)
        if type(subject) not in (str, int) or subject == "":
            message = f"The ID token lacks the claim {spec.subject_claim}."
            raise ServiceError("upstream_failed", message)
        return str(subject)

    @asynccontextmanager
    async def _open_issuer(self) -> AsyncIterator[tuple[EgressClient, ServerMetadata]]:
        try:
            async with EgressClient(load_settings(EgressSettings)) as egress:
                yield egress, await discover_server(egress, self._issuer.spec.issuer)
        except EgressError as error:
            message = f"The sign-in at the issuer {self._issuer.name} failed. {error.message}"
            raise ServiceError("upstream_failed", message) from None
