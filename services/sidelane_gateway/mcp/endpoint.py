"""MCP over streamable HTTP: JSON-RPC requests by POST, with JSON or SSE responses."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import Field
from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_json
from sidelane_gateway.http.context import (
    PROBLEM_JSON,
    Headers,
    HttpContext,
    RawRoute,
    build_error_headers,
    encode_problem_details,
)
from sidelane_gateway.http.cookies import get_session_token
from sidelane_gateway.http.openapi import describe_json, describe_operation
from sidelane_gateway.identity import Identity
from sidelane_gateway.mcp.client_messages import (
    forward_response,
    publish_cancellation,
    run_cancellable,
)
from sidelane_gateway.mcp.method_table import McpExtension, MethodTable
from sidelane_gateway.mcp.methods import ToolServer, build_method_table
from sidelane_gateway.mcp.requests import (
    McpRequest,
    RequestHeaders,
    RpcError,
    get_header,
    resolve_revision,
)
from sidelane_gateway.mcp.response import McpResponse
from sidelane_gateway.mcp.session_ids import compute_client_id
from sidelane_protocols.mcp import constants
from sidelane_runtime.settings import EnvironmentSettings, load_settings
from sidelane_runtime.telemetry.tracing import Span

ToolServerFactory = Callable[..., Awaitable[ToolServer]]
_RpcResponse = tuple[int, bytes, Headers]

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_FIRST_REVISION_WITHOUT_BATCHES = "2025-06-18"
_MAX_BATCH_SIZE = 32
_POST_ONLY_ERROR = encode_problem_details(
    ServiceError("method_not_allowed", "Use streamable HTTP: there is no stream or session here.")
)
_NO_SPAN = nullcontext()
_ACCEPTED: _RpcResponse = (202, b"", ())


class McpServingSettings(EnvironmentSettings):
    mcp_origins: str = Field(
        "",
        description="Origins beside loopback, comma-separated, whose pages may call MCP endpoints.",
    )


@dataclass(slots=True, repr=False)
class _Exchange:
    """What the messages of one HTTP request have in common."""

    context: HttpContext
    identity: Identity
    server: ToolServer
    methods: MethodTable
    headers: RequestHeaders
    response: McpResponse


def create_mcp_route(
    path: str,
    open_server: ToolServerFactory,
    *,
    operation_id: str,
    tag: str,
    name: str = "mcp",
    extensions: Iterable[McpExtension] = (),
    serve_session: Callable[[HttpContext, Identity, Any], Awaitable[None]] | None = None,
) -> RawRoute:
    """Create an MCP route at `path`.

    `open_server(context, identity, *path_parameters)` may raise a `ServiceError`. `name` is the
    `entrance` field in the audit log. `serve_session` handles a GET or DELETE with a session id.
    """
    methods = build_method_table(extensions)

    async def serve_mcp(context: HttpContext, *path_parameters: str) -> None:
        """An MCP server over streamable HTTP, for clients of every revision."""
        # A page that rebinds its DNS name has no session cookie, so the console needs no entry.
        if b"origin" in context.headers and (
            context.get_request_key() is not None or not get_session_token(context.headers)
        ):
            _check_origin(context.get_header(b"origin"))
        identity = await context.authenticate(name)
        if context.scope["method"] != "POST":
            if serve_session and context.get_header(constants.SESSION_HEADER.encode()):
                server = await open_server(context, identity, *path_parameters)
                return await serve_session(context, identity, server)
            return await context.send_response(
                405, _POST_ONLY_ERROR, PROBLEM_JSON, [(b"allow", b"POST")]
            )
        server = await open_server(context, identity, *path_parameters)
        body, headers = await context.read_body(), _get_mcp_headers(context)
        response = McpResponse(context)
        exchange = _Exchange(context, identity, server, methods, headers, response)
        with context.cancel_on_disconnect():
            status, response_body, response_headers = await _handle_body(exchange, body, name)
        if response.is_streaming:
            return await response.end_stream(response_body)
        return await context.send_response(status, response_body, headers=response_headers)

    message = {"type": "object", "description": "A JSON-RPC message of MCP."}
    operation = describe_operation(
        operation_id, tag=tag, body=message, responses={"200": describe_json(message)}
    )
    return RawRoute(["POST", "GET", "DELETE"], path, serve_mcp, operation=operation)


def _check_origin(origin: str | None) -> None:
    # Not compared with Host: a page that rebinds its DNS name controls both.
    if (
        origin is not None
        and not _LOOPBACK_ORIGIN.fullmatch(origin)
        and origin not in _get_allowed_origins()
    ):
        raise ServiceError("forbidden", "This Origin is not in SIDELANE_MCP_ORIGINS.")


@cache
def _get_allowed_origins() -> frozenset[str]:
    origins = load_settings(McpServingSettings).mcp_origins.replace(",", " ").split()
    return frozenset(origin.lower().rstrip("/") for origin in origins)


def _get_mcp_headers(context: HttpContext) -> RequestHeaders:
    """Return the request headers, joining repeated ones so that they cannot match the body."""
    if len(context.headers) == len(context.scope["headers"]):
        return context.headers
    joined: dict[bytes, bytes] = {}
    for name, value in context.scope["headers"]:
        joined[name] = b"%b, %b" % (joined[name], value) if name in joined else value
    return joined


async def _handle_body(exchange: _Exchange, body: bytes, name: str) -> _RpcResponse:
    try:
        message = parse_json(body)
    except ServiceError as service_error:
        return _build_error_response(
            exchange, None, RpcError(constants.PARSE_ERROR, service_error.message, 400)
        )
    if not isinstance(message, list) or not _supports_batches(exchange.headers):
        return await _handle_message(exchange, message)
    if not 0 < len(message) <= _MAX_BATCH_SIZE:
        error_message = f"A batch must have 1 to {_MAX_BATCH_SIZE} messages."
        return _build_error_response(
            exchange, None, RpcError(constants.INVALID_REQUEST, error_message, 400)
        )
    # Each message counts against the key's rate limit, before any of them runs.
    for _ in message[1:]:
        await exchange.context.authenticate(name)
    responses = [(await _handle_message(exchange, item))[1] for item in message]
    return (200, b"[%b]" % b",".join(filter(None, responses)), ()) if any(responses) else _ACCEPTED


def _supports_batches(headers: RequestHeaders) -> bool:
    return (get_header(headers, constants.REVISION_HEADER) or "") < _FIRST_REVISION_WITHOUT_BATCHES


async def _handle_message(exchange: _Exchange, message: Any) -> _RpcResponse:
    fields = message if isinstance(message, dict) else {}
    method, params, request_id = fields.get("method"), fields.get("params"), fields.get("id")
    if type(request_id) not in (str, int):
        request_id = None
    try:
        if (
            method is None
            and fields.get("jsonrpc") == "2.0"
            and fields.keys() & {"result", "error"}
        ):
            client_id = compute_client_id(exchange.identity.caller, exchange.headers)
            await forward_response(exchange.context.gateway.runtime.bus, client_id, fields)
            return _ACCEPTED
        if fields.get("jsonrpc") != "2.0" or not isinstance(method, str):
            raise _make_invalid_request_error(
                'The body must be one request, with "jsonrpc": "2.0" and a method.'
            )
        if "id" not in fields and method.startswith("notifications/"):
            if method == "notifications/cancelled":
                client_id = compute_client_id(exchange.identity.caller, exchange.headers)
                await publish_cancellation(exchange.context.gateway.runtime.bus, client_id, params)
            return _ACCEPTED
        if request_id is None:
            raise _make_invalid_request_error("A request needs an id: a string or an integer.")
        if params is not None and not isinstance(params, dict):
            raise _make_invalid_request_error("params must be an object.")
        params = params or {}
        with _start_call_span(exchange.context, method, params):
            request = McpRequest(
                exchange.server,
                method,
                params,
                request_id,
                exchange.headers,
                resolve_revision(method, params, exchange.headers),
                exchange.identity,
                exchange.context,
                exchange.response,
            )
            result = await run_cancellable(exchange.methods.dispatch_request, request)
    except RpcError as error:
        return _build_error_response(exchange, request_id, error)
    except ServiceError as service_error:
        code = (
            constants.INTERNAL_ERROR if service_error.status >= 500 else constants.INVALID_REQUEST
        )
        rpc_error = RpcError(code, service_error.summary, service_error.status)
        return _build_error_response(
            exchange, request_id, rpc_error, build_error_headers(service_error)
        )
    body = b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (to_json(request_id), result)
    return 200, body, exchange.response.headers


def _start_call_span(
    context: HttpContext, method: str, params: dict[str, Any]
) -> AbstractContextManager[object]:
    """Continue the trace in `params._meta`, since one HTTP request may contain several calls."""
    meta = params.get("_meta")
    traceparent = meta.get("traceparent") if isinstance(meta, dict) else None
    if method != "tools/call" or not isinstance(traceparent, str):
        return _NO_SPAN
    # The response's x-trace-id is taken from `context.span`.
    context.span = Span(method, "server", traceparent)
    return context.span


def _make_invalid_request_error(message: str) -> RpcError:
    return RpcError(constants.INVALID_REQUEST, message, 400)


def _build_error_response(
    exchange: _Exchange, request_id: object, error: RpcError, headers: Headers = ()
) -> _RpcResponse:
    message = {"jsonrpc": "2.0", "id": request_id, "error": error.error}
    revision = get_header(exchange.headers, constants.REVISION_HEADER)
    # JSON-RPC uses null for an unknown id, but the stateless revision's schema forbids null.
    if request_id is None and revision == constants.STATELESS_REVISION:
        del message["id"]
    return error.status, to_json(message), headers
