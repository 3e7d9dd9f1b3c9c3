"""Background responses: each is queued as a run, and executed by the replica that claims it."""

from contextlib import AsyncExitStack
from functools import partial

from pydantic_core import from_json

from sidelane_contracts.turns import TURN, BackgroundTurn, TurnCall
from sidelane_core.errors import make_validation_error
from sidelane_runs import RunClient, RunContext, RunFailedError, RunRecord
from sidelane_runs.approvals import suspend_for_approvals
from sidelane_turns.api.responses_request import ResponsesBody
from sidelane_turns.api.responses_response import build_initial_response, build_response_error
from sidelane_turns.approvals.paused_turns import restore_turn, serialize_turn
from sidelane_turns.conversation import Json
from sidelane_turns.event_log import EventLog
from sidelane_turns.idempotency import RetryGuard
from sidelane_turns.request_handler import TurnRequestHandler, TurnResponder

_PAUSED_TURN_KEY, _OUTPUT_KEY = "turn", "output"
_STATUSES = {
    "queued": "queued",
    "running": "in_progress",
    "awaiting_approval": "in_progress",
    "cancelled": "cancelled",
}


class BackgroundTurns:
    def __init__(
        self,
        request_handler: TurnRequestHandler,
        runs: RunClient,
        retry_guard: RetryGuard,
        event_log: EventLog,
    ) -> None:
        self._event_log = event_log
        self._request_handler, self._runs, self._retry_guard = request_handler, runs, retry_guard

    async def submit_turn(self, call: TurnCall) -> Json:
        """Validate and queue `call`. Its variables are validated only when the run starts."""
        body, model = await self._request_handler.validate_request(call)
        if not body.store:
            raise make_validation_error(
                "store", "A background response is polled, so it must be stored."
            )
        async with AsyncExitStack() as exit_stack:
            if call.attempt and call.idempotency_key is None:
                await exit_stack.enter_async_context(
                    self._retry_guard.guard_submission(call.attempt)
                )
            run = await self._runs.submit_run(
                call.caller,
                TURN,
                BackgroundTurn(body=call.body),
                call.variables,
                target=model,
                public_fields={"settings": body.build_echoed_fields()},
                idempotency_key=call.idempotency_key,
            )
        return build_run_response(run, None)

    async def execute_run(self, context: RunContext[BackgroundTurn]) -> Json:
        body = context.input.body | {"background": True}
        is_streamed = body.get("stream") is True
        call = TurnCall(caller=await context.get_caller(), body=body, variables=context.variables)
        responder = await self._request_handler.create_responder(
            call, stream=is_streamed, response_id=context.run.id
        )
        responder.builder.body["created_at"] = int(context.run.created_at.timestamp())
        responder.turn.executor.held_calls.pausing_approvers = ("caller", "reviewer")
        if _PAUSED_TURN_KEY in context.progress:
            restore_turn(responder.turn, context.progress[_PAUSED_TURN_KEY])
            responder.builder.body["output"].extend(context.progress[_OUTPUT_KEY])
        responder.hold_hooks.insert(0, partial(_suspend_for_reviewer, context, responder))
        if is_streamed:
            frames = responder.stream_frames()
            await self._event_log.record_frames(context.run.org, context.run.id, frames)
        else:
            await responder.run_to_completion()
        if error := responder.turn.error:
            raise RunFailedError(error.code, error.summary, responder.builder.body)
        return responder.builder.body


async def _suspend_for_reviewer(
    context: RunContext[BackgroundTurn], responder: TurnResponder
) -> None:
    """Suspend the run, unless the response ends with something for its client to answer."""
    turn = responder.turn
    pending = turn.executor.held_calls.pending
    if turn.loop.stop == "approval" and any(held.approver == "reviewer" for held in pending):
        output = responder.builder.body["output"]
        await context.save_progress({_PAUSED_TURN_KEY: serialize_turn(turn), _OUTPUT_KEY: output})
        await suspend_for_approvals(context, [held.approval_id for held in pending])


def build_run_response(run: RunRecord, stored_response: bytes | None) -> Json:
    """Build the response with the status of `run`, which reflects cancellation and crashes."""
    if not run.is_open and (response_json := stored_response or run.result):
        response: Json = from_json(response_json)
    else:
        settings_json = run.public_fields.get("settings")
        settings = (
            from_json(settings_json)
            if settings_json
            else ResponsesBody(background=True).build_echoed_fields()
        )
        response = build_initial_response(run.id, run.target or "", settings)
        response["created_at"] = int(run.created_at.timestamp())
    if run.error:
        return response | {"status": "failed", "error": build_response_error(*run.error)}
    return response | {"status": _STATUSES.get(run.status, response["status"])}
