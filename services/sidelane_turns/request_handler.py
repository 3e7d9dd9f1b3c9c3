"""Executes a request to any model API as a turn, and responds in the same format."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from pymongo.errors import PyMongoError

from sidelane_contracts.turns import TurnCall, TurnRefused
from sidelane_core.errors import ServiceError
from sidelane_runtime.records.record import generate_id
from sidelane_turns.api.chat_request import ChatCompletionBody
from sidelane_turns.api.chat_response import ChatResponseBuilder
from sidelane_turns.api.messages_request import MessagesBody, TokenCountBody
from sidelane_turns.api.messages_response import MessagesResponseBuilder
from sidelane_turns.api.parsing import parse_body
from sidelane_turns.api.response import ResponseBuilder
from sidelane_turns.api.responses_request import ResponsesBody
from sidelane_turns.api.responses_response import ResponsesResponseBuilder, build_initial_response
from sidelane_turns.approvals.answers import extract_answers
from sidelane_turns.approvals.confirmations import add_approval_requests, apply_answers
from sidelane_turns.conversation import Json
from sidelane_turns.idempotency import RetryGuard
from sidelane_turns.request import TurnRequest, validate_call_result_pairs
from sidelane_turns.storage import ConversationHistory, ResponseRepository
from sidelane_turns.turn import Turn, TurnFactory

log = logging.getLogger(__name__)


@dataclass
class TurnResponder:
    turn: Turn
    builder: ResponseBuilder
    save_response: Callable[[], Awaitable[None]] | None = None
    # Awaited in order when the turn ends with held calls, before the response is complete.
    hold_hooks: list[Callable[[], Awaitable[None]]] = field(default_factory=list)

    async def stream_frames(self) -> AsyncGenerator[bytes]:
        """Yield SSE frames. An error before the model accepts the first request is raised."""
        turn, builder, has_started = self.turn, self.builder, False
        try:
            async with aclosing(turn.stream_events(builder.body["id"])) as events:
                async for event in events:
                    if not has_started:
                        has_started = True
                        builder.start_stream()
                    builder.handle_event(event)
                    if frame := builder.drain_events():
                        yield frame
        except asyncio.CancelledError, GeneratorExit:
            if has_started:
                await self._finalize_response(interrupted=True)
            raise
        if turn.error and not has_started:
            raise turn.error
        if turn.executor.held_calls.pending and not turn.error:
            for hook in self.hold_hooks:
                await hook()
        await self._finalize_response(interrupted=turn.error is not None)
        builder.end_stream(turn.error)
        yield builder.drain_events()

    async def run_to_completion(self) -> Json:
        """Execute the turn and return the body. A failure after its start is in `turn.error`."""
        async with aclosing(self.stream_frames()) as frames:
            async for _ in frames:
                pass
        return self.builder.body

    async def _finalize_response(self, interrupted: bool) -> None:
        for event in self.turn.loop.close_open_items() if interrupted else ():
            self.builder.handle_event(event)
        self.builder.finalize_body(self.turn.loop, self.turn.error)
        if self.save_response is None:
            return
        try:
            await asyncio.shield(self.save_response())
        except PyMongoError, ServiceError:
            # The tools have run and the tokens are billed, so the client still gets the response.
            log.warning("a response could not be stored", exc_info=True)
            self.builder.body["store"] = False


class TurnRequestHandler:
    def __init__(
        self, turns: TurnFactory, responses: ResponseRepository, retry_guard: RetryGuard
    ) -> None:
        self._turns, self._responses, self._retry_guard = turns, responses, retry_guard

    async def create_responder(
        self, call: TurnCall, stream: bool, response_id: str | None = None
    ) -> TurnResponder:
        try:
            call, answers = extract_answers(call)
            if call.api == "messages":
                responder = await self._prepare_messages_turn(call, stream)
            elif call.api == "chat_completions":
                responder = await self._prepare_chat_turn(call, stream)
            else:
                responder = await self._prepare_responses_turn(
                    call, stream, response_id or generate_id("resp")
                )
            if call.attempt and responder.turn.executor.functions:
                await self._retry_guard.check_retry(call.attempt)
                responder.turn.executor.on_first_call = partial(
                    self._retry_guard.record_attempt, call.attempt
                )
            # Chat Completions has no item for an approval request.
            if call.api != "chat_completions":
                await apply_answers(responder.turn, responder.turn.loop.input_items, answers)
                responder.hold_hooks.append(
                    partial(add_approval_requests, responder.turn, responder.builder, call.body)
                )
            return responder
        except ServiceError as error:
            self.record_rejection(call, error)
            raise

    async def validate_request(self, call: TurnCall) -> tuple[ResponsesBody, str]:
        """Validate `call` for later execution, and return its body and model name."""
        try:
            body = parse_body(ResponsesBody, extract_answers(call)[0].body)
            _, model, _ = await self._turns.resolve_request(call.caller, body.build_turn_request())
        except ServiceError as error:
            self.record_rejection(call, error)
            raise
        return body, model.name

    async def count_tokens(self, call: TurnCall) -> int:
        request = parse_body(TokenCountBody, extract_answers(call)[0].body).build_turn_request()
        return await self._turns.count_tokens(call.caller, request)

    async def _prepare_messages_turn(self, call: TurnCall, stream: bool) -> TurnResponder:
        request = parse_body(MessagesBody, call.body).build_turn_request()
        turn = await self._create_stateless_turn(call, request, stream)
        return TurnResponder(turn, MessagesResponseBuilder(turn.executor.model, stream))

    async def _prepare_chat_turn(self, call: TurnCall, stream: bool) -> TurnResponder:
        body = parse_body(ChatCompletionBody, call.body)
        turn = await self._create_stateless_turn(call, body.build_turn_request(), stream)
        include_usage = body.stream_options.include_usage
        return TurnResponder(turn, ChatResponseBuilder(turn.executor.model, stream, include_usage))

    async def _create_stateless_turn(
        self, call: TurnCall, request: TurnRequest, stream: bool
    ) -> Turn:
        validate_call_result_pairs(request.prompt.items, "messages")
        return await self._turns.create_chained_turn(
            call.caller, request, call.variables, stream, generate_id("turn")
        )

    async def _prepare_responses_turn(
        self, call: TurnCall, stream: bool, response_id: str
    ) -> TurnResponder:
        caller, body, history = (
            call.caller,
            parse_body(ResponsesBody, call.body),
            ConversationHistory(),
        )
        if body.store:
            await self._responses.load_key(caller.org)
        if body.previous_response_id:
            history = await self._responses.load_history(caller, body.previous_response_id)
        request = body.build_turn_request()
        input_items = list(request.prompt.items)
        prompt = replace(request.prompt, items=[*history.items, *input_items])
        validate_call_result_pairs(prompt.items, "input")
        chain_id = history.response_ids[0] if history.response_ids else response_id
        turn = await self._turns.create_chained_turn(
            caller, replace(request, prompt=prompt), call.variables, stream, chain_id
        )
        turn.executor.task_ids.update(history.task_ids)
        builder = ResponsesResponseBuilder(
            build_initial_response(response_id, turn.executor.model, body.build_echoed_fields()),
            stream,
        )

        async def save_response() -> None:
            tasks = turn.executor.task_ids.difference(history.task_ids)
            items = input_items, turn.loop.output
            await self._responses.save(caller, builder.body, items, history, tasks)

        return TurnResponder(turn, builder, save_response if body.store else None)

    def record_rejection(self, call: TurnCall, error: ServiceError) -> None:
        caller, events = call.caller, self._turns.runtime.events
        # Only a declared variable's name is safe to record; another field name may be user input.
        is_variable_error = error.code in ("variable_missing", "invalid_variable")
        if events.has_backlog_capacity:
            variable_field = error.field if is_variable_error else None
            event = TurnRefused(
                key=caller.key,
                end_user=caller.end_user,
                entrance=caller.entrance,
                error=error.code,
                field=variable_field,
            )
            events.emit_event(caller.org, event)
