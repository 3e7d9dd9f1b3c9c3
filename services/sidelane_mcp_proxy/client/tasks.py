"""Polls an upstream task until it ends.

Revision 2026-07-28 has tasks as an extension, and returns the result from `tasks/get`. Revision
2025-11-25 has them in the core protocol, and returns the result from `tasks/result`.
"""

import asyncio
from collections.abc import Awaitable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic_core import to_json

from sidelane_egress import EgressError
from sidelane_mcp_proxy.client.accepted_calls import (
    make_outcome_unknown_error,
    map_errors_after_accept,
)
from sidelane_mcp_proxy.client.mcp_client import McpClient
from sidelane_mcp_proxy.client.messages import (
    Endpoint,
    InputRequiredError,
    Json,
    McpResponse,
    UpstreamError,
)
from sidelane_mcp_proxy.results import parse_jsonrpc_message
from sidelane_protocols.mcp import constants
from sidelane_protocols.mcp.tasks import (
    MISSING_CAPABILITY,
    TASKS_CAPABILITIES,
    has_tasks_extension,
)
from sidelane_runtime.process_pool import offload_if_large
from sidelane_validation.mcp.param_headers import encode_header_value

_DEFAULT_POLL_SECONDS = 0.5
_MIN_POLL_SECONDS = 0.05
_MAX_POLL_SECONDS = 10
_MAX_CONSECUTIVE_POLL_FAILURES = 3
# Less than the time that the caller waits beyond the server's `timeout_seconds`.
_CANCEL_TIMEOUT_SECONDS = 0.5
# Longer, since this request may need a new connection.
_WAITING_CANCEL_TIMEOUT_SECONDS = 4
# A task that requests input ends its round of the call. The next round finds it by this state.
_TASK_STATE_PREFIX = "artific/task:"


def requires_tasks_extension(response: McpResponse) -> bool:
    """Return True if the server rejected a request that did not declare the tasks extension."""
    if response.error_code != MISSING_CAPABILITY:
        return False
    data = response.message["error"].get("data")
    return isinstance(data, dict) and has_tasks_extension(data.get("requiredCapabilities"))


def declare_tasks_extension(endpoint: Endpoint) -> Endpoint:
    capabilities = endpoint.options.capabilities
    extensions = capabilities.get("extensions", {}) | TASKS_CAPABILITIES["extensions"]
    options = replace(endpoint.options, capabilities=capabilities | {"extensions": extensions})
    return replace(endpoint, options=options)


async def resolve_task(
    client: McpClient, endpoint: Endpoint, owner: Hashable, result: Json
) -> Json:
    """Return the final result of the task that `result` describes, or `result` if it is no task."""
    is_extension = result.get("resultType") == "task"
    state = result if is_extension else result.get("task")
    if not isinstance(state, dict):
        return result
    if not isinstance(task_id := state.get("taskId"), str):
        raise UpstreamError("created a task without a taskId.")
    if is_extension:
        endpoint = declare_tasks_extension(endpoint)
    task = _UpstreamTask(client, endpoint, owner, task_id, is_extension)
    # A task belongs to its session, which must not be evicted between polls.
    with client.acquire_session(endpoint, owner):
        return await task.cancel_on_failure(task.wait_for_result(state))


def find_waiting_task_id(call_params: Json) -> str | None:
    """Return the id of the task whose input requests `call_params` answers, if there is one."""
    state: str = call_params.get("requestState", "")
    return state.removeprefix(_TASK_STATE_PREFIX) if state.startswith(_TASK_STATE_PREFIX) else None


async def resume_task(client: McpClient, endpoint: Endpoint, owner: Hashable, task_id: str) -> Json:
    """Send the call's `inputResponses` to the task `task_id`, and return its final result."""
    task = _UpstreamTask(client, declare_tasks_extension(endpoint), owner, task_id, True)
    await task.send_responses(endpoint.options.call_params.get("inputResponses", {}))
    return await task.cancel_on_failure(task.wait_for_result({}))


async def cancel_task(client: McpClient, endpoint: Endpoint, owner: Hashable, task_id: str) -> None:
    """Cancel the task `task_id`, which waits for input."""
    task = _UpstreamTask(client, declare_tasks_extension(endpoint), owner, task_id, True)
    await task.request_cancellation(_WAITING_CANCEL_TIMEOUT_SECONDS)


@dataclass(slots=True, repr=False)
class _UpstreamTask:
    client: McpClient
    endpoint: Endpoint
    owner: Hashable
    task_id: str
    is_extension: bool
    has_ended: bool = False
    answered_keys: frozenset[str] = frozenset()

    async def cancel_on_failure(self, operation: Awaitable[Json]) -> Json:
        with map_errors_after_accept():
            try:
                return await operation
            except InputRequiredError:
                raise
            except BaseException:
                if not self.has_ended:
                    await self.request_cancellation()
                raise

    async def send_responses(self, responses: Json) -> None:
        (await self._send_request("tasks/update", inputResponses=responses)).get_result()
        self.answered_keys = frozenset(responses)

    async def wait_for_result(self, state: Json) -> Json:
        # The creation result has no `result` or `error`, even if its status is terminal.
        state = await self._poll_state(state, delay=0)
        while self._is_working(state):
            state = await self._poll_state(state, _get_poll_seconds(state))
        status = state.get("status")
        self.has_ended = status in ("completed", "failed", "cancelled")
        if status == "cancelled":
            raise UpstreamError("cancelled the task of this call.")
        if not self.is_extension:
            # With `input_required`, the server's requests arrive on this request's stream.
            state = {"result": (await self._send_request("tasks/result")).get_result()}
        elif not self.has_ended:
            requests = self._get_pending_requests(state)
            if requests and "elicitation" in self.endpoint.options.capabilities:
                raise InputRequiredError(requests, _TASK_STATE_PREFIX + self.task_id)
            raise UpstreamError("requested input during a task, which this caller cannot provide.")
        message = to_json({name: state.get(name) for name in ("result", "error")})
        parsed = await offload_if_large(len(message), parse_jsonrpc_message, message)
        return McpResponse(200, parsed).get_result()

    async def request_cancellation(self, timeout: float = _CANCEL_TIMEOUT_SECONDS) -> None:
        with suppress(TimeoutError, EgressError, UpstreamError):
            async with asyncio.timeout(timeout):
                await self._send_request("tasks/cancel")

    def _is_working(self, state: Json) -> bool:
        if self.answered_keys and state.get("status") == "input_required":
            # The server may apply `tasks/update` after it has acknowledged it.
            return not self._get_pending_requests(state)
        return state.get("status") == "working"

    def _get_pending_requests(self, state: Json) -> Json:
        requests = state.get("inputRequests")
        entries = requests.items() if isinstance(requests, dict) else ()
        return {key: request for key, request in entries if key not in self.answered_keys}

    async def _poll_state(self, state: Json, delay: float) -> Json:
        """Fetch the successor of `state` after `delay` seconds, retrying transient failures."""
        for _ in range(_MAX_CONSECUTIVE_POLL_FAILURES):
            await asyncio.sleep(delay)
            with suppress(EgressError):
                response = await self._send_request("tasks/get")
                if response.status != 429 and response.status < 500:
                    return _get_task_state(response)
            delay = _get_poll_seconds(state)
        await asyncio.sleep(delay)
        return _get_task_state(await self._send_request("tasks/get"))

    async def _send_request(self, method: str, **params: object) -> McpResponse:
        return await self.client.send_request(
            self.endpoint,
            self.owner,
            method,
            {"taskId": self.task_id, **params},
            [(constants.NAME_HEADER, encode_header_value(self.task_id))],
        )


def _get_task_state(response: McpResponse) -> Json:
    if response.error_code is not None:
        # An error of `tasks/get` is not the tool's own failure: the task may have succeeded.
        raise make_outcome_unknown_error(response.build_error().message)
    return response.get_result()


def _get_poll_seconds(state: Json) -> float:
    milliseconds = state.get("pollIntervalMs", state.get("pollInterval"))
    if not isinstance(milliseconds, int | float):
        return _DEFAULT_POLL_SECONDS
    return max(_MIN_POLL_SECONDS, min(milliseconds, _MAX_POLL_SECONDS * 1000) / 1000)
