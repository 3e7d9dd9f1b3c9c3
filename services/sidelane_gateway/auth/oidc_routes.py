"""Routes for OpenID Connect sign-in, and resource metadata for MCP clients."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from sidelane_contracts.sign_in import SignInTried
from sidelane_core.errors import ServiceError
from sidelane_gateway.auth.end_user_tokens import EndUserTokens
from sidelane_gateway.auth.login import get_sign_in_settings, set_cookie, start_session
from sidelane_gateway.auth.resource_metadata import (
    METADATA_PATH,
    ResourceMetadata,
    describe_toolset,
)
from sidelane_gateway.auth.tombstones import UserTombstone
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.http.cookies import get_cookie
from sidelane_gateway.http.dependencies import GatewayDep, HttpContextDep
from sidelane_gateway.http.routing import create_router
from sidelane_runtime.settings import load_settings
from sidelane_validation.identity import DEFAULT_ORGANIZATION
lazy from sidelane_egress import EgressClient, EgressSettings
lazy from sidelane_gateway.auth.oidc_client import OidcClient

log = logging.getLogger(__name__)

_VERIFIER_COOKIE = "sidelane_oidc"
_FAILURE_COOKIE = "sidelane_oidc_failure"
_COOKIE_TTL = timedelta(minutes=10)

router = create_router(tags=["sign-in"])


class OidcOffer(BaseModel):
    url: str | None
    failure: str | None


@asynccontextmanager
async def start_oidc_client(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.runtime.registry.watch_collections(UserTombstone)
    if not get_sign_in_settings().oidc_issuer:
        yield
        return
    async with EgressClient(load_settings(EgressSettings)) as egress:
        gateway.provider = OidcClient(get_sign_in_settings(), egress, gateway.runtime.registry)
        yield


@router.get("/auth/oidc", operation_id="read_oidc_offer_auth_oidc_get")
async def read_oidc_offer(context: HttpContextDep, response: Response) -> OidcOffer:
    """Return the sign-in URL, if OIDC is configured, and this browser's last sign-in error."""
    is_enabled = context.gateway.provider and get_sign_in_settings().oidc_client_id
    set_cookie(context, response, _FAILURE_COOKIE)
    return OidcOffer(
        url=f"{get_sign_in_settings().public_url}/auth/oidc/start" if is_enabled else None,
        failure=get_cookie(context.headers, _FAILURE_COOKIE),
    )


@router.get("/auth/oidc/start", operation_id="start_oidc_auth_oidc_start_get", status_code=303)
async def start_oidc(context: HttpContextDep) -> Response:
    provider, verifier = _get_oidc_client(context.gateway), secrets.token_urlsafe(48)
    try:
        redirect = RedirectResponse(await provider.build_authorization_url(verifier), 303)
    except ServiceError as error:
        return _redirect_with_error(context, error)
    # A SameSite=Strict cookie would not be sent on the redirect from the provider.
    return set_cookie(context, redirect, _VERIFIER_COOKIE, verifier, _COOKIE_TTL, "lax")


@router.get(
    "/auth/oidc/callback", operation_id="finish_oidc_auth_oidc_callback_get", status_code=303
)
async def finish_oidc(context: HttpContextDep, code: str = "", state: str = "") -> Response:
    provider, verifier = (
        _get_oidc_client(context.gateway),
        get_cookie(context.headers, _VERIFIER_COOKIE),
    )
    try:
        user, role = await provider.exchange_code(code, state, verifier)
        if role != user.spec.role:
            raise ServiceError("conflict", "Your groups changed just now. Sign in again.")
        response = await start_session(context, user, "oidc", RedirectResponse("/console", 303))
    except ServiceError as error:
        # A stray or expired callback is not a sign-in attempt.
        if provider.is_expected_state(state, verifier):
            log.warning("rejected an OIDC sign-in: %s", error.message)
            event = SignInTried(key=None, method="oidc", outcome="refused")
            context.gateway.runtime.events.emit_event(DEFAULT_ORGANIZATION, event)
        response = _redirect_with_error(context, error)
    return set_cookie(context, response, _VERIFIER_COOKIE)


@router.get(
    METADATA_PATH, operation_id="read_resource_metadata__well_known_oauth_protected_resource_get"
)
@router.get(METADATA_PATH + "/{path:path}", include_in_schema=False)
async def read_resource_metadata(gateway: GatewayDep, context: HttpContextDep) -> ResourceMetadata:
    """RFC 9728. With an MCP endpoint's path after it, it describes that endpoint."""
    path, registry = context.scope["path"].removeprefix(METADATA_PATH), gateway.runtime.registry
    await registry.sync_if_behind()
    assert isinstance(gateway.issuers, EndUserTokens)
    issuers_by_org = gateway.issuers.get_issuers_by_org()
    if metadata := describe_toolset(registry, issuers_by_org, path, context.headers):
        return metadata
    config = _get_oidc_client(gateway).settings
    return ResourceMetadata(
        resource=f"{config.public_url}{quote(path)}",
        authorization_servers=[config.oidc_issuer],
        scopes_supported=config.oidc_scopes.split(),
    )


def _get_oidc_client(gateway: Gateway) -> OidcClient:
    if gateway.provider is None or not isinstance(gateway.provider, OidcClient):
        raise ServiceError("not_found", "This deployment has no identity provider.")
    return gateway.provider


def _redirect_with_error(context: HttpContext, error: ServiceError) -> Response:
    """Redirect to the console with `error` in a cookie.

    In the URL, any link could inject text into the sign-in page.
    """
    redirect = RedirectResponse("/console", 303)
    return set_cookie(context, redirect, _FAILURE_COOKIE, error.summary, _COOKIE_TTL)
