"""A background call that suspends its run while an upstream MCP server waits for input."""

from contextlib import aclosing
from datetime import datetime, timedelta
from typing import Any, TypedDict

from pydantic_core import to_json

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.mcp_interaction import (
    InputRound,
    InteractiveCall,
    build_interactive_subject,
)
from sidelane_contracts.runs import BackgroundCall
from sidelane_core.masking import Masker
from sidelane_runs import RunContext, RunFailedError, RunSuspendedError
from sidelane_runs.input_requests import (
    INPUT_REQUESTS_FIELD,
    format_request_key,
    format_response_name,
    open_entries,
    seal_entries,
)
from sidelane_runs.tool_calls import invoke_at_most_once
from sidelane_runs.upstream_tasks import seal_cancellation
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_tools.call_relay import INPUT_REQUIRED_RESULT, MCP_CALL_RELAY, MCP_ROUND_KEY, RoundKey
from sidelane_tools.definition_masking import mask_input_requests

_ROUND_ENTRY = "input_round"
_STATE_ENTRY = "input_state"
_INPUT_TIMEOUT_SECONDS = 3600
_MAX_REQUESTS_BYTES = 256 * 1024


class _SavedRound(TypedDict):
    number: int
    # Masked. Each key is the round's number, a dot and the server's key.
    requests: dict[str, Any]
    deadline: str


async def invoke_with_input(context: RunContext[BackgroundCall]) -> ToolResult:
    """Run the next round of the call. Raise `RunSuspendedError` while input is outstanding."""
    saved: _SavedRound | None = context.progress.get(_ROUND_ENTRY)
    number = saved["number"] if saved else 0
    relay = _RunRelay(context, await _load_responses(context, saved) if saved else InputRound())
    tool, arguments = context.input.tool, context.input.arguments
    with MCP_CALL_RELAY.set(relay.execute_call), MCP_ROUND_KEY.set(relay.round_key):
        result = await invoke_at_most_once(context, f"call.{number}", tool, arguments, direct=True)
    if relay.input_required is None:
        return result
    raise _build_suspension(context, await _save_round(context, number + 1, *relay.input_required))


class _RunRelay:
    def __init__(self, context: RunContext[BackgroundCall], responses: InputRound) -> None:
        self._context = context
        self._responses = responses
        self.round_key = RoundKey(self._format_key() if _ROUND_ENTRY in context.progress else None)
        self.input_required: tuple[ToolCall, InputRound] | None = None

    async def execute_call(self, call: ToolCall, timeout: float, masker: Masker) -> ToolResult:
        modes, result = self._context.input.elicitation_modes, None
        request = InteractiveCall(call=call, elicitation_modes=modes, responses=self._responses)
        stream = self._context.runs.runtime.bus.stream(
            build_interactive_subject(), request, timeout
        )
        async with aclosing(stream):
            async for event in stream:
                if event.result is not None:
                    result = ToolResult.from_wire(event.result)
                elif event.input_required:
                    requests = mask_input_requests(event.input_required.inputs, masker)
                    self.input_required = (
                        call,
                        InputRound(inputs=requests, state=event.input_required.state),
                    )
                    self.round_key.value, result = self._format_key(), INPUT_REQUIRED_RESULT
        assert result, "The proxy ends each stream with a result or an error."
        return result

    def _format_key(self) -> str:
        return f"runs/{self._context.run.id}"


async def _save_round(
    context: RunContext[BackgroundCall], number: int, call: ToolCall, input_round: InputRound
) -> _SavedRound:
    requests = {
        format_request_key(number, key): request for key, request in input_round.inputs.items()
    }
    if len(to_json(requests)) > _MAX_REQUESTS_BYTES:
        message = f"The MCP server's inputRequests exceed {_MAX_REQUESTS_BYTES} bytes."
        raise RunFailedError("upstream_failed", message)
    deadline = get_utc_now() + timedelta(seconds=_INPUT_TIMEOUT_SECONDS)
    saved = _SavedRound(number=number, requests=requests, deadline=deadline.isoformat())
    state = await seal_entries(context.runs, context.run, {_STATE_ENTRY: input_round.state})
    cancellation = await seal_cancellation(
        context.runs.runtime, context.run, call, input_round.state
    )
    await context.save_progress({_ROUND_ENTRY: saved, **state, **cancellation})
    return saved


async def _load_responses(context: RunContext[BackgroundCall], saved: _SavedRound) -> InputRound:
    names = {key: format_response_name(key) for key in saved["requests"]}
    if not all(name in context.progress for name in names.values()):
        raise _build_suspension(context, saved)
    sealed = {name: context.progress[name] for name in (_STATE_ENTRY, *names.values())}
    entries = await open_entries(context.runs, context.run, sealed)
    inputs = {key.partition(".")[2]: entries[name] for key, name in names.items()}
    return InputRound(inputs=inputs, state=entries[_STATE_ENTRY])


def _build_suspension(context: RunContext[BackgroundCall], saved: _SavedRound) -> RunSuspendedError:
    """Raise `RunFailedError` instead if the deadline of `saved` has passed."""
    deadline = datetime.fromisoformat(saved["deadline"])
    if get_utc_now() >= deadline:
        message = f"The client did not send inputResponses within {_INPUT_TIMEOUT_SECONDS} seconds."
        raise RunFailedError("timeout", message)
    unanswered = {
        key: request
        for key, request in saved["requests"].items()
        if format_response_name(key) not in context.progress
    }
    return RunSuspendedError(
        "input_required", deadline, public_fields={INPUT_REQUESTS_FIELD: unanswered}
    )
