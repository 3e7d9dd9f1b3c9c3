"""Converts a tool's `auth` to request headers."""

import base64
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from sidelane_contracts.caller import Caller
from sidelane_contracts.connections import make_no_subject_token_error
from sidelane_core.sensitive_values import Secret
from sidelane_egress.auth.oauth import TokenCache, build_exchange_key
from sidelane_egress.client import EgressClient
from sidelane_validation.auth import (
    ApiKeyAuth,
    Auth,
    BasicAuth,
    BearerAuth,
    ClientCredentialsAuth,
    NoAuth,
    TokenExchangeAuth,
    UserAuth,
)


@dataclass(frozen=True, repr=False)
class Credential:
    headers: list[tuple[str, str]] = field(default_factory=list)
    # Values derived from the stored secrets, which must be masked too.
    secrets: tuple[str, ...] = ()
    _invalidate: Callable[[], None] | None = None
    # The id of the end user's grant, for the token of a connection.
    grant: str | None = None

    @classmethod
    def from_token(
        cls, token: str, invalidate: Callable[[], None], grant: str | None = None
    ) -> Credential:
        return cls([("Authorization", f"Bearer {token}")], (token,), invalidate, grant)

    def invalidate_token(self) -> bool:
        """Invalidate a token that the server rejected. Return True if a new one can be fetched."""
        if self._invalidate:
            self._invalidate()
        return self._invalidate is not None


_NO_CREDENTIAL = Credential()


class UserTokenSource(Protocol):
    async def get_credential(
        self, caller: Caller, client_name: str, origin: str, timeout: float
    ) -> Credential:
        """Return the access token of `caller`'s end user, for a request to `origin`."""


class CredentialProvider:
    def __init__(self, egress: EgressClient, user_tokens: UserTokenSource) -> None:
        self._tokens = TokenCache(egress)
        # Separate, so that many end users cannot evict a token that all callers share.
        self._exchanged_tokens = TokenCache(egress)
        self._user_tokens = user_tokens

    async def send_authenticated[T](
        self,
        auth: Auth,
        secrets: Mapping[str, Secret],
        version: Hashable,
        *,
        caller: Caller | None = None,
        origin: str = "",
        deadline: float,
        send: Callable[[Credential], Awaitable[T]],
        is_unauthorized: Callable[[T | Exception], bool],
        secrets_to_mask: list[str],
    ) -> T:
        """Calls `send` with the credential, and once more with a new token after a 401.

        A 401 means that the request was not applied. `is_unauthorized` recognizes one in what
        `send` returns or raises. Each derived secret is appended to `secrets_to_mask` before it is
        sent, so that the caller can also mask an exception.

        `origin` is the request's, as it is written in its URL. Without `caller`, as in a background
        read of a tool list, a per-user `auth` sends nothing.
        """
        is_retry = False
        while True:
            credential = await self._get_credential(
                auth, secrets, version, caller, origin, deadline - monotonic()
            )
            secrets_to_mask.extend(credential.secrets)
            try:
                response = await send(credential)
            except Exception as error:
                if not (is_unauthorized(error) and credential.invalidate_token()) or is_retry:
                    raise
            else:
                if not (is_unauthorized(response) and credential.invalidate_token()) or is_retry:
                    return response
            is_retry = True

    async def _get_credential(
        self,
        auth: Auth,
        secrets: Mapping[str, Secret],
        version: Hashable,
        caller: Caller | None,
        origin: str,
        timeout: float,
    ) -> Credential:
        """Build the credential for `auth` from `secrets`. `version` is the token cache's key."""
        match auth:
            case NoAuth():
                return _NO_CREDENTIAL
            case BearerAuth():
                return Credential([("Authorization", f"Bearer {secrets['auth.token'].reveal()}")])
            case ApiKeyAuth():
                return Credential([(auth.header, secrets["auth.value"].reveal())])
            case BasicAuth():
                user_pass = f"{auth.username}:{secrets['auth.password'].reveal()}"
                encoded = base64.b64encode(user_pass.encode()).decode()
                return Credential([("Authorization", f"Basic {encoded}")], (encoded,))
            case ClientCredentialsAuth():
                client_secret = secrets["auth.client_secret"].reveal()
                token = await self._tokens.get_token(version, auth, client_secret, timeout=timeout)
                return Credential.from_token(
                    token, lambda: self._tokens.invalidate_token(version, token)
                )
            case TokenExchangeAuth() if caller:
                return await self._exchange_token(auth, secrets, version, caller, timeout)
            case UserAuth() if caller:
                return await self._user_tokens.get_credential(
                    caller, auth.oauth_client, origin, timeout
                )
        return _NO_CREDENTIAL

    async def _exchange_token(
        self,
        auth: TokenExchangeAuth,
        secrets: Mapping[str, Secret],
        version: Hashable,
        caller: Caller,
        timeout: float,
    ) -> Credential:
        if caller.subject_token is None:
            raise make_no_subject_token_error(caller)
        cache, subject_token = self._exchanged_tokens, caller.subject_token.reveal()
        key, secret = build_exchange_key(version, subject_token), secrets["auth.client_secret"]
        token = await cache.get_token(
            key, auth, secret.reveal(), subject_token=subject_token, timeout=timeout
        )
        return Credential.from_token(token, lambda: cache.invalidate_token(key, token))
