"""The OpenID Connect client that signs in the deployment's users."""

import base64
import hashlib
import logging
from urllib.parse import urlencode

from sidelane_core.errors import ServiceError
from sidelane_egress import EgressClient, EgressRequest
from sidelane_egress.auth.token_request import (
    build_token_request,
    load_authlib,
)
from sidelane_gateway.auth.claims import Claims, get_claim
from sidelane_gateway.auth.oidc_users import OidcUser, resolve_oidc_user
from sidelane_gateway.auth.resource_metadata import format_challenge
from sidelane_gateway.auth.settings import SignInSettings
from sidelane_gateway.auth.token_verifier import TokenVerifier, fetch_json
from sidelane_runtime.identity import build_user_key
from sidelane_runtime.records import Record, Registry
from sidelane_validation.identity import Key
from sidelane_validation.issuer import SECURE_URL_PATTERN

log = logging.getLogger(__name__)


class OidcClient:
    def __init__(self, settings: SignInSettings, egress: EgressClient, registry: Registry) -> None:
        self.settings = settings
        self._egress = egress
        self._registry = registry
        self._callback_url = f"{settings.public_url}/auth/oidc/callback"
        self._verifier = TokenVerifier(egress, str(settings.oidc_issuer))

    def build_challenge(self, path: str) -> bytes:
        settings = self.settings
        return format_challenge(str(settings.public_url), path, settings.oidc_scopes.split())

    async def authenticate_bearer(self, token: str, path: str) -> Record[Key]:
        origin = self.settings.public_url
        audiences = [f"{origin}{suffix}" for suffix in ("", "/", path, f"/v1{path}")]
        audiences += filter(None, [self.settings.oidc_audience])
        claims = await self._verify_token(token, audiences)
        return build_user_key(*await resolve_oidc_user(self._registry, self.settings, claims))

    async def build_authorization_url(self, verifier: str) -> str:
        """Derive `state` and `nonce` from the PKCE `verifier`, which only this browser has."""
        endpoint = (await self._verifier.get_metadata()).authorization_endpoint
        query = {
            "response_type": "code",
            "client_id": self.settings.oidc_client_id,
            "redirect_uri": self._callback_url,
            "scope": self.settings.oidc_scopes,
            "state": _compute_digest(f"state {verifier}"),
            "nonce": _compute_digest(f"nonce {verifier}"),
            "code_challenge": _compute_digest(verifier),
            "code_challenge_method": "S256",
        }
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    def is_expected_state(self, state: str, verifier: str | None) -> bool:
        return bool(verifier) and state == _compute_digest(f"state {verifier}")

    async def exchange_code(self, code: str, state: str, verifier: str | None) -> OidcUser:
        if not (verifier and self.is_expected_state(state, verifier)):
            raise ServiceError(
                "unauthenticated", "This sign-in expired or began in another browser."
            )
        if not code:
            raise ServiceError("unauthenticated", "The identity provider denied the sign-in.")
        tokens = await fetch_json(self._egress, await self._build_token_request(code, verifier))
        client_id = str(self.settings.oidc_client_id)
        claims = await self._verify_token(str(tokens.get("id_token")), [client_id])
        if claims.get("azp", client_id) != client_id:
            raise ServiceError("unauthenticated", "The token was issued to another client.")
        if claims.get("nonce") != _compute_digest(f"nonce {verifier}"):
            raise ServiceError("unauthenticated", "The token belongs to another sign-in.")
        if get_claim(claims, self.settings.oidc_groups_claim) is None:
            # In the code flow, a provider may put the claims of scopes in userinfo alone.
            claims = await self._fetch_userinfo(tokens.get("access_token"), claims["sub"]) | claims
        return await resolve_oidc_user(self._registry, self.settings, claims)

    async def _build_token_request(self, code: str, verifier: str) -> EgressRequest:
        endpoints, client_id = (
            await self._verifier.get_metadata(),
            str(self.settings.oidc_client_id),
        )
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form["redirect_uri"] = self._callback_url
        secret = self.settings.oidc_client_secret
        # Basic is the default method of a registered client, which may use only one method.
        use_basic_auth = "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported
        await load_authlib()
        return build_token_request(
            endpoints.token_endpoint,
            form,
            client_id,
            secret.get_secret_value() if secret else None,
            use_basic_auth=use_basic_auth,
        )

    async def _verify_token(self, token: str, audiences: list[str]) -> Claims:
        return (await self._verifier.verify_token(token, audiences, ("iat", "sub"))).claims

    async def _fetch_userinfo(self, access_token: object, subject: str) -> Claims:
        """Return the claims from the userinfo endpoint, or none if the request fails."""
        url = (await self._verifier.get_metadata()).userinfo_endpoint
        if not (isinstance(access_token, str) and SECURE_URL_PATTERN.fullmatch(url)):
            return {}
        request = EgressRequest("GET", url, [("Authorization", f"Bearer {access_token}")])
        try:
            userinfo = await fetch_json(self._egress, request)
        except ServiceError as error:
            log.warning("the userinfo request failed: %s", error.message)
            return {}
        # OpenID Connect forbids using a response for another subject.
        return userinfo if userinfo.get("sub") == subject else {}


def _compute_digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
