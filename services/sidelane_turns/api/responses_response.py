"""Builds a Responses API response and its stream: one lifecycle for all rounds of a turn."""

import time
from collections.abc import Sequence
from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_protocols.llm_api_errors import build_openai_error_event
from sidelane_turns.api.response import ResponseBuilder, serialize_openai_usage
from sidelane_turns.api.responses_items import (
    serialize_call_result,
    serialize_item,
    serialize_output_part,
)
from sidelane_turns.conversation import (
    ChatMessage,
    Delta,
    Json,
    ModelToolCall,
    ModelToolResult,
    Reasoning,
    TurnEvent,
    generate_id,
)
from sidelane_turns.loop import TurnLoop

_INCOMPLETE_REASONS = {
    "length": "max_output_tokens",
    "filtered": "content_filter",
    "rounds": "max_messages",
}
# For each kind of delta: the events of its part, the events of its text, and the part's index.
_DELTA_EVENT_NAMES = {
    "text": ("content_part", "output_text", "content_index"),
    "refusal": ("content_part", "refusal", "content_index"),
    "reasoning": ("reasoning_summary_part", "reasoning_summary_text", "summary_index"),
}


def build_initial_response(response_id: str, model: str, echoed_fields: Json) -> Json:
    return echoed_fields | {
        "id": response_id,
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "status": "in_progress",
        "model": model,
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
    }


class ResponsesResponseBuilder(ResponseBuilder):
    def __init__(self, body: Json, stream: bool) -> None:
        super().__init__(body, stream)
        self._output: list[Json] = body["output"]
        self._sequence_number = 0
        # The kind and location of the part that deltas are being appended to.
        self._current_part: tuple[str, Json] | None = None
        self._logprobs: list[Json] = []
        self._call_indexes: dict[str, int] = {}
        # A provider closes a message before it sends the stop reason that decides its status.
        self._pending_message: tuple[int, Json] | None = None

    def start_stream(self) -> None:
        self._emit_response_event("created", response=self.body)
        self._emit_response_event("in_progress", response=self.body)

    def handle_event(self, event: TurnEvent) -> None:
        match event:
            case Delta():
                kind, location = self._current_part or self._open_part(event.kind)
                self._logprobs += event.logprobs
                self._emit_response_event(
                    f"{_DELTA_EVENT_NAMES[kind][1]}.delta",
                    delta=event.text,
                    **_build_text_event_fields(kind, location, event.logprobs),
                )
            case ChatMessage() | Reasoning():
                self._close_part(event)
            case ModelToolCall(is_server_side=True):
                index = self._call_indexes[event.id] = self._add_item(
                    serialize_item(event, event.id)
                )
                self._emit_response_event(
                    "mcp_call.in_progress", item_id=event.id, output_index=index
                )
            case ModelToolCall():
                self._add_client_call(event)
            case ModelToolResult():
                index, fields = self._call_indexes.pop(event.call_id), serialize_call_result(event)
                self._emit_response_event(
                    f"mcp_call.{fields['status']}", item_id=event.call_id, output_index=index
                )
                self._complete_item(index, self._output[index] | fields)

    def add_complete_item(self, item: Json) -> None:
        self._complete_item(self._add_item(item), item)

    def finalize_body(self, loop: TurnLoop, error: ServiceError | None) -> None:
        self.body["usage"] = serialize_openai_usage(loop.usage, "input", "output")
        if error:
            self.body |= {
                "status": "failed",
                "error": build_response_error(error.code, error.summary),
            }
        elif loop.stop == "cancelled":
            self.body["status"] = "cancelled"
        elif reason := _INCOMPLETE_REASONS.get(loop.stop):
            self.body |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        else:
            self.body |= {"status": "completed", "completed_at": int(time.time())}
        self._finish_message("completed" if self.body["status"] == "completed" else "incomplete")

    def end_stream(self, error: ServiceError | None) -> None:
        if error:
            self._emit_event("error", **build_openai_error_event(error))
        self._emit_response_event(self.body["status"], response=self.body)
        self._queued_events.append(b"data: [DONE]\n\n")

    def _open_part(self, kind: str) -> tuple[str, Json]:
        if kind == "reasoning":
            item = serialize_item(Reasoning(""), generate_id("rs"))
            part = {"type": "summary_text", "text": ""}
        else:
            item = serialize_item(ChatMessage("assistant", ()), generate_id("msg")) | {
                "status": "in_progress"
            }
            part = serialize_output_part("", kind == "refusal")
        part_events, _, index_field = _DELTA_EVENT_NAMES[kind]
        location = {"item_id": item["id"], "output_index": self._add_item(item), index_field: 0}
        self._emit_response_event(f"{part_events}.added", part=part, **location)
        self._current_part = kind, location
        return self._current_part

    def _close_part(self, finished: ChatMessage | Reasoning) -> None:
        if self._current_part is None:
            hidden_reasoning = serialize_item(finished, generate_id("rs"))
            self._complete_item(self._add_item(hidden_reasoning), hidden_reasoning)
            return
        (kind, location), self._current_part = self._current_part, None
        item = serialize_item(finished, location["item_id"])
        part = item["summary" if kind == "reasoning" else "content"][0]
        if self._logprobs:
            part["logprobs"], self._logprobs = self._logprobs, []
        part_events, text_events, _ = _DELTA_EVENT_NAMES[kind]
        field = "refusal" if kind == "refusal" else "text"
        self._emit_response_event(
            f"{text_events}.done",
            **{field: part[field]},
            **_build_text_event_fields(kind, location, part.get("logprobs", ())),
        )
        self._emit_response_event(f"{part_events}.done", part=part, **location)
        if isinstance(finished, ChatMessage):
            self._pending_message = location["output_index"], item
        else:
            self._complete_item(location["output_index"], item)

    def _finish_message(self, status: str) -> None:
        if self._pending_message:
            (index, item), self._pending_message = self._pending_message, None
            self._complete_item(index, item | {"status": status})

    def _add_client_call(self, call: ModelToolCall) -> None:
        item = serialize_item(call, generate_id("fc"))
        index = self._add_item(item | {"arguments": "", "status": "in_progress"})
        location = {"item_id": item["id"], "output_index": index}
        self._emit_response_event("function_call_arguments.delta", delta=call.arguments, **location)
        self._emit_response_event(
            "function_call_arguments.done", arguments=call.arguments, **location
        )
        self._complete_item(index, item)

    def _add_item(self, item: Json) -> int:
        self._finish_message("completed")
        self._emit_response_event("output_item.added", output_index=len(self._output), item=item)
        self._output.append(item)
        return len(self._output) - 1

    def _complete_item(self, index: int, item: Json) -> None:
        self._output[index] = item
        self._emit_response_event("output_item.done", output_index=index, item=item)

    def _emit_response_event(self, name: str, **fields: Any) -> None:
        if self.stream:
            self._emit_event(f"response.{name}", **fields)

    def _emit_event(self, name: str, **fields: Any) -> None:
        self._queue_event(name, sequence_number=self._sequence_number, **fields)
        self._sequence_number += 1


def _build_text_event_fields(kind: str, location: Json, logprobs: Sequence[Json]) -> Json:
    return location | {"logprobs": logprobs} if kind == "text" else location


def build_response_error(code: str, message: str) -> Json:
    """Build a failed response's `error`, mapping `code` to the API's fixed set of codes."""
    mapped_code = "invalid_prompt" if code.startswith(("invalid_", "variable_")) else "server_error"
    return {
        "code": "rate_limit_exceeded" if code == "rate_limited" else mapped_code,
        "message": message,
    }
