"""Requests to an OAuth token endpoint, and its responses (RFC 6749, sections 2.3.1 and 5)."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any
from urllib.parse import urlencode

lazy from authlib.oauth2.auth import ClientAuth

from sidelane_core.imports import import_in_thread
from sidelane_egress.client import EgressClient
from sidelane_egress.errors import EgressError
from sidelane_egress.requests import EgressRequest
from sidelane_egress.responses import EgressResponse

_HEADERS = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
_STANDARD_ERROR_CODES = (
    "access_denied",
    "consent_required",
    "interaction_required",
    "invalid_client",
    "invalid_client_metadata",
    "invalid_grant",
    "invalid_redirect_uri",
    "invalid_request",
    "invalid_scope",
    "invalid_target",
    "server_error",
    "temporarily_unavailable",
    "unauthorized_client",
    "unsupported_grant_type",
    "unsupported_response_type",
)
# GitHub's and Slack's codes for `invalid_grant`. Both send them with status 200.
_INVALID_GRANT_ALIASES = ("bad_refresh_token", "invalid_refresh_token")
_HEADER_SAFE_PATTERN = re.compile(r"[!-~]+")
_EXPIRY_MARGIN_SECONDS = 30
_MAX_LIFETIME_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class ClientCredentials:
    client_id: str
    # None for a public client.
    client_secret: str | None = field(repr=False)
    # None tries HTTP Basic, then the form body.
    use_basic_auth: bool | None = None


@dataclass(frozen=True, repr=False)
class TokenResponse:
    access_token: str
    refresh_token: str | None
    id_token: str | None
    scope: str | None
    # None if the server did not state it.
    lifetime_seconds: int | None
    # How the server accepted the client's credentials.
    used_basic_auth: bool


class TokenEndpointError(EgressError):
    def __init__(self, status: int, fields: Mapping[str, Any]) -> None:
        self.oauth_code = get_error_code(fields)
        # Entra's Conditional Access challenge, which the end user's client must satisfy.
        self.claims_challenge = _get_text(fields, "claims")
        detail = self.oauth_code or "no usable token"
        super().__init__("auth_failed", f"The token endpoint responded {status} with {detail}.")


async def load_authlib() -> None:
    """Await this before using Authlib, whose import takes up to 100 ms."""
    await import_in_thread("authlib.oauth2")


async def request_tokens(
    egress: EgressClient,
    token_url: str,
    grant: Mapping[str, str | None],
    client: ClientCredentials,
    timeout: float,
) -> TokenResponse:
    """Send the non-null parameters of `grant`. Raise `TokenEndpointError` if it is rejected."""
    deadline = monotonic() + timeout
    await load_authlib()
    form = {name: value for name, value in grant.items() if value}

    async def send_grant(*, use_basic_auth: bool) -> EgressResponse:
        request = build_token_request(
            token_url, form, client.client_id, client.client_secret, use_basic_auth=use_basic_auth
        )
        return await egress.fetch_response(request, timeout=deadline - monotonic())

    use_basic_auth = client.use_basic_auth is not False
    response = await send_grant(use_basic_auth=use_basic_auth)
    # Many servers accept client credentials only in the form body, not as HTTP Basic.
    if client.use_basic_auth is None and client.client_secret and _is_client_error(response, form):
        use_basic_auth = False
        response = await send_grant(use_basic_auth=False)
    fields = parse_json_object(response.body) or {}
    token = _get_text(fields, "access_token")
    if response.status >= 300 or not (token and _HEADER_SAFE_PATTERN.fullmatch(token)):
        raise TokenEndpointError(response.status, fields)
    return TokenResponse(
        access_token=token,
        refresh_token=_get_text(fields, "refresh_token"),
        id_token=_get_text(fields, "id_token"),
        scope=_get_text(fields, "scope"),
        lifetime_seconds=_parse_lifetime(fields.get("expires_in")),
        used_basic_auth=use_basic_auth,
    )


def build_token_request(
    token_url: str,
    grant: Mapping[str, str],
    client_id: str,
    client_secret: str | None,
    *,
    use_basic_auth: bool,
) -> EgressRequest:
    """`client_secret` is None for a public client, which sends only its id, in the form body."""
    secret_method = "client_secret_basic" if use_basic_auth else "client_secret_post"
    auth = ClientAuth(client_id, client_secret, "none" if client_secret is None else secret_method)
    _, headers, body = auth.prepare("POST", token_url, dict(_HEADERS), urlencode(grant))
    return EgressRequest("POST", token_url, list(headers.items()), body.encode())


def compute_renewal_delay(lifetime_seconds: float) -> float:
    """Return the age in seconds at which a token is replaced, shortly before it expires."""
    return lifetime_seconds - min(_EXPIRY_MARGIN_SECONDS, lifetime_seconds / 2)


def parse_json_object(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body)
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def get_error_code(fields: Mapping[str, Any] | None) -> str | None:
    """Only a standard code, since any other text of the server could echo a credential."""
    code = fields.get("error") if fields else None
    if code in _INVALID_GRANT_ALIASES:
        return "invalid_grant"
    return str(code) if code in _STANDARD_ERROR_CODES else None


def _is_client_error(response: EgressResponse, form: Mapping[str, str]) -> bool:
    """Return True if `response` may be a rejection of the client authentication method."""
    if response.status not in (400, 401, 403):
        return False
    code = get_error_code(parse_json_object(response.body))
    if code == "invalid_grant":
        # A second use of a code or a refresh token can revoke the whole grant.
        return form["grant_type"] == "client_credentials"
    return code not in ("invalid_scope", "invalid_target", "interaction_required")


def _get_text(fields: Mapping[str, Any], name: str) -> str | None:
    value = fields.get(name)
    return value if isinstance(value, str) and value and value.isprintable() else None


def _parse_lifetime(expires_in: Any) -> int | None:
    try:
        # Some servers send the number as a string.
        return max(0, min(int(expires_in), _MAX_LIFETIME_SECONDS))
    except TypeError, ValueError, OverflowError:
        return None
