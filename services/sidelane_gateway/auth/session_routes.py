"""`/auth`: a browser's session, by password, key or one-time link."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Annotated, Any

from fastapi import Depends, Response
from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.caller import Caller
from sidelane_contracts.forms import LIST_FORM_TOOLS, TOOL_PREFIX, ListFormToolsRequest
from sidelane_contracts.sign_in import SignInMethod
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.auth import throttle
from sidelane_gateway.auth.login import get_request_address, set_cookie, start_session
from sidelane_gateway.auth.passwords import authenticate_password, find_password_user
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.cookies import SESSION_COOKIE, get_session_token, is_from_console
from sidelane_gateway.http.dependencies import (
    Authenticated,
    HttpContextDep,
)
from sidelane_gateway.http.routing import BodyOptions, create_router
from sidelane_gateway.identity import find_key
from sidelane_runtime.model_lookup import list_allowed_models
from sidelane_runtime.records import Record
from sidelane_validation.identity import Key

_LINK_TTL = timedelta(minutes=15)
_MAX_BODY_BYTES = 16 * 1024
_NO_STORE_HEADERS = {"cache-control": "no-store"}

router = create_router(prefix="/auth", tags=["sign-in"])


class SignIn(BaseModel):
    """A username and a password, a key, or a link's token."""

    model_config = ConfigDict(extra="forbid")

    username: str = Field("", repr=False)
    password: str = Field("", repr=False)
    key: str = Field("", repr=False)
    link: str = Field("", repr=False)


class SessionView(BaseModel):
    organization: str
    name: str = Field(description="The name of the user or the key.")
    id: str = Field(description="The id of the user or the key.")
    has_password: bool = Field(description="Whether this is a user who signs in with a password.")
    scopes: list[str]
    is_admin: bool
    forms_only: bool = Field(description="Whether its policy allows only form tools.")
    form_tools: list[str] = Field(description="The form tools that this user may call.")
    models: list[str]


class SignInLink(BaseModel):
    path: str = Field(description="Opens the console as this key, once, within 15 minutes.")


@asynccontextmanager
async def create_expiry_indexes(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.sessions.create_indexes()
    await gateway.runtime.store.ensure_ttl_index(throttle.COLLECTION, "expires_at", 0)
    yield


async def _require_console_origin(context: HttpContextDep) -> None:
    if not is_from_console(context.headers):
        raise ServiceError("forbidden", "Sign in from the console's own page.")


@router.post(
    "/session",
    operation_id="sign_in_auth_session_post",
    status_code=204,
    dependencies=[Depends(_require_console_origin)],
)
async def sign_in(
    context: HttpContextDep, credentials: Annotated[SignIn, BodyOptions(max_bytes=_MAX_BODY_BYTES)]
) -> Response:
    """Set a session cookie, which is accepted only with the header `x-sidelane-console`."""
    store, address = context.gateway.runtime.store, get_request_address(context)
    async with throttle.count_attempt(store, f"from {address}", throttle.MAX_FAILURES_PER_ADDRESS):
        owner, method = await _authenticate_credentials(context.gateway, credentials, address)
    return await start_session(context, owner, method, Response(status_code=204))


@router.get("/session", operation_id="read_session_auth_session_get")
async def read_session(
    context: HttpContextDep, identity: Authenticated, response: Response
) -> SessionView:
    caller, gateway = identity.caller, context.gateway
    models = list_allowed_models(gateway.runtime.registry, caller)
    response.headers.update(_NO_STORE_HEADERS)
    return SessionView(
        organization=caller.org,
        name=identity.key.name,
        id=caller.key,
        has_password=find_password_user(gateway.runtime.registry, caller) is not None,
        scopes=list(caller.scopes),
        is_admin=caller.is_admin,
        forms_only=all(glob.startswith(TOOL_PREFIX) for glob in caller.tools),
        form_tools=await _list_form_tool_names(
            gateway, caller, as_agent=context.get_request_key() is not None
        ),
        models=[model.name for model in sorted(models, key=lambda model: model.id)],
    )


@router.delete("/session", operation_id="sign_out_auth_session_delete", status_code=204)
async def sign_out(context: HttpContextDep) -> Response:
    token = get_session_token(context.headers)
    if token is None:
        raise ServiceError("unauthenticated", "There is no session to end.")
    await context.gateway.sessions.end_session(token)
    return set_cookie(context, Response(status_code=204), SESSION_COOKIE)


@router.post("/links", operation_id="create_link_auth_links_post", status_code=201)
async def create_link(
    context: HttpContextDep, identity: Authenticated, response: Response
) -> SignInLink:
    """Create a one-time sign-in link. Requires a key, so a session cannot renew itself."""
    gateway, key = context.gateway, identity.key
    if context.get_request_key() is None or not key.id.startswith(Key.id_prefix):
        raise ServiceError("forbidden", "Only a key can make a sign-in link.")
    token = await gateway.sessions.issue_token("link", key, _LINK_TTL)
    response.headers.update(_NO_STORE_HEADERS)
    # Browsers do not send the URL fragment, so the token appears in no server log.
    return SignInLink(path=f"/console#link={token}")


async def _list_form_tool_names(gateway: Gateway, caller: Caller, *, as_agent: bool) -> list[str]:
    with suppress(ServiceError):
        request = ListFormToolsRequest(caller=caller, as_agent=as_agent)
        tool_list = await gateway.runtime.bus.request(LIST_FORM_TOOLS, request)
        return [tool["name"] for tool in tool_list.tools]
    return []


async def _authenticate_credentials(
    gateway: Gateway, credentials: SignIn, address: str
) -> tuple[Record[Any], SignInMethod]:
    runtime = gateway.runtime
    runtime.registry.require_fresh()
    if credentials.link:
        return await gateway.sessions.redeem_link(credentials.link), "link"
    if credentials.key:
        return await find_key(runtime.registry, credentials.key.strip()), "key"
    if credentials.username and credentials.password:
        user = await authenticate_password(
            runtime, credentials.username.strip(), credentials.password, address
        )
        return user, "password"
    raise make_validation_error("body", "Give a username and a password, or a key.")
