"""`/connect`: a browser's requests while it connects an account. The vault has the flow's state."""

import hashlib
import hmac
import re
import secrets
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import Depends, Response
from fastapi.responses import JSONResponse

from sidelane_contracts import connections
from sidelane_contracts.connections import (
    STEP_TIMEOUT_SECONDS,
    AuthorizationResponse,
    BrowserStep,
    Confirmation,
    LinkRef,
    build_client_metadata,
    build_client_url,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.auth.connections import pages
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.http.cookies import get_cookie
from sidelane_gateway.http.dependencies import GatewayDep, HttpContextDep
from sidelane_gateway.http.routing import create_router
from sidelane_runtime.public_url import require_public_url
from sidelane_runtime.records import Record
from sidelane_validation.identity import DEPLOYMENT, Organization
from sidelane_validation.oauth_client import ApplicationConfirmation, OAuthClient
lazy from sidelane_gateway.auth.connections.issuer_sign_in import IssuerSignIn

_BROWSER_SECRET_PATTERN = re.compile(r"[0-9a-f]{64}")

router = create_router(prefix="/connect/{org}/{name}", write_error=pages.write_error_page)


async def _get_client(gateway: GatewayDep, org: str, name: str) -> Record[OAuthClient]:
    registry = gateway.runtime.registry
    # The registry keeps an index for each organisation that is looked up, so `org` comes first.
    if await registry.find_record(Organization, DEPLOYMENT, org) and (
        client := await registry.find_record(OAuthClient, org, name)
    ):
        return client
    raise connections.make_invalid_link_error()


async def _require_browser_secret(context: HttpContextDep) -> str:
    if browser_secret := _find_browser_secret(context):
        return browser_secret
    message = "This attempt began in another browser, or cookies are off. Open the link again."
    raise ServiceError("forbidden", message)


_Client = Annotated[Record[OAuthClient], Depends(_get_client)]
_BrowserSecret = Annotated[str, Depends(_require_browser_secret)]


@router.get("", include_in_schema=False)
async def show_consent_page(context: HttpContextDep, client: _Client, link: str = "") -> Response:
    """Stores nothing, so a link preview does not disturb an attempt."""
    link_ref = LinkRef(org=client.org, client=client.id, link=link)
    await context.gateway.runtime.bus.request(connections.CHECK_LINK, link_ref)
    browser_secret = _find_browser_secret(context) or secrets.token_hex(32)
    query = urlencode({"link": link, "csrf": _compute_csrf_token(browser_secret)})
    page = pages.render_consent_page(client, f"{_get_client_url(client)}?{query}")
    # A SameSite=Strict cookie would not be sent on the redirect from the authorization server.
    page.set_cookie(
        _get_cookie_name(), browser_secret, secure=_is_https(), httponly=True, samesite="lax"
    )
    return page


@router.post("", include_in_schema=False)
async def start_attempt(
    gateway: GatewayDep, client: _Client, browser: _BrowserSecret, link: str = "", csrf: str = ""
) -> Response:
    if not hmac.compare_digest(csrf.encode(), _compute_csrf_token(browser).encode()):
        raise ServiceError("forbidden", "This request is not from the link's page.")
    step = _build_step(client, browser, Secret(link))
    ticket = (await gateway.runtime.bus.request(connections.START_ATTEMPT, step)).ticket.reveal()
    confirmation = client.spec.confirmation
    if isinstance(confirmation, ApplicationConfirmation):
        separator = "&" if urlsplit(confirmation.url).query else "?"
        return pages.make_redirect(f"{confirmation.url.rstrip('?')}{separator}ticket={ticket}")
    return pages.make_redirect(await IssuerSignIn(gateway, client, ticket, browser).build_url())


@router.get("/signed-in", include_in_schema=False)
async def finish_sign_in(
    gateway: GatewayDep,
    client: _Client,
    browser: _BrowserSecret,
    state: str = "",
    code: str | None = None,
    error: str | None = None,
    iss: str | None = None,
) -> Response:
    user = await IssuerSignIn(gateway, client, state, browser).identify_user(code, error, iss)
    confirmation = Confirmation(user=user, ticket=Secret(state), is_by_issuer=True)
    reply = await gateway.runtime.bus.request(connections.CONFIRM_ATTEMPT, confirmation)
    return await _redirect_to_server(gateway, _build_step(client, browser, reply.ticket))


@router.get("/continue", include_in_schema=False)
async def continue_attempt(
    gateway: GatewayDep, client: _Client, browser: _BrowserSecret, ticket: str = ""
) -> Response:
    return await _redirect_to_server(gateway, _build_step(client, browser, Secret(ticket)))


@router.get("/callback", include_in_schema=False)
async def finish_attempt(
    gateway: GatewayDep,
    client: _Client,
    browser: _BrowserSecret,
    state: str = "",
    code: str | None = None,
    error: str | None = None,
    iss: str | None = None,
) -> Response:
    response = AuthorizationResponse(
        **dict(_build_step(client, browser, Secret(state))),
        code=Secret(code or ""),
        iss=iss,
        error=error,
    )
    await gateway.runtime.bus.request(connections.FINISH_ATTEMPT, response, STEP_TIMEOUT_SECONDS)
    return_url = client.spec.return_url
    return pages.make_redirect(return_url) if return_url else pages.render_success_page()


@router.get("/client.json", include_in_schema=False)
async def read_client_metadata(client: _Client) -> Response:
    """The client ID metadata document, for a server that does not register clients."""
    url = _get_client_url(client)
    return JSONResponse({"client_id": f"{url}/client.json"} | build_client_metadata(url, "none"))


async def _redirect_to_server(gateway: Gateway, step: BrowserStep) -> Response:
    bus = gateway.runtime.bus
    redirect = await bus.request(connections.AUTHORIZE_ATTEMPT, step, STEP_TIMEOUT_SECONDS)
    return pages.make_redirect(redirect.url.reveal())


def _build_step(client: Record[OAuthClient], browser_secret: str, ticket: Secret) -> BrowserStep:
    return BrowserStep(
        org=client.org, client=client.id, browser=Secret(browser_secret), ticket=ticket
    )


def _get_client_url(client: Record[OAuthClient]) -> str:
    return build_client_url(require_public_url(), client.org, client.name)


def _find_browser_secret(context: HttpContext) -> str | None:
    value = get_cookie(context.headers, _get_cookie_name()) or ""
    return value if _BROWSER_SECRET_PATTERN.fullmatch(value) else None


def _get_cookie_name() -> str:
    # The prefix prevents a sibling domain from setting the cookie.
    return "__Host-sidelane_connect" if _is_https() else "sidelane_connect"


def _is_https() -> bool:
    return require_public_url().startswith("https:")


def _compute_csrf_token(browser_secret: str) -> str:
    return hashlib.sha256(f"csrf {browser_secret}".encode()).hexdigest()[:32]
