"""`subscriptions/listen`, and the GET stream and subscribe methods of the handshake revisions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from sidelane_core.errors import ServiceError
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.context import HttpContext
from sidelane_gateway.identity import Identity, hash_token
from sidelane_gateway.mcp.method_table import McpExtension, Method
from sidelane_gateway.mcp.methods import encode_result
from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_gateway.mcp.response import McpResponse
from sidelane_gateway.mcp.session_ids import can_render_apps, compute_client_id
from sidelane_gateway.mcp.subscriptions.hub import StreamHub
from sidelane_gateway.mcp.subscriptions.sessions import SessionSubscriptions
from sidelane_gateway.mcp.subscriptions.streams import MAX_URIS, ClientStream, Subscription
from sidelane_gateway.mcp.subscriptions.task_notifications import watch_tasks
from sidelane_gateway.mcp.toolsets import VARIABLES_KEY, ToolsetServer
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.client_features import APPS_FEATURE
from sidelane_protocols.mcp.content_methods import RESOURCE_NOT_FOUND, Json
from sidelane_protocols.mcp.subscriptions import (
    ACKNOWLEDGED,
    CAPABILITY_BY_FIELD,
    LISTEN,
    MAX_URI_CHARS,
    SUBSCRIBE,
    SUBSCRIPTION_ID_KEY,
    TOOLS_FIELD,
    UNSUBSCRIBE,
    URIS_FIELD,
)
from sidelane_protocols.mcp.tasks import TASK_IDS_FIELD


class _State(NamedTuple):
    hub: StreamHub
    sessions: SessionSubscriptions


_state_by_gateway: dict[Gateway, _State] = {}


@asynccontextmanager
async def run_subscriptions(gateway: Gateway) -> AsyncIterator[None]:
    state = _State(StreamHub(gateway), SessionSubscriptions(gateway.runtime))
    state.hub.start()
    await state.sessions.start()
    _state_by_gateway[gateway] = state
    try:
        yield
    finally:
        del _state_by_gateway[gateway]


async def serve_session(context: HttpContext, identity: Identity, server: Any) -> None:
    """Serve a GET or DELETE request that has an Mcp-Session-Id header."""
    hub, sessions = _state_by_gateway[context.gateway]
    session = _hash_session(context, identity, server)
    if context.scope["method"] == "DELETE":
        await sessions.end_session(session)
        return await context.send_response(200, b"{}")
    await context.read_body()
    response = McpResponse(context)
    with (
        context.cancel_on_disconnect(),
        hub.open_stream(context, identity, server.record) as stream,
    ):
        async with sessions.attach_stream(session, stream):
            await hub.serve_stream(stream, response, response.send_keepalive, {})
    return await response.end_stream(b"")


async def _handle_listen(request: McpRequest[ToolsetServer]) -> bytes:
    requested = _parse_filter(request.params.get("notifications"))
    if not request.response.can_stream:
        message = "The Accept header must include text/event-stream."
        raise RpcError(constants.INVALID_REQUEST, message, 406)
    hub = _state_by_gateway[request.context.gateway].hub
    meta = {"_meta": {SUBSCRIPTION_ID_KEY: request.id}}
    with hub.open_stream(request.context, request.identity, request.server.record) as stream:
        # A stateless client's calls do not declare elicitation in an upstream session.
        stream.features = (APPS_FEATURE,) if can_render_apps(request) else ()
        accepted = await _start_subscription(stream, request, requested)

        async def send_acknowledgement() -> None:
            params = meta | {"notifications": accepted}
            await request.response.send_notification(ACKNOWLEDGED, params)

        async with watch_tasks(stream, request) as task_ids:
            if task_ids:
                accepted[TASK_IDS_FIELD] = task_ids
            await hub.serve_stream(stream, request.response, send_acknowledgement, meta)
    return encode_result(request, meta)


async def _handle_subscribe(request: McpRequest[ToolsetServer]) -> bytes:
    context, identity = request.context, request.identity
    hub, sessions = _state_by_gateway[context.gateway]
    uri, session = _parse_uri(request), _hash_session(context, identity, request.server)
    # Subscribes upstream here too, so that the client gets any error in this response.
    with hub.open_stream(context, identity, request.server.record) as stream:
        await _start_subscription(stream, request, {URIS_FIELD: [uri]})
        if not stream.watches:
            raise RpcError(RESOURCE_NOT_FOUND, "This toolset has no such resource.")
        if not any(watch.accepted for watch in stream.watches.values()):
            message = "The resource's MCP server does not support subscriptions."
            raise RpcError(constants.METHOD_NOT_FOUND, message)
        await sessions.add_subscription(
            identity.caller.org, session, _hash_uri(request), uri, _get_variables(request)
        )
    return b"{}"


async def _handle_unsubscribe(request: McpRequest[ToolsetServer]) -> bytes:
    session = _hash_session(request.context, request.identity, request.server)
    sessions = _state_by_gateway[request.context.gateway].sessions
    await sessions.remove_subscription(session, _hash_uri(request))
    return b"{}"


async def _start_subscription(
    stream: ClientStream, request: McpRequest[ToolsetServer], requested: Json
) -> Json:
    """Return the accepted part of `requested`. Raise if every upstream server failed."""
    stream.subscriptions = [Subscription(requested, _get_variables(request))]
    await stream.update_watches()
    await stream.wait_for_watches()
    accepted: Json = {TOOLS_FIELD: True} if TOOLS_FIELD in requested else {}
    accepted_targets: set[tuple[str, str]] = set()
    errors: list[ServiceError] = []
    for watch in stream.watches.values():
        if watch.error and TOOLS_FIELD not in watch.spec.notifications:
            errors.append(watch.error)
        accepted |= {field: True for field in watch.accepted if field != URIS_FIELD}
        server = watch.spec.server.name
        accepted_targets.update((server, uri) for uri in watch.accepted.get(URIS_FIELD, ()))
    resolve_uri = stream.namespace.resolve_uri
    if uris := [
        uri for uri in requested.get(URIS_FIELD, ()) if resolve_uri(uri) in accepted_targets
    ]:
        accepted[URIS_FIELD] = uris
    if errors and not accepted:
        code = constants.INTERNAL_ERROR if errors[0].status >= 500 else constants.INVALID_PARAMS
        raise RpcError(code, errors[0].summary)
    return accepted


def _get_variables(request: McpRequest[ToolsetServer]) -> object:
    # A non-object `_meta` is forwarded, so that variable validation rejects it.
    meta = request.params.get("_meta")
    return meta.get(VARIABLES_KEY) if isinstance(meta, dict) else meta


def _hash_session(context: HttpContext, identity: Identity, server: ToolsetServer) -> str:
    """Bind the session id to the key and toolset, so that it is useless with any other."""
    if not (client_id := compute_client_id(identity.caller, context.headers)):
        message = "Send the Mcp-Session-Id header from the response to initialize."
        raise RpcError(constants.INVALID_REQUEST, message, 400)
    return hash_token(f"{server.record.id} {client_id}")


def _hash_uri(request: McpRequest[ToolsetServer]) -> str:
    """Key the hash with the client id, so that a reader of the database cannot test guesses."""
    client_id = compute_client_id(request.identity.caller, request.context.headers)
    return hash_token(f"{request.server.record.id} {client_id} {_parse_uri(request)}")


def _parse_filter(notifications: object) -> Json:
    if not isinstance(notifications, dict):
        raise RpcError(constants.INVALID_PARAMS, "params.notifications must be an object.")
    requested: Json = {
        field: True for field in CAPABILITY_BY_FIELD if notifications.get(field) is True
    }
    if (uris := notifications.get(URIS_FIELD)) is None:
        return requested
    if not (isinstance(uris, list) and len(uris) <= MAX_URIS and all(map(_is_uri, uris))):
        raise RpcError(
            constants.INVALID_PARAMS,
            f"params.notifications.{URIS_FIELD} must be an array of at most {MAX_URIS} strings "
            f"of 1 to {MAX_URI_CHARS} characters.",
        )
    return requested | {URIS_FIELD: uris}


def _parse_uri(request: McpRequest[ToolsetServer]) -> str:
    if not _is_uri(uri := request.params.get("uri")):
        message = f"params.uri must be a string of 1 to {MAX_URI_CHARS} characters."
        raise RpcError(constants.INVALID_PARAMS, message)
    return str(uri)


def _is_uri(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_URI_CHARS


def _get_capabilities(request: McpRequest[ToolsetServer]) -> Json:
    capabilities: Json = {"tools": {"listChanged": True}}
    if request.server.record.spec.servers:
        capabilities["prompts"] = {"listChanged": True}
        capabilities["resources"] = {"listChanged": True, "subscribe": True}
    return capabilities


EXTENSION = McpExtension(
    {
        LISTEN: Method(_handle_listen, revisions=(constants.STATELESS_REVISION,)),
        SUBSCRIBE: Method(_handle_subscribe, "resources", constants.HANDSHAKE_REVISIONS),
        UNSUBSCRIBE: Method(_handle_unsubscribe, "resources", constants.HANDSHAKE_REVISIONS),
    },
    _get_capabilities,
)
