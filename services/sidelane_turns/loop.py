"""The turn loop: call the model, run the tools that it requests, and repeat."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Protocol

from sidelane_core.errors import ServiceError
from sidelane_turns.approvals.call_ids import HeldCallId, merge_resumed_calls
from sidelane_turns.approvals.held_calls import HeldCalls
from sidelane_turns.conversation import (
    SUCCESSFUL_STOPS,
    TRANSCRIPT_MARKER,
    BlockEnd,
    ChatMessage,
    Delta,
    Finish,
    FunctionDefinition,
    Item,
    ModelEvent,
    ModelToolCall,
    ModelToolResult,
    Prompt,
    Reasoning,
    RequestAccepted,
    StopReason,
    Text,
    TokenUsage,
    ToolChoice,
    TurnEvent,
    UsageUpdate,
    build_error_result,
    generate_id,
    is_model_output,
)
from sidelane_turns.tool_normalization import normalize_name

ModelCallable = Callable[[Prompt], AsyncGenerator[ModelEvent]]

_RETRY_DELAYS_SECONDS = (0.5, 2.0)
_MAX_RETRY_AFTER_SECONDS = 60
# Anthropic's minimum thinking budget, plus one output token.
_MIN_THINKING_TOKENS = 1025
_DISALLOWED_MESSAGE = "Not run: tool_choice does not allow this tool."
_INTERRUPTED_MESSAGE = "The turn ended before this call did. Whether it took effect is unknown."


class ToolRunner(Protocol):
    """Runs the server-side tools. It has the call variables, which the loop never sees."""

    @property
    def functions(self) -> Sequence[FunctionDefinition]: ...

    @property
    def held_calls(self) -> HeldCalls: ...

    async def before_first_call(self) -> None: ...

    async def run_call(self, call: ModelToolCall) -> ModelToolResult: ...


@dataclass(frozen=True, slots=True)
class TurnLimits:
    max_rounds: int
    max_calls_per_round: int
    max_calls: int | None = None
    min_output_tokens: int = 1


class TurnLoop:
    """One turn. `prompt.functions` are client-side tools; a call to one ends the turn."""

    def __init__(
        self, model: ModelCallable, tools: ToolRunner, prompt: Prompt, limits: TurnLimits
    ) -> None:
        self.output: list[Item] = []
        self.usage = TokenUsage()
        self.stop: StopReason = "rounds"
        self.stop_sequence: str | None = None
        self.call_count = 0
        self._model, self._tools, self._limits = model, tools, limits
        # A call that `prompt.choice` excludes gets an error result here, and not from the client.
        self._client_tool_names = {
            function.name
            for function in prompt.functions
            if prompt.choice.allows_tool(function.name)
        }
        self.input_items = prompt.items
        self._prompt = replace(
            prompt,
            items=merge_resumed_calls(prompt.items),
            functions=[*tools.functions, *prompt.functions],
        )
        self._original_names = {
            normalize_name(function.name): function.name for function in self._prompt.functions
        }
        self._call_ids = {item.id for item in prompt.items if isinstance(item, ModelToolCall)}
        self._deltas: list[Delta] = []
        self._previous_rounds_usage = TokenUsage()

    async def stream_events(self) -> AsyncGenerator[TurnEvent]:
        held_calls = self._tools.held_calls
        if held_calls.resumed_calls:
            async with aclosing(self._run_calls(held_calls.resumed_calls)) as events:
                async for item in events:
                    yield item
            if held_calls.pending:
                self.stop = "approval"
                return
        for _ in range(self._limits.max_rounds):
            prompt = self._build_next_prompt()
            if prompt is None:
                self.stop = "length"
                return
            calls: list[ModelToolCall] = []
            self._previous_rounds_usage = self.usage
            async with aclosing(self._request_model(prompt)) as model_events:
                async for event in model_events:
                    for turn_event in self._handle_event(event, calls):
                        yield turn_event
            # A truncated response may contain a partial call.
            if not calls or self.stop not in SUCCESSFUL_STOPS:
                return
            async with aclosing(self._run_calls(calls)) as events:
                async for item in events:
                    yield item
            if not all(call.is_server_side for call in calls):
                self.stop = "client_tools"
                return
            if held_calls.pending:
                self.stop = "approval"
                return
        self.stop = "rounds"

    async def _run_calls(
        self, calls: list[ModelToolCall]
    ) -> AsyncGenerator[ModelToolCall | ModelToolResult]:
        """Yield `calls`, then the results of those that are server-side."""
        if not self.call_count and any(call.is_server_side for call in calls):
            await self._tools.before_first_call()
        self.output += calls
        for call in calls:
            yield call
        async with aclosing(
            self._execute_calls([call for call in calls if call.is_server_side])
        ) as results:
            async for result in results:
                self.output.append(result)
                yield result

    def close_open_items(self) -> list[TurnEvent]:
        """Close the items left open by an error or cancellation, so the turn can be continued."""
        self.stop = "cancelled"
        closing_events: list[TurnEvent] = [*self._close_block(BlockEnd())]
        completed_ids = {item.call_id for item in self.output if isinstance(item, ModelToolResult)}
        results = [
            build_error_result(item, _INTERRUPTED_MESSAGE)
            for item in self.output
            if isinstance(item, ModelToolCall)
            and item.is_server_side
            and item.id not in completed_ids
        ]
        self.output += results
        return [*closing_events, *results]

    def _build_next_prompt(self) -> Prompt | None:
        """Return the next round's prompt, or None if `max_output_tokens` is exhausted."""
        if not self.output:
            return self._prompt
        settings = dict(self._prompt.settings)
        if "max_output_tokens" in settings:
            settings["max_output_tokens"] -= self.usage.output
            has_thinking_budget = "budget_tokens" in settings.get("thinking", {})
            min_tokens = (
                _MIN_THINKING_TOKENS if has_thinking_budget else self._limits.min_output_tokens
            )
            if settings["max_output_tokens"] < min_tokens:
                return None
        # A forced choice applies to the first round only, or the turn could never finish.
        is_call_limit_reached = (
            self.call_count == self._limits.max_calls and not self._client_tool_names
        )
        is_tool_use_disabled = self._prompt.choice.mode == "none"
        choice = ToolChoice(
            "none" if is_call_limit_reached or is_tool_use_disabled else "auto",
            allowed_names=self._prompt.choice.allowed_names,
        )
        items = [*self._prompt.items, *self.output]
        if self._tools.held_calls.resumed_calls:
            items = merge_resumed_calls(items)
        return Prompt(items, self._prompt.functions, choice, settings)

    async def _request_model(self, prompt: Prompt) -> AsyncGenerator[ModelEvent]:
        """Send `prompt`. Retry here once a tool has run or the client's stream has started."""
        delays, can_client_retry = list(_RETRY_DELAYS_SECONDS), not self.call_count
        while True:
            event, has_output = None, False
            try:
                async with aclosing(self._model(prompt)) as model_events:
                    async for event in model_events:
                        can_client_retry = False
                        has_output = has_output or is_model_output(event)
                        yield event
                break
            except ServiceError as error:
                retry_after = error.retry_after or 0
                if has_output or can_client_retry or not error.is_retryable:
                    raise
                if not delays or retry_after > _MAX_RETRY_AFTER_SECONDS:
                    raise
            await asyncio.sleep(max(delays.pop(0), retry_after))
        if not isinstance(event, Finish):
            raise ServiceError("upstream_failed", "The model's response was interrupted.")
        if event.stop == "failed":
            reason = event.failure_reason or "missing or unknown"
            message = f"The model did not complete its response (stop reason: {reason})."
            raise ServiceError("upstream_failed", message)

    def _handle_event(self, event: ModelEvent, calls: list[ModelToolCall]) -> Iterator[TurnEvent]:
        match event:
            case Delta(text=""):
                pass
            case Delta():
                if self._deltas and self._deltas[0].kind != event.kind:
                    yield from self._close_block(BlockEnd())
                self._deltas.append(event)
                yield event
            case BlockEnd():
                yield from self._close_block(event)
            case ModelToolCall():
                calls.append(self._normalize_call(event))
            case UsageUpdate():
                self.usage = self._previous_rounds_usage + event.usage
            case Finish():
                self.usage = self._previous_rounds_usage + event.usage
                self.stop, self.stop_sequence = event.stop, event.stop_sequence
                yield from self._close_block(BlockEnd())
            case RequestAccepted():
                yield event

    def _close_block(self, block_end: BlockEnd) -> Iterator[ChatMessage | Reasoning]:
        if not self._deltas and block_end.signature is None:
            return
        kind = self._deltas[0].kind if self._deltas else "reasoning"
        text = "".join(delta.text for delta in self._deltas)
        self._deltas.clear()
        item = (
            Reasoning(text, block_end.signature)
            if kind == "reasoning"
            else ChatMessage("assistant", [Text(text, refusal=kind == "refusal")], block_end.phase)
        )
        self.output.append(item)
        yield item

    def _normalize_call(self, call: ModelToolCall) -> ModelToolCall:
        # Some servers omit the call id, or reuse one in every round.
        # Nor may a model use the id of an approval request, whose answer is a tool result, or an id
        # with a transcript, which the next request would restore as server-side results.
        is_reserved = TRANSCRIPT_MARKER in call.id or HeldCallId.parse_id(call.id)
        is_usable = call.id and call.id not in self._call_ids and not is_reserved
        call_id = call.id if is_usable else generate_id("call")
        self._call_ids.add(call_id)
        name = self._original_names.get(call.name, call.name)
        return ModelToolCall(
            call_id,
            name,
            call.arguments.strip() or "{}",
            is_server_side=name not in self._client_tool_names,
        )

    async def _execute_calls(self, calls: list[ModelToolCall]) -> AsyncGenerator[ModelToolResult]:
        """Run `calls` concurrently, and yield their results in the same order."""
        max_calls = 0 if self._prompt.choice.mode == "none" else self._limits.max_calls_per_round
        if self._limits.max_calls is not None:
            max_calls = min(max_calls, self._limits.max_calls - self.call_count)
        allows_tool = self._prompt.choice.allows_tool
        allowed_calls = [call for call in calls if allows_tool(call.name)]
        tasks = {
            call.id: asyncio.create_task(self._tools.run_call(call))
            for call in allowed_calls[:max_calls]
        }
        self.call_count += len(tasks)
        try:
            for call in calls:
                if call.id in tasks:
                    yield await tasks[call.id]
                elif allows_tool(call.name):
                    message = f"Not run: this round allowed {max_calls} tool calls."
                    yield build_error_result(call, message)
                else:
                    yield build_error_result(call, _DISALLOWED_MESSAGE)
        finally:
            for task in tasks.values():
                task.cancel()
