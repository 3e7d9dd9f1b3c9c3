"""Asks an MCP client's user to connect an account, by a URL elicitation."""

import re
import secrets
import time
from typing import Any

from pydantic_core import to_json

from sidelane_contracts.calls import ToolResult
from sidelane_contracts.connections import (
    CONNECTION_WAIT_SECONDS,
    WAIT_FOR_CONNECTION,
    ConnectionWait,
    EndUserRef,
)
from sidelane_core.errors import ServiceError
from sidelane_gateway.mcp.method_table import Handler, McpExtension
from sidelane_gateway.mcp.methods import encode_tool_result
from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_gateway.mcp.session_ids import get_elicitation_modes
from sidelane_protocols.mcp import constants

_URL_ELICITATION_REQUIRED = -32042
# The key of the input request has the OAuth client and the time, so it needs no `requestState`.
_INPUT_KEY_PATTERN = re.compile(r"sidelane/connect/([^/]+)/([0-9]{1,11})")
_GRACE_SECONDS = 5


async def request_missing_connection(handler: Handler, request: McpRequest[Any]) -> bytes:
    key, is_accepted = _pop_input_response(request)
    if key and is_accepted:
        # `accept` means only that the user has opened the link.
        user = EndUserRef.from_caller(request.identity.caller)
        wait = ConnectionWait(user=user, client=key[1], created_after=int(key[2]))
        bus = request.context.gateway.runtime.bus
        await bus.request(WAIT_FOR_CONNECTION, wait, CONNECTION_WAIT_SECONDS + _GRACE_SECONDS)
    try:
        return await handler(request)
    except ServiceError as error:
        if error.code != "connection_required":
            raise
        if "url" in get_elicitation_modes(request) and (is_accepted or not key):
            return _request_elicitation(request, error)
        if request.method != "tools/call":
            raise RpcError(
                constants.INVALID_REQUEST, error.summary, data=error.extensions
            ) from None
        failure = ToolResult.from_text(error.summary, error.code)
        return await encode_tool_result(failure, request.revision)


def _pop_input_response(request: McpRequest[Any]) -> tuple[re.Match[str] | None, bool]:
    """Remove the response to `_request_elicitation`. Return its key, and whether it accepts."""
    responses = request.params.get("inputResponses")
    if request.is_stateless and isinstance(responses, dict):
        for key in filter(None, map(_INPUT_KEY_PATTERN.fullmatch, responses)):
            response = responses.pop(key[0])
            return key, isinstance(response, dict) and response.get("action") == "accept"
    return None, False


def _request_elicitation(request: McpRequest[Any], error: ServiceError) -> bytes:
    client = error.extensions["oauth_client"]
    message = f"Connect your account for {client}."
    params = {"mode": "url", "url": error.extensions["connect_url"], "message": message}
    if not request.is_stateless:
        data = {"elicitations": [params | {"elicitationId": secrets.token_hex(16)}]}
        raise RpcError(_URL_ELICITATION_REQUIRED, message, data=data) from None
    input_request = {"method": "elicitation/create", "params": params}
    return to_json(
        {
            "resultType": "input_required",
            "inputRequests": {f"sidelane/connect/{client}/{int(time.time())}": input_request},
            "_meta": {constants.SERVER_INFO_KEY: constants.IMPLEMENTATION},
        }
    )


EXTENSION = McpExtension(
    middleware=dict.fromkeys(constants.INTERACTIVE_METHODS, request_missing_connection)
)
