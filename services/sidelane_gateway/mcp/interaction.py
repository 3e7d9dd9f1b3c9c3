"""Relays progress and elicitation between an upstream MCP server and a toolset's client."""

import math
from contextlib import aclosing
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.mcp_interaction import (
    INPUT_TIMEOUT_SECONDS,
    InputRound,
    InteractiveCall,
    build_interactive_subject,
)
from sidelane_core.errors import ServiceError
from sidelane_core.masking import Masker
from sidelane_gateway.mcp.method_table import Handler, McpExtension, apply_if
from sidelane_gateway.mcp.request_state import open_request_state, seal_request_state
from sidelane_gateway.mcp.requests import McpRequest, RpcError
from sidelane_gateway.mcp.session_ids import (
    can_render_apps,
    compute_client_id,
    get_elicitation_modes,
)
from sidelane_protocols.mcp import constants
from sidelane_tools.call_relay import INPUT_REQUIRED_RESULT, MCP_CALL_RELAY, MCP_ROUND_KEY, RoundKey
from sidelane_tools.definition_masking import mask_definitions, mask_input_requests

_INTERACT_SUBJECT = build_interactive_subject()
_INVALID_STATE = (
    "params.requestState is modified or expired, or belongs to another key, request or set of "
    "variables. Repeat the request without it."
)


def _may_interact(request: McpRequest[Any]) -> bool:
    params = request.params
    return bool(
        "progressToken" in request.meta
        or "requestState" in params
        or "inputResponses" in params
        or get_elicitation_modes(request)
        or can_render_apps(request)
    )


async def relay_interaction(handler: Handler, request: McpRequest[Any]) -> bytes:
    relay = _ClientRelay(request)
    with MCP_CALL_RELAY.set(relay.execute_call), MCP_ROUND_KEY.set(relay.round_key):
        try:
            result = await handler(request)
        finally:
            # `handler` may have converted the relay's error to a tool result.
            if relay.is_state_invalid:
                raise RpcError(constants.INVALID_PARAMS, _INVALID_STATE)
    if relay.requires_url_elicitation:
        _raise_url_elicitation_error(result)
    return relay.input_required_result or result


def _raise_url_elicitation_error(encoded_result: bytes) -> None:
    """Restore the server's error from `encoded_result`, which the pipeline has masked."""
    if data := from_json(encoded_result).get("structuredContent"):
        message = "The MCP server requires URL elicitation before this call."
        raise RpcError(constants.URL_ELICITATION_REQUIRED, message, data=data)


class _ClientRelay:
    def __init__(self, request: McpRequest[Any]) -> None:
        self._request = request
        self._runtime = request.context.gateway.runtime
        self._progress_token = _get_field(request.meta, "progressToken", (str, int))
        retry_params = request.params if request.is_stateless else {}
        self._sealed_state = _get_field(retry_params, "requestState", (str,))
        self._input_responses = _get_field(retry_params, "inputResponses", (dict,)) or {}
        self._last_progress = -math.inf
        self.round_key = RoundKey(self._sealed_state)
        self.is_state_invalid = self.requires_url_elicitation = False
        self.input_required_result: bytes | None = None

    async def execute_call(self, call: ToolCall, timeout: float, masker: Masker) -> ToolResult:
        interactive_call = await self._build_call(call)
        if interactive_call.client_id and interactive_call.elicitation_modes:
            timeout += INPUT_TIMEOUT_SECONDS
        response, result = self._request.response, None
        stream = self._runtime.bus.stream(_INTERACT_SUBJECT, interactive_call, timeout)
        async with aclosing(stream):
            async for event in stream:
                if event.result is not None:
                    result = ToolResult.from_wire(event.result)
                elif event.input_required:
                    await self._set_input_required(call, event.input_required, masker)
                    result = INPUT_REQUIRED_RESULT
                elif event.message:
                    await self._send_message(event.message, masker)
                elif response.is_streaming:
                    await response.send_keepalive()
        assert result, "The proxy ends each stream with a result or an error."
        # The stateless revision does not have this error.
        self.requires_url_elicitation = (
            result.error == "url_elicitation_required"
            and not self._request.is_stateless
            and "url" in interactive_call.elicitation_modes
        )
        return result

    async def _build_call(self, call: ToolCall) -> InteractiveCall:
        request, state = self._request, None
        if self._sealed_state is not None:
            opened = await open_request_state(self._runtime.vault, call, self._sealed_state)
            if opened is None:
                self.is_state_invalid = True
                raise ServiceError("invalid_request", _INVALID_STATE)
            state = opened.state
        can_stream = request.response.can_stream
        client_id = compute_client_id(request.identity.caller, request.headers)
        can_elicit = request.is_stateless or can_stream
        return InteractiveCall(
            call=call,
            has_progress_token=can_stream and self._progress_token is not None,
            elicitation_modes=get_elicitation_modes(request) if can_elicit else (),
            can_render_apps=can_render_apps(request),
            client_id=None if request.is_stateless else client_id,
            responses=InputRound(inputs=self._input_responses, state=state),
        )

    async def _set_input_required(
        self, call: ToolCall, input_round: InputRound, masker: Masker
    ) -> None:
        result: dict[str, Any] = {
            "resultType": "input_required",
            "inputRequests": mask_input_requests(input_round.inputs, masker),
            "_meta": {constants.SERVER_INFO_KEY: constants.IMPLEMENTATION},
        }
        # Only `requestState` distinguishes the next round of an approved call from a new call.
        if input_round.state is not None or self.round_key.has_approval:
            result["requestState"] = await self._seal_state(call, input_round.state)
        self.round_key.value = result.get("requestState")
        self.input_required_result = to_json(result, inf_nan_mode="null")

    async def _seal_state(self, call: ToolCall, state: str | None) -> str:
        try:
            return await seal_request_state(self._runtime.vault, call, state)
        except ServiceError as error:
            if not (error.is_retryable and self.round_key.has_approval):
                raise
            # A retryable error would restore the approval, although the server has run this round.
            message = "The MCP server requested input, but the vault did not encrypt requestState."
            raise ServiceError("outcome_unknown", message) from None

    async def _send_message(self, message: dict[str, Any], masker: Masker) -> None:
        response, method = self._request.response, message["method"]
        params = _mask_params(message["params"], masker)
        if "id" in message:
            return await response.send_request(message["id"], method, params)
        if method == "notifications/progress":
            # Progress must increase, but the server restarts it in each round.
            progress = params.get("progress")
            if not isinstance(progress, int | float) or not progress > self._last_progress:
                return None
            self._last_progress = progress
            params = params | {"progressToken": self._progress_token}
        return await response.send_notification(method, params)


def _get_field(fields: dict[str, Any], name: str, types: tuple[type, ...]) -> Any:
    value = fields.get(name)
    if value is not None and type(value) not in types:
        names = {str: "a string", int: "an integer", dict: "an object"}
        expected = " or ".join(names[expected_type] for expected_type in types)
        raise RpcError(constants.INVALID_PARAMS, f"{name} must be {expected}.")
    return value


def _mask_params(params: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """Mask secrets that the proxy does not know, such as one that an alias put in an argument."""
    masked: dict[str, Any] = mask_definitions([params], masker)[0]
    return masked


EXTENSION = McpExtension(
    middleware=dict.fromkeys(
        constants.INTERACTIVE_METHODS, apply_if(_may_interact, relay_interaction)
    )
)
