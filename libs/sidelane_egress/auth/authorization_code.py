"""The authorization code grant with PKCE (RFC 6749, section 4.1, and RFC 7636)."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass

lazy from authlib.common.urls import add_params_to_uri
lazy from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
lazy from authlib.oauth2.rfc7636 import create_s256_code_challenge

from sidelane_core.errors import ServiceError
from sidelane_egress.auth.token_request import (
    ClientCredentials,
    TokenResponse,
    get_error_code,
    load_authlib,
    request_tokens,
)
from sidelane_egress.client import EgressClient

_TIMEOUT_SECONDS = 20


@dataclass(frozen=True, repr=False)
class AuthorizationRequest:
    """The PKCE verifier is derived, not stored, so only the same browser can redeem the code."""

    redirect_uri: str
    state: str
    browser_secret: str
    resource: str | None = None

    @property
    def nonce(self) -> str:
        return self._derive_value("nonce")

    async def build_url(
        self, endpoint: str, client_id: str, scope: str | None, params: Mapping[str, str]
    ) -> str:
        await load_authlib()
        url = prepare_grant_uri(
            endpoint,
            client_id,
            "code",
            self.redirect_uri,
            scope,
            self.state,
            resource=self.resource,
            code_challenge=create_s256_code_challenge(self._derive_value("verifier")),
            code_challenge_method="S256",
        )
        return add_params_to_uri(url, params.items())

    async def redeem_code(
        self, egress: EgressClient, token_url: str, client: ClientCredentials, code: str
    ) -> TokenResponse:
        grant = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self.redirect_uri,
            "code_verifier": self._derive_value("verifier"),
            "resource": self.resource,
        }
        return await request_tokens(egress, token_url, grant, client, _TIMEOUT_SECONDS)

    def _derive_value(self, purpose: str) -> str:
        message = f"{purpose} {self.state}".encode()
        return hmac.digest(self.browser_secret.encode(), message, "sha256").hex()


def require_code(
    code: str | None, error: str | None, iss: str | None, issuer: str | None, *, requires_iss: bool
) -> str:
    """Return the `code` of an authorization response, which must be from `issuer` (RFC 9207)."""
    # Checked first, since another server's `error` must not be believed either.
    if (requires_iss or (issuer and iss is not None)) and iss != issuer:
        raise ServiceError("forbidden", "The response is from another authorization server.")
    if error or not code:
        cause = get_error_code({"error": error}) or "no code"
        raise ServiceError("forbidden", f"The authorization server responded with {cause}.")
    return code
