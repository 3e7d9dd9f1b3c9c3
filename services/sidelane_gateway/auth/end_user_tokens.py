"""Authenticates end users by the JWTs of their organisation's issuers."""

import base64
import hashlib
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret, Variables, is_scalar
from sidelane_egress import EgressClient
from sidelane_gateway.auth.claims import Claims, get_claim
from sidelane_gateway.auth.login import get_sign_in_settings
from sidelane_gateway.auth.resource_metadata import build_issuer_challenge
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.identity import Identity
from sidelane_runtime.identity import get_caller, get_effective_key
from sidelane_runtime.records import Record, Registry
from sidelane_validation.identity import (
    DEFAULT_ORGANIZATION,
    DEPLOYMENT,
    Organization,
    is_end_user_id,
)
from sidelane_validation.issuer import Issuer
lazy from sidelane_gateway.auth.token_verifier import TokenVerifier, make_token_error

_MAX_CACHED_TOKENS = 10_000
_MAX_TOKEN_CHARS = 16_384


@dataclass(frozen=True, slots=True, repr=False)
class _CachedToken:
    issuer: Record[Issuer]
    verifier: TokenVerifier
    signing_key_id: str
    expires_at: float
    end_user: str
    variables: Variables


class EndUserTokens:
    def __init__(self, gateway: Gateway, egress: EgressClient) -> None:
        self._gateway = gateway
        self._registry = gateway.runtime.registry
        self._egress = egress
        # Concurrent writes can store a pair twice. Its tokens are then rejected as ambiguous.
        self._issuers_by_audience: dict[tuple[str, str], list[Record[Issuer]]] = {}
        self._verifiers: dict[tuple[str, str | None], TokenVerifier] = {}
        self._issuers_by_org: dict[str, list[Record[Issuer]]] = {}
        self._is_index_stale = True
        # By the token's SHA-256, least recently used first.
        self._tokens: OrderedDict[bytes, _CachedToken] = OrderedDict()
        self._registry.add_change_listener(self._handle_record_change)

    async def authenticate_token(self, token: str, entrance: str) -> Identity | None:
        token_hash = hashlib.sha256(token.encode()).digest()
        cached = self._get_cached_token(token_hash)
        if cached is None:
            if (issuer := await self._find_issuer(token)) is None:
                return None
            cached = await self._verify_token(token, issuer)
            # `allowed_issuers` may have changed during the verification.
            if not is_issuer_allowed(self._registry, issuer.org, issuer.spec):
                return None
            self._tokens[token_hash] = cached
            if len(self._tokens) > _MAX_CACHED_TOKENS:
                self._tokens.popitem(last=False)
        key = get_effective_key(cached.issuer)
        token_fields = {"end_user": cached.end_user, "subject_token": Secret(token)}
        caller = get_caller(key, entrance).model_copy(update=token_fields)
        return Identity(caller, key, cached.variables)

    def build_challenge(self, path: str, headers: Mapping[bytes, bytes]) -> bytes | None:
        return build_issuer_challenge(self._registry, self.get_issuers_by_org(), path, headers)

    def get_issuers_by_org(self) -> Mapping[str, list[Record[Issuer]]]:
        self._update_index()
        return self._issuers_by_org

    def _get_cached_token(self, token_hash: bytes) -> _CachedToken | None:
        cached = self._tokens.get(token_hash)
        if cached is None:
            return None
        issuer, verifier = cached.issuer, cached.verifier
        if (
            cached.expires_at <= time.time()
            or self._registry.get_record(Issuer, issuer.org, issuer.id) is not issuer
            or cached.signing_key_id not in verifier.signing_key_ids
        ):
            del self._tokens[token_hash]
            return None
        if verifier.is_refresh_due:
            self._gateway.runtime.tasks.spawn(verifier.refresh_keys())
        self._tokens.move_to_end(token_hash)
        return cached

    async def _find_issuer(self, token: str) -> Record[Issuer] | None:
        """Select the issuer by the unverified `iss` and `aud`. None means a user's token."""
        issuer_url, audiences = _read_unverified_claims(token)
        settings = get_sign_in_settings()
        is_from_provider = settings.is_oidc_issuer(issuer_url)
        is_for_users = is_from_provider and any(map(settings.is_oidc_audience, audiences))
        await self._registry.sync_if_behind()
        matches = self._match_issuers(issuer_url, audiences)
        if is_for_users:
            # Another organisation must not be able to capture the tokens of the deployment's users.
            matches = [issuer for issuer in matches if issuer.org == DEFAULT_ORGANIZATION]
        elif not matches:
            await self._registry.sync()
            matches = self._match_issuers(issuer_url, audiences)
        if len(matches) > 1:
            raise make_token_error("has the audiences of several issuers")
        if matches or self._gateway.provider:
            return matches[0] if matches else None
        raise make_token_error("has an iss and an aud that match no entry in /issuers")

    def _match_issuers(self, issuer_url: str, audiences: set[str]) -> list[Record[Issuer]]:
        self._update_index()
        keys = ((issuer_url.rstrip("/"), audience) for audience in audiences)
        return [issuer for key in keys for issuer in self._issuers_by_audience.get(key, ())]

    async def _verify_token(self, token: str, issuer: Record[Issuer]) -> _CachedToken:
        spec = issuer.spec
        location = spec.issuer, spec.jwks_uri
        if (verifier := self._verifiers.get(location)) is None:
            verifier = self._verifiers[location] = TokenVerifier(self._egress, *location)
        claims, signing_key_id = await verifier.verify_token(token, [spec.audience])
        # The verifier's allowance for clock skew would extend the lifetime of every token.
        if (expires_at := int(claims["exp"])) <= time.time():
            raise make_token_error("has expired")
        if "cnf" in claims:
            raise make_token_error("is bound to a client's key by cnf, and is not a bearer token")
        subject = get_claim(claims, spec.subject_claim)
        if type(subject) not in (str, int) or not is_end_user_id(str(subject)):
            raise make_token_error(f"lacks an end user's id in the claim {spec.subject_claim}")
        variables = self._read_variables(claims, spec)
        hasher = self._gateway.end_user_hasher
        end_user = await hasher.compute_digest(issuer.org, str(subject), issuer)
        return _CachedToken(issuer, verifier, signing_key_id, expires_at, end_user, variables)

    def _read_variables(self, claims: Claims, spec: Issuer) -> Variables:
        values = {name: get_claim(claims, path) for name, path in spec.variables.items()}
        for name, value in values.items():
            if value is None or value == "":
                raise make_token_error(f"lacks the claim {spec.variables[name]}")
            if not is_scalar(value):
                path = spec.variables[name]
                raise make_token_error(f"has no string, number or boolean in the claim {path}")
        try:
            return Variables.from_request(values, self._gateway.runtime.settings, "variables")
        except ServiceError as error:
            cause = error.message.removesuffix(".")
            raise make_token_error(f"has claims that are too large: {cause}") from None

    def _handle_record_change(self, record: Record[Any]) -> None:
        self._is_index_stale |= record.model in (Issuer, Organization)
        if record.model is Organization and self._registry.list_records(Issuer, record.name):
            # `allowed_issuers` may have changed.
            self._tokens = OrderedDict(
                item for item in self._tokens.items() if item[1].issuer.org != record.name
            )

    def _update_index(self) -> None:
        if not self._is_index_stale:
            return
        self._is_index_stale = False
        issuers = sorted(list_allowed_issuers(self._registry), key=lambda issuer: issuer.id)
        self._issuers_by_audience, self._issuers_by_org = {}, {}
        for issuer in issuers:
            self._issuers_by_audience.setdefault(issuer.spec.audience_key, []).append(issuer)
            self._issuers_by_org.setdefault(issuer.org, []).append(issuer)
        locations = {(issuer.spec.issuer, issuer.spec.jwks_uri) for issuer in issuers}
        self._verifiers = {key: self._verifiers[key] for key in self._verifiers.keys() & locations}


def is_issuer_allowed(registry: Registry, org: str, spec: Issuer) -> bool:
    organization = registry.get_by_name(Organization, DEPLOYMENT, org)
    return bool(organization and organization.spec.is_issuer_allowed(spec.issuer, spec.audience))


def list_allowed_issuers(registry: Registry) -> list[Record[Issuer]]:
    """Omit the entries that the admin has removed from `allowed_issuers`."""
    issuers = registry.list_records(Issuer)
    return [issuer for issuer in issuers if is_issuer_allowed(registry, issuer.org, issuer.spec)]


def _read_unverified_claims(token: str) -> tuple[str, set[str]]:
    """Return the `iss` and the `aud` values of `token`."""
    if len(token) > _MAX_TOKEN_CHARS:
        raise make_token_error(f"is longer than {_MAX_TOKEN_CHARS} characters")
    try:
        claims = from_json(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except ValueError:
        claims = None
    if not isinstance(claims, dict):
        raise make_token_error("is not a valid JWT")
    audience = claims.get("aud")
    audiences = audience if isinstance(audience, list) else [audience]
    return str(claims.get("iss")), {value for value in audiences if isinstance(value, str)}
