"""Builds a Messages API response and its stream: one message for all rounds of a turn."""

from sidelane_core.errors import ServiceError
from sidelane_protocols.llm_api_errors import build_anthropic_error
from sidelane_turns.api.response import SERVER_LABEL, ResponseBuilder
from sidelane_turns.conversation import (
    ChatMessage,
    Delta,
    Json,
    ModelToolCall,
    ModelToolResult,
    Reasoning,
    TokenUsage,
    TurnEvent,
    generate_id,
    join_text,
    parse_arguments,
)
from sidelane_turns.loop import TurnLoop
from sidelane_turns.reasoning_signatures import untag_signature

_STOP_REASONS = {
    "done": "end_turn",
    "stop_sequence": "stop_sequence",
    "length": "max_tokens",
    "filtered": "refusal",
    "client_tools": "tool_use",
    "approval": "tool_use",
    "rounds": "pause_turn",
}


class MessagesResponseBuilder(ResponseBuilder):
    def __init__(self, model: str, stream: bool) -> None:
        self._content: list[Json] = []
        self._is_block_open = False
        self._is_model_refusal = False
        message = {"id": generate_id("msg"), "type": "message", "role": "assistant", "model": model}
        stop_fields = {
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _serialize_usage(TokenUsage()),
        }
        super().__init__(message | {"content": self._content} | stop_fields, stream)

    def start_stream(self) -> None:
        self._queue_event("message_start", message=self.body)

    def handle_event(self, event: TurnEvent) -> None:
        match event:
            case Delta(kind="reasoning"):
                self._start_block({"type": "thinking", "thinking": "", "signature": ""})
                self._emit_delta(type="thinking_delta", thinking=event.text)
            case Delta():
                self._is_model_refusal = event.kind == "refusal"
                self._start_block({"type": "text", "text": ""})
                self._emit_delta(type="text_delta", text=event.text)
            case ChatMessage():
                self._stop_block({"type": "text", "text": join_text(event.parts)})
            case Reasoning():
                self._add_reasoning(event)
            case ModelToolCall():
                self._add_tool_call(event)
            case ModelToolResult():
                content = [{"type": "text", "text": join_text(event.parts)}]
                block = {"type": "mcp_tool_result", "tool_use_id": event.call_id}
                self._stop_block(block | {"is_error": event.is_error, "content": content})

    def finalize_body(self, loop: TurnLoop, error: ServiceError | None) -> None:
        reason = "refusal" if self._is_model_refusal else _STOP_REASONS.get(loop.stop)
        stop_fields = {"stop_reason": reason, "stop_sequence": loop.stop_sequence}
        self.body |= stop_fields | {"usage": _serialize_usage(loop.usage)}

    def end_stream(self, error: ServiceError | None) -> None:
        if error:
            self._queue_event("error", error=build_anthropic_error(error)["error"])
            return
        stop_fields = {name: self.body[name] for name in ("stop_reason", "stop_sequence")}
        self._queue_event("message_delta", delta=stop_fields, usage=self.body["usage"])
        self._queue_event("message_stop")

    def _add_reasoning(self, reasoning: Reasoning) -> None:
        if data := untag_signature("anthropic-redacted", reasoning.signature):
            self._stop_block({"type": "redacted_thinking", "data": data})
            return
        signature = untag_signature("anthropic", reasoning.signature) or reasoning.signature or ""
        self._start_block({"type": "thinking", "thinking": "", "signature": ""})
        self._emit_delta(type="signature_delta", signature=signature)
        self._stop_block({"type": "thinking", "thinking": reasoning.text, "signature": signature})

    def _add_tool_call(self, call: ModelToolCall) -> None:
        arguments = parse_arguments(call.arguments)
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments or {}}
        if call.is_server_side:
            # The SDK ignores input deltas for this type, so the start event has the full block.
            block |= {"type": "mcp_tool_use", "server_name": SERVER_LABEL}
        else:
            self._start_block(block | {"input": {}})
            self._emit_delta(
                type="input_json_delta", partial_json=call.arguments if arguments else "{}"
            )
        self._stop_block(block)

    def _start_block(self, block: Json) -> None:
        if not self._is_block_open:
            self._is_block_open = True
            self._queue_event("content_block_start", index=len(self._content), content_block=block)

    def _emit_delta(self, **delta: str) -> None:
        self._queue_event("content_block_delta", index=len(self._content), delta=delta)

    def _stop_block(self, block: Json) -> None:
        self._start_block(block)
        self._queue_event("content_block_stop", index=len(self._content))
        self._content.append(block)
        self._is_block_open = False


def _serialize_usage(usage: TokenUsage) -> Json:
    return {
        "input_tokens": usage.input - usage.cached - usage.cache_written,
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_written,
    }
