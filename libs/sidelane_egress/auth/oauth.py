"""Cached access tokens, by the client credentials grant or by token exchange."""

import asyncio
import hashlib
import time
from collections.abc import Hashable

lazy import jwt

from sidelane_core.errors import ServiceError
from sidelane_core.imports import import_in_thread
from sidelane_egress.auth.token_request import (
    ClientCredentials,
    TokenEndpointError,
    compute_renewal_delay,
    request_tokens,
)
from sidelane_egress.client import EgressClient
from sidelane_egress.errors import EgressError
from sidelane_egress.ttl_cache import TtlCache
from sidelane_validation.auth import ClientCredentialsAuth, TokenExchangeAuth

type TokenAuth = ClientCredentialsAuth | TokenExchangeAuth

_MAX_CACHED_TOKENS = 10_000
_DEFAULT_LIFETIME_SECONDS = 300
_MAX_LIFETIME_SECONDS = 24 * 3600
_MIN_FETCH_SECONDS = 30
_MAX_CHALLENGE_CHARS = 4096


class TokenCache:
    def __init__(self, egress: EgressClient) -> None:
        self._egress = egress
        self._tokens: TtlCache[str] = TtlCache(_MAX_CACHED_TOKENS)

    async def get_token(
        self,
        cache_key: Hashable,
        auth: TokenAuth,
        client_secret: str,
        *,
        subject_token: str = "",
        timeout: float,
    ) -> str:
        """Return a cached or new access token. `cache_key` must change with every other input."""
        if cached_token := self._tokens.get_cached(cache_key):
            return cached_token
        client = ClientCredentials(auth.client_id, client_secret)
        # The fetch is shared, so the first caller's short `timeout` must not abort it.
        fetch_timeout = max(timeout, _MIN_FETCH_SECONDS)
        try:
            async with asyncio.timeout(timeout):
                return await self._tokens.get_or_load(
                    cache_key, lambda: self._fetch_token(auth, client, subject_token, fetch_timeout)
                )
        except TimeoutError:
            reason = "The token endpoint did not respond in time."
        except EgressError as error:
            reason = error.message
        raise make_no_token_error(reason)

    def invalidate_token(self, cache_key: Hashable, token: str) -> None:
        """Evict the rejected `token`, unless another caller has already replaced it."""
        if self._tokens.get_cached(cache_key) == token:
            self._tokens.delete_entry(cache_key)

    async def _fetch_token(
        self, auth: TokenAuth, client: ClientCredentials, subject_token: str, timeout: float
    ) -> tuple[str, float]:
        max_ttl: float = _MAX_LIFETIME_SECONDS
        if subject_token:
            await import_in_thread("jwt")
            max_ttl = _get_remaining_lifetime(subject_token)
        grant = _build_grant(auth, subject_token)
        try:
            response = await request_tokens(self._egress, auth.token_url, grant, client, timeout)
        except TokenEndpointError as error:
            if subject_token:
                _check_subject_accepted(error, subject_token, max_ttl)
            raise
        if subject_token and subject_token in response.access_token:
            raise EgressError("auth_failed", "The token endpoint returned the caller's own token.")
        lifetime = response.lifetime_seconds
        ttl = compute_renewal_delay(_DEFAULT_LIFETIME_SECONDS if lifetime is None else lifetime)
        return response.access_token, min(ttl, max_ttl)


def build_exchange_key(version: Hashable, subject_token: str) -> Hashable:
    return version, hashlib.sha256(subject_token.encode()).digest()


def make_no_token_error(reason: str) -> EgressError:
    return EgressError("auth_failed", f"No OAuth token was obtained. {reason}", sent=False)


def _build_grant(auth: TokenAuth, subject_token: str) -> dict[str, str | None]:
    if isinstance(auth, ClientCredentialsAuth):
        grant = {"grant_type": "client_credentials"}
    elif auth.grant == "on_behalf_of":
        grant = {
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "assertion": subject_token,
            "requested_token_use": "on_behalf_of",
        }
    else:
        grant = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": subject_token,
            "subject_token_type": f"urn:ietf:params:oauth:token-type:{auth.subject_token_type}",
        }
    return {**grant, "scope": auth.scope, "audience": auth.audience, "resource": auth.resource}


def _get_remaining_lifetime(subject_token: str) -> float:
    # The gateway has verified the token, and requires `exp`.
    expires_at: float = jwt.decode(subject_token, options={"verify_signature": False})["exp"]
    return min(float(expires_at) - time.time(), _MAX_LIFETIME_SECONDS)


def _check_subject_accepted(
    error: TokenEndpointError, subject_token: str, remaining_seconds: float
) -> None:
    """Raise `unauthenticated` if `error` means that the caller needs a new `subject_token`."""
    if remaining_seconds <= 0:
        raise ServiceError("unauthenticated", "The caller's token expired before its exchange.")
    if error.oauth_code in ("invalid_grant", "interaction_required", "consent_required"):
        claims = error.claims_challenge or ""
        is_forwardable = 0 < len(claims) <= _MAX_CHALLENGE_CHARS and subject_token not in claims
        raise ServiceError(
            "unauthenticated",
            f"The token endpoint rejected the caller's token with {error.oauth_code}.",
            extensions={"claims": claims} if is_forwardable else None,
        )
