"""The last step of every sign-in method: issues a session and sets its cookie."""

from datetime import timedelta
from functools import cache
from typing import Any, Literal

from fastapi import Response

from sidelane_contracts.caller import Caller
from sidelane_contracts.sign_in import AUTHORIZE_LOGIN, LoginRequest, SignInMethod, SignInTried
from sidelane_core.errors import ServiceError
from sidelane_gateway.auth.client_ip import get_client_address
from sidelane_gateway.auth.settings import SignInSettings
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.http.cookies import SESSION_COOKIE
from sidelane_runtime.identity import get_effective_key
from sidelane_runtime.records import Record
from sidelane_runtime.settings import load_settings
from sidelane_validation.form_tools import FormToolList
from sidelane_validation.users import UserAccount


@cache
def get_sign_in_settings() -> SignInSettings:
    return load_settings(SignInSettings)


def get_request_address(context: HttpContext) -> str:
    peer, forwarded_for = context.scope["client"][0], context.get_header(b"x-forwarded-for")
    return get_client_address(peer, forwarded_for, get_sign_in_settings().proxy_networks)


async def start_session(
    context: HttpContext, owner: Record[Any], method: SignInMethod, response: Response
) -> Response:
    gateway = context.gateway
    identity = await gateway.identify_key(get_effective_key(owner), "rest")
    caller = gateway.admit_identity(identity).caller
    if owner.model is UserAccount:
        await _require_login_option(gateway, caller)
    await issue_session_cookie(context, owner, method, response)
    gateway.runtime.events.emit_event(
        owner.org, SignInTried(key=owner.id, method=method, outcome="ok")
    )
    return response


async def issue_session_cookie(
    context: HttpContext, owner: Record[Any], method: SignInMethod, response: Response
) -> Response:
    hours = get_sign_in_settings().session_hours
    ttl = timedelta(
        hours=min(hours, get_sign_in_settings().oidc_session_hours) if method == "oidc" else hours
    )
    token = await context.gateway.sessions.issue_token("session", owner, ttl)
    return set_cookie(context, response, SESSION_COOKIE, token, ttl)


def set_cookie(
    context: HttpContext,
    response: Response,
    name: str,
    value: str = "",
    ttl: timedelta = timedelta(0),
    same_site: Literal["strict", "lax"] = "strict",
) -> Response:
    """Set the cookie `name` on `response`. With the default `value` and `ttl`, delete it."""
    # TLS terminates before the gateway, so only these show whether the browser uses HTTPS.
    origin = context.get_header(b"origin") or get_sign_in_settings().public_url or ""
    secure, seconds = origin.startswith("https:"), int(ttl.total_seconds())
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite=same_site)
    return response


async def _require_login_option(gateway: Gateway, caller: Caller) -> None:
    """Reject `caller` if a forms role denies login, or if forms exist but cannot be queried."""
    try:
        await gateway.runtime.bus.request(AUTHORIZE_LOGIN, LoginRequest(caller=caller))
    except ServiceError as error:
        if error.code == "forbidden":
            raise
        await gateway.runtime.registry.sync()
        # The forms service registers this tool list when it starts with a forms directory.
        if any(
            tool_list.spec.tools
            for tool_list in gateway.runtime.registry.list_records(FormToolList, caller.org)
        ):
            message = f"Cannot read the forms roles that authorize sign-in. {error.message}"
            raise ServiceError("unavailable", message, retry_after=1) from None
