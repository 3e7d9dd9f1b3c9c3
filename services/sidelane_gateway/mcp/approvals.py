"""Asks the client's own user to confirm a held call, by elicitation.

The answer arrives in a protocol message of the client. A model writes only a call's arguments, so
it cannot give that answer.
"""

import json
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.mcp.approval_answers import REQUEST_PREFIX, parse_action, send_elicitation
from sidelane_gateway.mcp.method_table import Handler, McpExtension, apply_if
from sidelane_gateway.mcp.methods import encode_tool_result
from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_gateway.mcp.session_ids import compute_client_id, get_elicitation_modes
from sidelane_gateway.mcp.toolsets import VARIABLES_KEY
from sidelane_protocols.mcp import constants
from sidelane_tools.approvals.errors import make_replay_error


def _can_confirm(request: McpRequest[Any]) -> bool:
    return "form" in get_elicitation_modes(request)


async def _confirm_held_calls(call_tool: Handler, request: McpRequest[Any]) -> bytes:
    if request.is_stateless:
        return await _confirm_across_requests(call_tool, request)
    client_id = compute_client_id(request.identity.caller, request.headers)
    result = await call_tool(request)
    # A script or an agent may be held several times.
    while client_id and request.response.can_stream and (approval_id := _take_held_id(request)):
        action = await send_elicitation(
            request, client_id, await _build_elicitation(request, approval_id)
        )
        if action == "cancel":
            break
        result = await _apply_answer(request, approval_id, action) or await call_tool(request)
    return result


async def _confirm_across_requests(call_tool: Handler, request: McpRequest[Any]) -> bytes:
    """Apply the answer in `inputResponses`, and respond to a held call with `input_required`."""
    responses = request.params.get("inputResponses")
    keys = responses if isinstance(responses, dict) else {}
    if key := next((key for key in keys if key.startswith(REQUEST_PREFIX)), None):
        action = parse_action(keys[key])
        # The upstream server did not ask for this input.
        params = {name: value for name, value in request.params.items() if name != "inputResponses"}
        request = replace(request, params=params)
        if action == "cancel":
            return await call_tool(request)
        if rejection := await _apply_answer(request, key.removeprefix(REQUEST_PREFIX), action):
            return rejection
    result = await call_tool(request)
    if not (approval_id := _take_held_id(request)):
        return result
    elicitation = {
        "method": "elicitation/create",
        "params": await _build_elicitation(request, approval_id),
    }
    return to_json(
        {
            "resultType": "input_required",
            "inputRequests": {REQUEST_PREFIX + approval_id: elicitation},
            "_meta": {constants.SERVER_INFO_KEY: constants.IMPLEMENTATION},
        }
    )


def _take_held_id(request: McpRequest[Any]) -> str | None:
    """Return the approval of the last call, if that was held for the caller's confirmation."""
    error, request.server.last_error = request.server.last_error, None
    is_held = error and error.code == "approval_required"
    is_for_caller = is_held and error.extensions.get("approver") == "caller"
    return str(error.extensions["approval_id"]) if is_for_caller else None


async def _apply_answer(request: McpRequest[Any], approval_id: str, action: str) -> bytes | None:
    """Record the answer. Return the tool result, or None if the call must be repeated."""
    approvals, caller = request.context.gateway.tools.approvals, request.identity.caller
    try:
        if not await approvals.decide_as_caller(
            caller, await _resolve_variables(request), approval_id, is_approved=action == "accept"
        ):
            raise make_replay_error(approval_id)
        await approvals.check_decision(caller, approval_id)
    except ServiceError as error:
        if error.is_retryable:
            raise
        if error.code == "invalid_request":
            raise RpcError(constants.INVALID_PARAMS, error.summary) from None
        result = ToolResult.from_text(error.summary, error.code)
        return await encode_tool_result(result, request.revision)
    return None


async def _build_elicitation(request: McpRequest[Any], approval_id: str) -> dict[str, Any]:
    confirmation = await request.context.gateway.tools.approvals.load_confirmation_request(
        request.identity.caller.org, approval_id, await _resolve_variables(request)
    )
    # A requested schema is flat, so the arguments go in the message.
    arguments = json.dumps(confirmation.arguments, indent=2, ensure_ascii=False)
    question = f"Allow {confirmation.tool} to run with these arguments?\n{arguments}"
    return {
        "message": "\n".join(filter(None, (confirmation.message, question))),
        "requestedSchema": {"type": "object", "properties": {}},
    }


async def _resolve_variables(request: McpRequest[Any]) -> Variables:
    raw_variables = request.meta.get(VARIABLES_KEY)
    return await request.context.gateway.resolve_variables(request.identity, raw_variables)


EXTENSION = McpExtension(middleware={"tools/call": apply_if(_can_confirm, _confirm_held_calls)})
