"""Builds a Chat Completions response and its stream: one message for all rounds of a turn."""

import time

from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_protocols.llm_api_errors import build_openai_error, encode_sse_data
from sidelane_turns.api.chat_transcript import (
    MESSAGE_SEPARATOR,
    TRANSCRIPT_FIELD,
    encode_transcript,
    join_call_id,
)
from sidelane_turns.api.response import ResponseBuilder, serialize_openai_usage
from sidelane_turns.conversation import (
    ChatMessage,
    Delta,
    Json,
    ModelToolCall,
    Reasoning,
    TurnEvent,
    generate_id,
)
from sidelane_turns.loop import TurnLoop

_FINISH_REASONS = {
    "length": "length",
    "rounds": "length",
    "filtered": "content_filter",
    "client_tools": "tool_calls",
}
_DELTA_FIELDS = {"text": "content", "refusal": "refusal", "reasoning": "reasoning_content"}


class ChatResponseBuilder(ResponseBuilder):
    def __init__(self, model: str, stream: bool, include_usage: bool) -> None:
        self._header = {"id": generate_id("chatcmpl"), "created": int(time.time()), "model": model}
        super().__init__(self._header | {"object": "chat.completion"}, stream)
        self._include_usage = include_usage
        self._texts_by_field: dict[str, list[str]] = {}
        self._is_block_open = False
        self._logprobs: list[Json] = []
        self._client_calls: list[ModelToolCall] = []
        # The message's fields that are known only when the turn has ended.
        self._final_fields: Json = {}

    def start_stream(self) -> None:
        self._emit_choice({"role": "assistant", "content": ""})

    def handle_event(self, event: TurnEvent) -> None:
        match event:
            case Delta():
                self._add_delta(event)
            case ChatMessage() | Reasoning():
                self._is_block_open = False
            case ModelToolCall(is_server_side=False):
                self._client_calls.append(event)

    def finalize_body(self, loop: TurnLoop, error: ServiceError | None) -> None:
        transcript = encode_transcript(loop.output)
        if calls := [_serialize_call(call) for call in self._client_calls]:
            if transcript:
                calls[0]["id"] = join_call_id(calls[0]["id"], transcript)
            self._final_fields = {"tool_calls": calls}
        elif transcript:
            self._final_fields = {TRANSCRIPT_FIELD: transcript}
        message = {"role": "assistant", "content": None, "refusal": None}
        message |= {field: "".join(texts) for field, texts in self._texts_by_field.items()}
        choice = {
            "index": 0,
            "message": message | self._final_fields,
            "logprobs": _serialize_logprobs(self._logprobs),
            "finish_reason": _FINISH_REASONS.get(loop.stop, "stop"),
        }
        usage = serialize_openai_usage(loop.usage, "prompt", "completion")
        self.body |= {"choices": [choice], "usage": usage}

    def end_stream(self, error: ServiceError | None) -> None:
        if not self.stream:
            return
        if error:
            self._queued_events.append(encode_sse_data(to_json(build_openai_error(error))))
            return
        if calls := self._final_fields.get("tool_calls"):
            for index, call in enumerate(calls):
                self._emit_choice({"tool_calls": [{"index": index, **call}]})
        elif self._final_fields:
            self._emit_choice(self._final_fields)
        self._emit_choice({}, finish_reason=self.body["choices"][0]["finish_reason"])
        if self._include_usage:
            self._emit_chunk(choices=[], usage=self.body["usage"])
        self._queued_events.append(b"data: [DONE]\n\n")

    def _add_delta(self, delta: Delta) -> None:
        field = _DELTA_FIELDS[delta.kind]
        texts = self._texts_by_field.setdefault(field, [])
        text = MESSAGE_SEPARATOR + delta.text if texts and not self._is_block_open else delta.text
        self._is_block_open = True
        texts.append(text)
        self._logprobs += delta.logprobs
        self._emit_choice({field: text}, _serialize_logprobs([*delta.logprobs]))

    def _emit_choice(
        self, delta: Json, logprobs: Json | None = None, finish_reason: str | None = None
    ) -> None:
        if self.stream:
            choice = {"delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
            self._emit_chunk(choices=[{"index": 0, **choice}])

    def _emit_chunk(self, **fields: object) -> None:
        chunk = {**self._header, "object": "chat.completion.chunk", **fields}
        self._queued_events.append(encode_sse_data(to_json(chunk)))


def _serialize_call(call: ModelToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _serialize_logprobs(logprobs: list[Json]) -> Json | None:
    return {"content": logprobs, "refusal": None} if logprobs else None
