"""Streams a background response: its logged events, between two that its run determines."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from pydantic_core import from_json

from sidelane_contracts.base import RawJson
from sidelane_contracts.caller import Caller
from sidelane_contracts.turns import TURN_TIMEOUT_SECONDS, ResponseStreamQuery
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_protocols.llm_api_errors import encode_sse_event
from sidelane_protocols.responses_events import END_OF_STREAM, TERMINAL_EVENT_TYPES
from sidelane_protocols.sse import EventParser
from sidelane_runs import RunClient, RunRecord
from sidelane_runtime.change_notifier import RECONCILE_INTERVAL_SECONDS, wait_for_change
from sidelane_runtime.identity import load_current_caller
from sidelane_turns.background import build_run_response
from sidelane_turns.event_log import EventLog
from sidelane_turns.response_handlers import ResponseHandlers
from sidelane_turns.storage import ResponseRepository, make_not_found_error

_REAUTHORIZE_INTERVAL_SECONDS = 1
# The run's own state replaces these, since it also reflects cancellation and crashes.
_REPLACED_EVENT_TYPES = {"response.created", "error", "message", *TERMINAL_EVENT_TYPES}
# It follows `type`, so the first match is never inside the event's content.
_SEQUENCE_NUMBER = re.compile(rb'"sequence_number":\d+')


class BackgroundStreams:
    def __init__(
        self,
        handlers: ResponseHandlers,
        responses: ResponseRepository,
        runs: RunClient,
        event_log: EventLog,
    ) -> None:
        self._handlers, self._responses = handlers, responses
        self._runs, self._event_log = runs, event_log

    async def stream_response(self, query: ResponseStreamQuery) -> AsyncGenerator[RawJson]:
        """Yield the events after `query.starting_after`. Closing the stream leaves the run."""
        run, _ = await self._handlers.find_response(query)
        if run is None:
            raise make_validation_error(
                "stream", "Only a background response can be streamed again, until its run expires."
            )
        queued = build_run_response(replace(run, status="queued", error=None), None)
        created = {"type": "response.created", "sequence_number": 0, "response": queued}
        # The first frame starts the HTTP response, so it is never omitted.
        yield RawJson(data=encode_sse_event(created) if query.starting_after < 0 else b":\n\n")
        parser, next_number = EventParser(), 1
        async with aclosing(self._follow_log(query.caller, run)) as chunks:
            async for chunk in chunks:
                frame = bytearray()
                for event in parser.feed(chunk):
                    if event.event in _REPLACED_EVENT_TYPES:
                        continue
                    if next_number > query.starting_after:
                        number_field = b'"sequence_number":%d' % next_number
                        data = _SEQUENCE_NUMBER.sub(number_field, event.data, count=1)
                        frame += b"event: %b\ndata: %b\n\n" % (event.event.encode(), data)
                    next_number += 1
                if frame:
                    yield RawJson(data=bytes(frame))
        response = from_json((await self._handlers.get_response(query)).data)
        # The API defines no event for a cancelled response.
        status = "incomplete" if response["status"] == "cancelled" else response["status"]
        last = {"type": f"response.{status}", "sequence_number": next_number, "response": response}
        last_frame = encode_sse_event(last) if next_number > query.starting_after else b""
        yield RawJson(data=last_frame + END_OF_STREAM)

    async def _follow_log(self, caller: Caller, run: RunRecord) -> AsyncGenerator[bytes]:
        """Yield the chunks of the log until `run` has ended."""
        registry, index = self._runs.runtime.registry, 0

        async def authorize_caller() -> None:
            current_caller = await load_current_caller(
                registry, caller.org, caller.key, caller.entrance, caller.end_user
            )
            if not current_caller.can_read(run.key, run.end_user):
                raise make_not_found_error()

        run_end = asyncio.create_task(self._runs.wait_for_run(run, TURN_TIMEOUT_SECONDS))
        try:
            with self._event_log.watch_appends(run.id) as has_changed:
                run_end.add_done_callback(lambda _: has_changed.set())
                while True:
                    has_ended = run_end.done()
                    await authorize_caller()
                    while chunk := await self._responses.read_events(run.org, run.id, index):
                        index += 1
                        yield chunk
                    if has_ended:
                        break
                    for _ in range(RECONCILE_INTERVAL_SECONDS // _REAUTHORIZE_INTERVAL_SECONDS):
                        if await wait_for_change(has_changed, _REAUTHORIZE_INTERVAL_SECONDS):
                            break
                        await authorize_caller()
            if run_end.result().is_open:
                raise ServiceError("timeout", "The response has not ended. Resume the stream.")
        finally:
            run_end.cancel()
