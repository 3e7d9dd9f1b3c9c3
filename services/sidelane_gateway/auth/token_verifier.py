"""An identity provider's metadata and signing keys, and the verification of its JWTs."""

import asyncio
import math
import re
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError
lazy import jwt

from sidelane_core.errors import ServiceError
from sidelane_core.imports import import_in_thread
from sidelane_egress import EgressClient, EgressError, EgressRequest
from sidelane_egress.auth.token_request import get_error_code, parse_json_object
from sidelane_gateway.auth.claims import Claims
from sidelane_gateway.auth.tombstones import MAX_CLOCK_SKEW
from sidelane_validation.issuer import SECURE_URL_PATTERN

# Excludes HMAC algorithms, with which a public key could be used as the shared secret.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_ACCESS_TOKEN_TYPE = re.compile(r"(application/)?([\w-]+-)?at\+jwt")
_METADATA_TTL_SECONDS = 600
# Minimum interval between discovery requests, however many tokens name an unknown key.
_MIN_REFRESH_INTERVAL_SECONDS = 5


class ProviderMetadata(BaseModel):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    userinfo_endpoint: str = ""
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]

    def iter_urls(self) -> Iterator[str]:
        return filter(None, (self.jwks_uri, self.authorization_endpoint, self.token_endpoint))


class VerifiedToken(NamedTuple):
    claims: Claims
    # For `TokenVerifier.signing_key_ids`.
    signing_key_id: str


class TokenVerifier:
    def __init__(self, egress: EgressClient, issuer: str, jwks_uri: str | None = None) -> None:
        """Without `jwks_uri`, the keys are located through the metadata of `issuer`."""
        self._egress = egress
        self._issuer = issuer
        self._jwks_uri = jwks_uri
        self._metadata: ProviderMetadata | None = None
        # By `kid`: each key, and an id that changes with its material.
        self._keys: dict[str | None, tuple[jwt.PyJWK, str]] = {}
        self.signing_key_ids: frozenset[str] = frozenset()
        self._last_error = ""
        self._refreshed_at = self._attempted_at = -math.inf
        self._refresh_lock = asyncio.Lock()

    @property
    def is_refresh_due(self) -> bool:
        now = monotonic()
        return (
            now - self._refreshed_at > _METADATA_TTL_SECONDS
            and now - self._attempted_at > _MIN_REFRESH_INTERVAL_SECONDS
            and not self._refresh_lock.locked()
        )

    async def verify_token(
        self, token: str, audiences: Sequence[str], required_claims: Sequence[str] = ()
    ) -> VerifiedToken:
        await import_in_thread("jwt")
        try:
            header = jwt.get_unverified_header(token)
            _check_header(header)
            key_id = header.get("kid")
            metadata = await self.get_metadata(force_refresh=key_id not in self._keys)
            if key_id not in self._keys:
                raise jwt.InvalidKeyError
            key, signing_key_id = self._keys[key_id]
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS,
                audience=audiences,
                issuer=metadata.issuer,
                leeway=MAX_CLOCK_SKEW,
                options={
                    "require": ["exp", *required_claims],
                    "verify_sub": "sub" in required_claims,
                },
            )
            return VerifiedToken(claims, signing_key_id)
        except jwt.ExpiredSignatureError:
            cause = "has expired"
        except jwt.InvalidAudienceError:
            cause = "is meant for another audience"
        except jwt.MissingRequiredClaimError as error:
            cause = f"lacks the claim {error.claim}"
        # PyJWT raises the other two for a time claim that is not a finite number.
        except jwt.PyJWTError, OverflowError, TypeError:
            cause = "is not a valid one of the identity provider"
        raise make_token_error(cause)

    async def get_metadata(self, *, force_refresh: bool = False) -> ProviderMetadata:
        """Return the cached metadata, refreshing it and the keys if stale or `force_refresh`.

        While the provider is unreachable, the cached keys remain in use.
        """
        if force_refresh or self._metadata is None or self.is_refresh_due:
            await self.refresh_keys()
        if self._metadata is None:
            raise ServiceError(
                "unavailable", self._last_error, retry_after=_MIN_REFRESH_INTERVAL_SECONDS
            )
        return self._metadata

    async def refresh_keys(self) -> None:
        async with self._refresh_lock:
            if monotonic() - self._attempted_at > _MIN_REFRESH_INTERVAL_SECONDS:
                try:
                    await self._fetch_keys()
                except ServiceError as error:
                    self._last_error = error.message
                self._attempted_at = monotonic()

    async def _fetch_keys(self) -> None:
        await import_in_thread("jwt")
        try:
            metadata = await self._fetch_metadata()
            jwks = await fetch_json(self._egress, EgressRequest("GET", metadata.jwks_uri))
            keys = jwt.PyJWKSet.from_dict(jwks).keys
            self._keys = {
                key.key_id: (key, _compute_key_id(key))
                for key in keys
                if key.public_key_use != "enc" and key.algorithm_name in _ALGORITHMS
            }
        except ValidationError, jwt.PyJWTError, AttributeError, TypeError, ValueError:
            raise _make_provider_error("It publishes no usable keys.") from None
        if len(self._keys) == 1:
            # A provider with a single key may omit `kid` from its tokens.
            self._keys[None] = next(iter(self._keys.values()))
        self.signing_key_ids = frozenset(key_id for _, key_id in self._keys.values())
        self._metadata, self._refreshed_at = metadata, monotonic()

    async def _fetch_metadata(self) -> ProviderMetadata:
        if self._jwks_uri:
            return ProviderMetadata(issuer=self._issuer, jwks_uri=self._jwks_uri)
        issuer = self._issuer.rstrip("/")
        try:
            request = EgressRequest("GET", f"{issuer}/.well-known/openid-configuration")
            document = await fetch_json(self._egress, request)
        except _NotFoundError:
            # RFC 8414 inserts its suffix before the issuer's path.
            url = urlsplit(issuer)
            url = url._replace(path=f"/.well-known/oauth-authorization-server{url.path}")
            document = await fetch_json(self._egress, EgressRequest("GET", url.geturl()))
        metadata = ProviderMetadata.model_validate(document)
        if not all(map(SECURE_URL_PATTERN.fullmatch, metadata.iter_urls())):
            raise _make_provider_error("It names an endpoint that is not https.")
        if metadata.issuer.rstrip("/") != issuer:
            raise _make_provider_error("Its issuer differs from the configured issuer URL.")
        return metadata


class _NotFoundError(ServiceError):
    pass


async def fetch_json(egress: EgressClient, request: EgressRequest) -> dict[str, Any]:
    try:
        response = await egress.fetch_response(request, timeout=10)
    except EgressError as error:
        raise _make_provider_error(str(error)) from None
    fields = parse_json_object(response.body)
    if fields is not None and response.status == 200:
        return fields
    cause = f"It returned an unexpected response with status {response.status}."
    if error_code := get_error_code(fields):
        cause = f"It returned the error {error_code}."
    raise _make_provider_error(cause, _NotFoundError if response.status == 404 else ServiceError)


def make_token_error(cause: str) -> ServiceError:
    return ServiceError("unauthenticated", f"This token {cause}.")


def _check_header(header: dict[str, Any]) -> None:
    if header.get("alg") not in _ALGORITHMS:
        raise make_token_error("is not a valid one: it is not signed with RS, PS, ES or EdDSA")
    # The same keys sign other kinds of JWT, such as `oauth-id-jag+jwt` and `logout+jwt`.
    media_type = str(header.get("typ")).lower()
    if "+jwt" in media_type and not _ACCESS_TOKEN_TYPE.fullmatch(media_type):
        raise make_token_error("has a typ that is not that of an access token")


def _compute_key_id(key: jwt.PyJWK) -> str:
    return str(key.Algorithm.to_jwk(key.key))


def _make_provider_error(cause: str, error_type: type[ServiceError] = ServiceError) -> ServiceError:
    return error_type("upstream_failed", f"The identity provider cannot be used. {cause}")
