"""Runs one call, and converts the server's progress and elicitation requests to events."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.mcp_interaction import (
    INPUT_TIMEOUT_SECONDS,
    CallEvent,
    InputRound,
    InteractiveCall,
)
from sidelane_mcp_proxy.client.messages import InputRequiredError, Json, RequestOptions
from sidelane_mcp_proxy.pending_responses import PendingResponses
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.client_features import APPS_FEATURE, build_client_capabilities
from sidelane_tools.results import build_failure_result

type CallExecutor = Callable[[ToolCall, RequestOptions], Awaitable[ToolResult]]

_ELICIT_METHOD = "elicitation/create"
_MAX_ROUNDS = 10
_MAX_QUEUED_EVENTS = 16
_UNDECLARED_INPUT = (
    "The MCP server requested input that the client did not declare, or sampling or roots, "
    "which Sidelane does not support."
)
_INCOMPATIBLE_REVISIONS = (
    "The MCP server uses a handshake revision, whose elicitation requests cannot be relayed to a "
    f"client of {constants.STATELESS_REVISION}. Upgrade the server, or connect with revision "
    f"{constants.HANDSHAKE_REVISIONS[0]}."
)
_INPUT_TIMEOUT = (
    f"The client did not respond to elicitation within {INPUT_TIMEOUT_SECONDS} seconds."
)


class Interaction:
    def __init__(self, request: InteractiveCall, pending_responses: PendingResponses) -> None:
        self.events: asyncio.Queue[CallEvent] = asyncio.Queue(_MAX_QUEUED_EVENTS)
        self._request = request
        self._pending_responses = pending_responses
        # Clients that share an upstream session may use equal tokens.
        self._progress_token = secrets.token_hex(8) if request.has_progress_token else None
        self._remaining_wait_seconds: float = INPUT_TIMEOUT_SECONDS
        self._has_incompatible_request = False

    async def run_call(self, execute_call: CallExecutor) -> CallEvent:
        """Return the final event. Earlier events are put in `events`."""
        responses = self._request.responses
        for round_number in range(_MAX_ROUNDS):
            options = self._build_options(responses, is_accepted=round_number > 0)
            try:
                result = await execute_call(self._request.call, options)
            except InputRequiredError as error:
                requests, state = error.requests, error.state
            else:
                if result.is_error and self._has_incompatible_request:
                    return self._build_failure_event("mcp_error", _INCOMPATIBLE_REVISIONS)
                return CallEvent(result=result.to_wire())
            if not all(map(self._is_declared, requests.values())):
                return self._build_failure_event("mcp_error", _UNDECLARED_INPUT)
            if self._request.client_id is None:
                return CallEvent(input_required=InputRound(inputs=requests, state=state))
            inputs = {}
            for key, request in requests.items():
                try:
                    outcome = await self._elicit_input(request["params"])
                except TimeoutError:
                    return self._build_failure_event("timeout", _INPUT_TIMEOUT)
                # `inputResponses` cannot represent an error.
                inputs[key] = outcome.get("result", {"action": "cancel"})
            responses = InputRound(inputs=inputs, state=state)
        message = f"The MCP server had no result after {_MAX_ROUNDS} rounds."
        return self._build_failure_event("upstream_failed", message)

    def _build_options(self, responses: InputRound, *, is_accepted: bool) -> RequestOptions:
        params: Json = {"inputResponses": responses.inputs} if responses.inputs else {}
        if responses.state is not None:
            params["requestState"] = responses.state
        if self._progress_token:
            params["_meta"] = {"progressToken": self._progress_token}
        apps_features = [APPS_FEATURE] if self._request.can_render_apps else []
        return RequestOptions(
            capabilities=build_client_capabilities(
                [*self._request.elicitation_modes, *apps_features]
            ),
            on_message=self._handle_server_message,
            call_params=params,
            can_answer_requests=self._request.client_id is not None,
            is_accepted=is_accepted,
        )

    async def _handle_server_message(self, message: Json) -> Json | None:
        method, params = message["method"], message["params"]
        if "id" in message:
            return await self._answer_request(message) if method == _ELICIT_METHOD else None
        if method == "notifications/progress":
            if self._progress_token and params.get("progressToken") == self._progress_token:
                await self.events.put(CallEvent(message={"method": method, "params": params}))
        elif method == "notifications/elicitation/complete" and (
            self._request.client_id and "url" in self._request.elicitation_modes
        ):
            await self.events.put(CallEvent(message={"method": method, "params": params}))
        return None

    async def _answer_request(self, request: Json) -> Json:
        if not self._is_declared(request):
            return _build_error_outcome(constants.INVALID_PARAMS, _UNDECLARED_INPUT)
        if self._request.client_id is None:
            self._has_incompatible_request = True
            return _build_error_outcome(constants.METHOD_NOT_FOUND, _INCOMPATIBLE_REVISIONS)
        try:
            return await self._elicit_input(request["params"])
        except TimeoutError:
            return _build_error_outcome(constants.INTERNAL_ERROR, _INPUT_TIMEOUT)

    def _is_declared(self, request: Any) -> bool:
        return (
            isinstance(request, dict)
            and request.get("method") == _ELICIT_METHOD
            and isinstance(params := request.get("params"), dict)
            and params.get("mode", "form") in self._request.elicitation_modes
        )

    async def _elicit_input(self, params: Json) -> Json:
        """Send `params` to the handshake-revision client, and return its result or error."""
        assert self._request.client_id
        if params.get("mode") == "url":
            # Required in the handshake revisions only.
            params = {"elicitationId": secrets.token_hex(8)} | params
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._remaining_wait_seconds
        with self._pending_responses.expect_response(self._request.client_id) as (
            request_id,
            response,
        ):
            try:
                async with asyncio.timeout_at(deadline):
                    message = {"id": request_id, "method": _ELICIT_METHOD, "params": params}
                    await self.events.put(CallEvent(message=message))
                    return await response
            finally:
                self._remaining_wait_seconds = deadline - loop.time()

    def _build_failure_event(self, code: str, message: str) -> CallEvent:
        result = build_failure_result(self._request.call.tool, code, message)
        return CallEvent(result=result.to_wire())


def _build_error_outcome(code: int, message: str) -> Json:
    return {"error": {"code": code, "message": message}}
