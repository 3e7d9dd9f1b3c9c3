"""Encodes a scripted response in each provider's format, as a body and as stream events."""

import json
import secrets
import threading
from dataclasses import dataclass, field

INPUT_TOKENS, OUTPUT_TOKENS, CACHED_TOKENS = 11, 7, 3
REASONING_SIGNATURE = "proof-of-reasoning"


@dataclass
class ScriptedResponse:
    text: str = ""
    # (name, arguments) pairs. The arguments are an object, or raw model output.
    calls: list = field(default_factory=list)
    reasoning: str = ""
    is_truncated: bool = False
    # Overrides `finish_reason`, `stop_reason` or a response's `incomplete_details.reason`.
    stop_reason: str | None = None
    # An HTTP error, with `text` as its message.
    status: int = 200
    # The stream ends early, without its last events.
    is_stream_interrupted: bool = False
    # The response blocks until this is set; a stream sends its first delta before blocking.
    release_event: threading.Event | None = None

    def iter_serialized_calls(self):
        for name, arguments in self.calls:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield f"call_{secrets.token_hex(6)}", name, text


def split_into_chunks(text):
    return [text[start : start + 6] for start in range(0, len(text), 6)]


def encode_chat_completion(scripted_response):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
        for call_id, name, text in scripted_response.iter_serialized_calls()
    ]
    message = {"role": "assistant", "content": scripted_response.text or None}
    if calls:
        message["tool_calls"] = calls
    if scripted_response.reasoning:
        message["reasoning_content"] = scripted_response.reasoning
    reason = "length" if scripted_response.is_truncated else "tool_calls" if calls else "stop"
    reason = scripted_response.stop_reason or reason
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
    common_fields = {"id": "chatcmpl-1", "created": 1, "model": "stand-in"}
    choice = {"index": 0, "message": message, "finish_reason": reason}
    body = common_fields | {"object": "chat.completion", "choices": [choice], "usage": usage}

    deltas = [
        {"reasoning_content": chunk} for chunk in split_into_chunks(scripted_response.reasoning)
    ]
    deltas += [{"content": chunk} for chunk in split_into_chunks(scripted_response.text)]
    for index, call in enumerate(calls):
        function = call["function"]
        parts = [call | {"function": function | {"arguments": ""}}]
        parts += [
            {"function": {"arguments": chunk}} for chunk in split_into_chunks(function["arguments"])
        ]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    common_fields |= {"object": "chat.completion.chunk"}
    events = [common_fields | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(common_fields | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    return body, [*events, common_fields | {"choices": [], "usage": usage}]


def encode_openai_response(scripted_response):
    items = []
    if scripted_response.reasoning:
        summary = [{"type": "summary_text", "text": scripted_response.reasoning}]
        item = {
            "type": "reasoning",
            "id": "rs_1",
            "summary": summary,
            "encrypted_content": REASONING_SIGNATURE,
        }
        items.append((item, "reasoning_summary_text", scripted_response.reasoning))
    if scripted_response.text:
        content = [{"type": "output_text", "text": scripted_response.text, "annotations": []}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        items.append((item | {"content": content}, "output_text", scripted_response.text))
    for call_id, name, text in scripted_response.iter_serialized_calls():
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": text}
        items.append((item, "function_call_arguments", text))
    reason = scripted_response.stop_reason or (
        "max_output_tokens" if scripted_response.is_truncated else None
    )
    body = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "stand-in",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": [item for item, _, _ in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    events = [{"type": "response.created", "response": body | {"output": []}}]
    for index, (item, stream, text) in enumerate(items):
        position = {"output_index": index, "item_id": item.get("id", "fc_1"), "logprobs": []}
        position |= {"content_index": 0, "summary_index": 0}
        events += [
            position | {"type": f"response.{stream}.delta", "delta": chunk}
            for chunk in split_into_chunks(text)
        ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{body['status']}", "response": body})
    return body, [event | {"sequence_number": number} for number, event in enumerate(events)]


def encode_anthropic_message(scripted_response):
    blocks = []
    if scripted_response.reasoning:
        start = {"type": "thinking", "thinking": "", "signature": ""}
        deltas = [
            {"type": "thinking_delta", "thinking": chunk}
            for chunk in split_into_chunks(scripted_response.reasoning)
        ]
        deltas.append({"type": "signature_delta", "signature": REASONING_SIGNATURE})
        blocks.append(
            (
                start,
                deltas,
                {"thinking": scripted_response.reasoning, "signature": REASONING_SIGNATURE},
            )
        )
    if scripted_response.text:
        deltas = [
            {"type": "text_delta", "text": chunk}
            for chunk in split_into_chunks(scripted_response.text)
        ]
        blocks.append(({"type": "text", "text": ""}, deltas, {"text": scripted_response.text}))
    for call_id, name, text in scripted_response.iter_serialized_calls():
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        deltas = [
            {"type": "input_json_delta", "partial_json": chunk} for chunk in split_into_chunks(text)
        ]
        blocks.append((start, deltas, {"input": json.loads(text)}))
    reason = (
        "max_tokens"
        if scripted_response.is_truncated
        else "tool_use"
        if scripted_response.calls
        else "end_turn"
    )
    reason = scripted_response.stop_reason or reason
    input_usage = {
        "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
    }
    common_fields = {"id": "msg_1", "type": "message", "role": "assistant", "model": "stand-in"}
    body = common_fields | {
        "content": [start | final_fields for start, _, final_fields in blocks],
        "stop_reason": reason,
        "usage": input_usage | {"output_tokens": OUTPUT_TOKENS},
    }
    initial_message = common_fields | {"content": [], "usage": input_usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": initial_message}]
    for index, (start, deltas, _) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [
            {"type": "content_block_delta", "index": index, "delta": chunk} for chunk in deltas
        ]
        events.append({"type": "content_block_stop", "index": index})
    output_usage = {"output_tokens": OUTPUT_TOKENS, "input_tokens": None}
    events.append(
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": output_usage}
    )
    return body, [*events, {"type": "message_stop"}]


ENCODERS = {
    "openai-chat": encode_chat_completion,
    "openai-responses": encode_openai_response,
    "anthropic": encode_anthropic_message,
}
