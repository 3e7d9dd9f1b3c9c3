"""`/issuers`. Deleting an issuer rejects its tokens, and the runs that they queued."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_egress import EgressClient, EgressSettings
from sidelane_gateway.auth.end_user_tokens import (
    EndUserTokens,
    is_issuer_allowed,
    list_allowed_issuers,
)
from sidelane_gateway.auth.login import get_sign_in_settings
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.end_users import EndUserHasher
from sidelane_gateway.gateway import Gateway
from sidelane_runtime.records import Record
from sidelane_runtime.settings import load_settings
from sidelane_validation.identity import DEFAULT_ORGANIZATION
from sidelane_validation.issuer import Issuer


class IssuerCollection(Collection[Issuer]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Issuer, previous: Record[Issuer] | None
    ) -> None:
        await context.registry.sync()
        # The pair routes calls, so whoever could declare any pair could receive another's calls.
        if not is_issuer_allowed(context.registry, org, spec):
            message = (
                "This issuer and audience are not in the organisation's allowed_issuers. "
                f"The admin adds them with PATCH /organizations/{org}."
            )
            raise ServiceError("forbidden", message, "issuer")
        is_new_pair = previous is None or previous.spec.audience_key != spec.audience_key
        if is_new_pair and any(
            other.spec.audience_key == spec.audience_key
            for other in list_allowed_issuers(context.registry)
        ):
            message = "This deployment has another entry with this issuer and audience."
            raise ServiceError("conflict", message, "audience")
        settings = get_sign_in_settings()
        if (
            org != DEFAULT_ORGANIZATION
            and settings.is_oidc_issuer(spec.issuer)
            and settings.is_oidc_audience(spec.audience)
        ):
            message = "The tokens with this issuer and audience belong to the deployment's users."
            raise make_validation_error("audience", message)
        # Fails now, instead of at the first token, if the deployment has no encryption key.
        await EndUserHasher(context.vault).load_key(org)


@asynccontextmanager
async def start_token_authentication(gateway: Gateway) -> AsyncIterator[None]:
    async with EgressClient(load_settings(EgressSettings)) as egress:
        gateway.issuers = EndUserTokens(gateway, egress)
        yield


COLLECTIONS = [IssuerCollection(Issuer)]
