"""The runner's HTTP API."""

import asyncio
import hmac
import re
from collections.abc import Mapping

from starlette.types import Receive, Scope, Send

from sidelane_mcp_runner.entries import ServerEntry
from sidelane_mcp_runner.http_exchange import HttpExchange
from sidelane_mcp_runner.instance import Identity, ServerInstance
from sidelane_mcp_runner.messages import Json, RunnerError, get_object, parse_message
from sidelane_mcp_runner.pool import InstancePool
from sidelane_mcp_runner.relay import CALL_METHODS, Session
from sidelane_mcp_runner.settings import McpRunnerSettings
from sidelane_protocols.mcp import constants

_MCP_PATH_PATTERN = re.compile(r"/servers/([^/]+)/mcp")
_MISSING_CAPABILITY = -32021
# The stateless revision assigns these statuses to errors, which stdio has no means to express.
_STATUS_BY_ERROR_CODE = {
    constants.METHOD_NOT_FOUND: 404,
    constants.UNSUPPORTED_REVISION: 400,
    _MISSING_CAPABILITY: 400,
}


class RunnerApp:
    def __init__(
        self, entries: Mapping[str, ServerEntry], settings: McpRunnerSettings, pool: InstancePool
    ) -> None:
        self._entries = entries
        self._pool = pool
        self._max_body_bytes = settings.mcp_runner_max_message_bytes
        token = settings.mcp_runner_token.get_secret_value().strip()
        self._authorization = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = HttpExchange(scope, receive, send)
        try:
            await self._route_request(exchange)
        except RunnerError as error:
            await exchange.send_json(error.status, error.to_response(exchange.request_id))

    async def _route_request(self, exchange: HttpExchange) -> None:
        if exchange.path in ("/healthz", "/readyz"):
            return await exchange.send_json(200, {"status": "ok"})
        authorization = exchange.headers.get("authorization", "").encode(errors="surrogateescape")
        if not hmac.compare_digest(authorization, self._authorization):
            message = "Authorization must be Bearer and the value of SIDELANE_MCP_RUNNER_TOKEN."
            raise RunnerError.from_invalid_request(message, 401)
        if (exchange.method, exchange.path) == ("GET", "/servers"):
            servers = [
                {"name": name, "variables": entry.variables, "organizations": entry.organizations}
                for name, entry in self._entries.items()
            ]
            return await exchange.send_json(200, {"servers": servers})
        match = _MCP_PATH_PATTERN.fullmatch(exchange.path)
        if match is None or (entry := self._entries.get(match[1])) is None:
            message = "The path names no server of SIDELANE_MCP_CONFIG."
            raise RunnerError.from_invalid_request(message, 404)
        identity = _read_identity(entry, exchange.headers)
        if exchange.method == "POST":
            return await self._handle_post(exchange, identity)
        session_id = exchange.headers.get(constants.SESSION_HEADER)
        if exchange.method not in ("GET", "DELETE") or not session_id:
            message = "Use POST, or GET or DELETE with Mcp-Session-Id."
            raise RunnerError.from_invalid_request(message, 405)
        instance, session = self._pool.find_session(identity, session_id)
        if exchange.method == "GET":
            return await _stream_session(exchange, instance, session)
        instance.relay.end_session(session)
        return await exchange.send_json(200)

    async def _handle_post(self, exchange: HttpExchange, identity: Identity) -> None:
        message = parse_message(await exchange.read_body(self._max_body_bytes))
        if message is None or not isinstance(message.get("params", {}), dict):
            raise RunnerError.from_invalid_request("The body must be one JSON-RPC message.")
        exchange.request_id = message.get("id")
        method = message.get("method")
        is_request = method is not None and exchange.request_id is not None
        if identity.values is None and method in CALL_METHODS:
            raise _build_missing_variable_error(self._entries[identity.server_name].variables[0])
        if is_request and method == "initialize":
            response, session = await self._pool.open_session(identity, message)
            return await exchange.send_json(200, response, session.id if session else None)
        if session_id := exchange.headers.get(constants.SESSION_HEADER):
            instance, session = self._pool.find_session(identity, session_id)
        elif not is_request:
            # Without a session, a notification or a response cannot refer to any request.
            return await exchange.send_json(202)
        elif constants.REVISION_KEY not in get_object(get_object(message, "params"), "_meta"):
            raise RunnerError.from_invalid_request(
                f"The request needs Mcp-Session-Id, or {constants.REVISION_KEY} in _meta."
            )
        elif method == "server/discover":
            response = await self._pool.discover_server(identity, message)
            return await exchange.send_json(_get_stateless_status(response), response)
        else:
            instance, session = self._pool.get_stateless_instance(identity), None
        if is_request:
            return await _relay_request(exchange, instance, session, message)
        instance.relay.send_client_message(message, session)
        return await exchange.send_json(202)


def _read_identity(entry: ServerEntry, headers: Mapping[str, str]) -> Identity:
    organization = headers.get("sidelane-organization", "default")
    if organization not in entry.organizations:
        message = f"Sidelane-Organization is not in the organizations of server {entry.name}."
        raise RunnerError.from_invalid_request(message, 403)
    values, missing_names = [], []
    for name in entry.variables:
        if (value := headers.get(f"sidelane-variable-{name}")) is None:
            missing_names.append(name)
        else:
            values.append(value)
    if values and missing_names:
        raise _build_missing_variable_error(missing_names[0])
    return Identity(entry.name, organization, None if missing_names else tuple(values))


def _build_missing_variable_error(name: str) -> RunnerError:
    return RunnerError(
        f"The header Sidelane-Variable-{name} is missing.", 400, constants.INVALID_PARAMS
    )


def _get_stateless_status(response: Json) -> int:
    code = get_object(response, "error").get("code")
    return _STATUS_BY_ERROR_CODE.get(code, 200) if isinstance(code, int) else 200


async def _relay_request(
    exchange: HttpExchange, instance: ServerInstance, session: Session | None, message: Json
) -> None:
    request = instance.relay.send_request(message, session)
    disconnect_task = asyncio.create_task(exchange.close_on_disconnect(request.stream))
    try:
        first_message = await request.stream.get_message()
        if first_message is None and (response := request.stream.final_message):
            await exchange.send_json(200 if session else _get_stateless_status(response), response)
        else:
            await exchange.send_events(request.stream, first_message)
    finally:
        disconnect_task.cancel()
        if request.stream.final_message is None:
            # Streams are not resumable, so a disconnect cancels the request in every revision.
            instance.relay.cancel_request(request)
            instance.check_liveness()


async def _stream_session(
    exchange: HttpExchange, instance: ServerInstance, session: Session
) -> None:
    stream = instance.relay.open_stream(session)
    disconnect_task = asyncio.create_task(exchange.close_on_disconnect(stream))
    try:
        await exchange.send_events(stream)
    finally:
        disconnect_task.cancel()
        instance.relay.close_stream(session, stream)
