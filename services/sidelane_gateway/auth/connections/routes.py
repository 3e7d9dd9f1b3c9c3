"""`/connections`."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.base import QueryFilter
from sidelane_contracts.caller import Caller
from sidelane_contracts.connections import (
    CONFIRM_ATTEMPT,
    CREATE_LINK,
    LIST_CONNECTIONS,
    REVOKE_CONNECTION,
    STEP_TIMEOUT_SECONDS,
    Confirmation,
    Connection,
    ConnectionList,
    ConnectionQuery,
    ConnectionRef,
    ConnectLink,
    EndUserRef,
    build_client_url,
    make_connection_not_found_error,
)
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.http.dependencies import AnyCaller, GatewayDep
from sidelane_gateway.http.routing import JsonBody, create_router
from sidelane_runtime.public_url import require_public_url
from sidelane_validation.declaration import Name
from sidelane_validation.identity import Scope

router = create_router(prefix="/connections", tags=["connections"])


class LinkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    oauth_client: Name


class ConfirmationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    ticket: str = Field(repr=False, description="The `ticket` in the query of the page.")


class ConfirmationResult(BaseModel):
    continue_url: str = Field(description="Redirect the browser that sent the ticket here.")


class ConnectionFilter(QueryFilter):
    oauth_client: str | None = None
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


@router.get("", operation_id="list_connections")
async def list_connections(
    gateway: GatewayDep, caller: AnyCaller, filters: Annotated[ConnectionFilter, Query()]
) -> ConnectionList:
    """List the end user's connections. Without an end user, and with the scope `read`, all."""
    query = _build_query(caller, "read").model_copy(
        update={"client": filters.oauth_client, "limit": filters.limit, "cursor": filters.cursor}
    )
    return await gateway.runtime.bus.request(LIST_CONNECTIONS, query)


@router.post("", operation_id="create_connect_link")
async def create_connect_link(
    gateway: GatewayDep, caller: AnyCaller, body: JsonBody[LinkRequest]
) -> ConnectLink:
    """Return the link at which the end user connects an account, or replaces the connected one."""
    caller.require_scope("call")
    request = ConnectionRef(user=EndUserRef.from_caller(caller), client=body.oauth_client)
    return await gateway.runtime.bus.request(CREATE_LINK, request, STEP_TIMEOUT_SECONDS)


@router.post("/confirm", operation_id="confirm_connection")
async def confirm_connection(
    gateway: GatewayDep, caller: AnyCaller, body: JsonBody[ConfirmationRequest]
) -> ConfirmationResult:
    """State that the request's end user is signed in at the browser that sent the ticket."""
    caller.require_scope("call")
    request = Confirmation(user=EndUserRef.from_caller(caller), ticket=Secret(body.ticket))
    reply = await gateway.runtime.bus.request(CONFIRM_ATTEMPT, request)
    client_url = build_client_url(require_public_url(), caller.org, reply.client)
    return ConfirmationResult(continue_url=f"{client_url}/continue?ticket={reply.ticket.reveal()}")


@router.get("/{id}", operation_id="read_connection")
async def read_connection(gateway: GatewayDep, caller: AnyCaller, id: str) -> Connection:  # noqa: A002
    page = await gateway.runtime.bus.request(LIST_CONNECTIONS, _build_query(caller, "read", id))
    if not page.data:
        raise make_connection_not_found_error()
    return page.data[0]


@router.delete("/{id}", operation_id="revoke_connection", status_code=204)
async def revoke_connection(gateway: GatewayDep, caller: AnyCaller, id: str) -> None:  # noqa: A002
    """Delete the tokens, and revoke them at the authorization server if it supports that."""
    query = _build_query(caller, "manage", id)
    await gateway.runtime.bus.request(REVOKE_CONNECTION, query, STEP_TIMEOUT_SECONDS)


def _build_query(caller: Caller, scope: Scope, connection_id: str | None = None) -> ConnectionQuery:
    """Require `scope`, unless `caller` may call tools and is confined to one end user."""
    if not (caller.end_user and "call" in caller.scopes):
        caller.require_scope(scope)
    return ConnectionQuery(
        org=caller.org, key=caller.key, id=connection_id, end_user=caller.end_user
    )
