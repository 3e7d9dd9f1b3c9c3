"""Cancellations and responses from handshake-revision clients, which may reach any replica."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from sidelane_contracts.mcp_interaction import (
    MCP_CANCELLATION,
    Cancellation,
    ClientResponse,
    build_response_subject,
)
from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.mcp.approval_answers import REQUEST_PREFIX, publish_answer
from sidelane_gateway.mcp.method_table import Handler
from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_gateway.mcp.session_ids import compute_client_id
from sidelane_protocols.mcp import constants
from sidelane_runtime.bus import Bus

_REQUEST_CANCELLED = -32800
_SERVER_REQUEST_ID = re.compile(r"([0-9a-f]{16})\.[0-9a-f]{32}")

# By request digest. Expiring a scope cancels its request.
_cancel_scopes: dict[str, asyncio.Timeout] = {}


@asynccontextmanager
async def subscribe_cancellations(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.runtime.bus.subscribe_broadcast(MCP_CANCELLATION, _handle_cancellation)
    yield


def run_cancellable(handler: Handler, request: McpRequest[Any]) -> Awaitable[bytes]:
    """Run `handler` until it returns, or the client of `request` sends a cancellation."""
    client_id = compute_client_id(request.identity.caller, request.headers)
    return _run_in_cancel_scope(handler, request, client_id) if client_id else handler(request)


async def _run_in_cancel_scope(handler: Handler, request: McpRequest[Any], client_id: str) -> bytes:
    digest, scope = _compute_request_digest(client_id, request.id), asyncio.timeout(None)
    try:
        async with scope:
            _cancel_scopes[digest] = scope
            return await handler(request)
    except TimeoutError:
        if not scope.expired():
            raise
        # The HTTP request needs a response. The client ignores it.
        raise RpcError(_REQUEST_CANCELLED, "The client cancelled the request.") from None
    finally:
        if _cancel_scopes.get(digest) is scope:
            del _cancel_scopes[digest]


async def publish_cancellation(bus: Bus, client_id: str | None, params: object) -> None:
    # Without `client_id`, a request id could match another client that has the same key.
    if client_id and isinstance(params, dict):
        digest = _compute_request_digest(client_id, params.get("requestId"))
        await bus.publish_broadcast(MCP_CANCELLATION, Cancellation(request_digest=digest))


async def forward_response(bus: Bus, client_id: str | None, message: dict[str, Any]) -> None:
    """Deliver the JSON-RPC response `message` to the proxy replica that awaits it."""
    field = "result" if "result" in message else "error"
    if not isinstance(message[field], dict):
        raise RpcError(constants.INVALID_REQUEST, f"{field} must be an object.", 400)
    if client_id and str(message.get("id")).startswith(REQUEST_PREFIX):
        await publish_answer(bus, client_id, message)
        return
    match = _SERVER_REQUEST_ID.fullmatch(str(message.get("id")))
    if client_id and match:
        response = ClientResponse(
            client_id=client_id, request_id=match[0], outcome={field: message[field]}
        )
        try:
            await bus.request(build_response_subject(match[1]), response)
        except ServiceError as error:
            if error.code != "not_found":
                raise
        else:
            return
    error_message = "No request with this id is pending for this key and Mcp-Session-Id."
    raise RpcError(constants.INVALID_REQUEST, error_message, 400)


async def _handle_cancellation(cancellation: Cancellation) -> None:
    if scope := _cancel_scopes.pop(cancellation.request_digest, None):
        scope.reschedule(0)


def _compute_request_digest(client_id: str, request_id: object) -> str:
    return hashlib.sha256(f"{client_id}{request_id!r}".encode()).hexdigest()
