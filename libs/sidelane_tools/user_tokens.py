"""A bounded cache of end users' access tokens, in front of the vault."""

import asyncio
from dataclasses import dataclass
from typing import Self

from sidelane_contracts.caller import Caller
from sidelane_contracts.connections import (
    GET_ACCESS_TOKEN,
    AccessToken,
    AccessTokenRequest,
    EndUserRef,
)
from sidelane_core.errors import ServiceError
from sidelane_egress.auth.credentials import Credential
from sidelane_egress.auth.oauth import make_no_token_error
from sidelane_egress.ttl_cache import TtlCache
from sidelane_runtime.lifecycle import Runtime
from sidelane_validation.oauth_client import OAuthClient, RevokedGrant
from sidelane_validation.urls import parse_origin

_MAX_CACHED_TOKENS = 10_000
# Longer than the lease of a refresh, which another vault replica may have abandoned.
_VAULT_TIMEOUT_SECONDS = 90


@dataclass(slots=True)
class _CachedToken:
    access_token: AccessToken
    is_rejected: bool = False

    def mark_rejected(self) -> None:
        self.is_rejected = True


class UserTokenCache:
    """Revocations are records, so the registry's bound on staleness applies to them."""

    def __init__(self, runtime: Runtime) -> None:
        self._bus = runtime.bus
        self._registry = runtime.registry
        self._tokens: TtlCache[_CachedToken] = TtlCache(_MAX_CACHED_TOKENS)

    @classmethod
    async def start(cls, runtime: Runtime) -> Self:
        await runtime.registry.watch_collections(OAuthClient, RevokedGrant)
        return cls(runtime)

    async def get_credential(
        self, caller: Caller, client_name: str, origin: str, timeout: float
    ) -> Credential:
        registry = self._registry
        await registry.sync_if_behind()
        client = await registry.find_record(OAuthClient, caller.org, client_name)
        if client is None:
            raise make_no_token_error(f"There is no OAuth client {client_name}.")
        key = client.id, client.version, caller.issuer, caller.end_user, origin
        cached = self._tokens.get_cached(key)
        if (
            cached is None
            or cached.is_rejected
            or registry.get_by_name(RevokedGrant, caller.org, cached.access_token.grant)
        ):
            request = AccessTokenRequest(
                user=EndUserRef.from_caller(caller),
                client=client.id,
                client_version=client.version,
                origin=parse_origin(origin, "auth"),
                rejected_token_id=cached.access_token.id if cached and cached.is_rejected else None,
            )
            self._tokens.delete_entry(key)
            try:
                async with asyncio.timeout(timeout):
                    cached = await self._tokens.get_or_load(key, lambda: self._load_token(request))
            except TimeoutError:
                raise make_no_token_error("The token was not refreshed in time.") from None
        token, grant = cached.access_token.token, cached.access_token.grant
        return Credential.from_token(token.reveal(), cached.mark_rejected, grant)

    async def _load_token(self, request: AccessTokenRequest) -> tuple[_CachedToken, float]:
        try:
            token = await self._bus.request(GET_ACCESS_TOKEN, request, _VAULT_TIMEOUT_SECONDS)
        except ServiceError as error:
            if error.code == "upstream_failed":
                raise make_no_token_error(error.message) from None
            # The tool has not been called, so its outcome is not unknown.
            if error.code in ("timeout", "outcome_unknown"):
                message = "The vault service does not respond."
                raise ServiceError("unavailable", message, retry_after=1) from None
            raise
        return _CachedToken(token), token.ttl_seconds
