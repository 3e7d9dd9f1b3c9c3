"""OpenAI's Responses API, used statelessly: each request contains the full conversation."""

from collections.abc import Iterator
from typing import Literal

from sidelane_turns.api.responses_items import serialize_input_part
from sidelane_turns.cache_breakpoints import has_openai_breakpoint
from sidelane_turns.conversation import (
    BlockEnd,
    ChatMessage,
    Delta,
    Finish,
    Item,
    Json,
    ModelEvent,
    ModelToolCall,
    ModelToolResult,
    Prompt,
    Reasoning,
    StopReason,
    Text,
    TokenUsage,
    ToolChoice,
    UsageUpdate,
    drop_defaults,
    drop_none,
    join_text,
)
from sidelane_turns.providers.adapter import (
    NO_THINKING,
    ProviderAdapter,
    build_finish,
    build_openai_headers,
    format_result_text,
    map_settings,
    parse_openai_usage,
)
from sidelane_turns.providers.compaction import (
    build_compaction_signature,
    parse_compaction_signature,
)
from sidelane_turns.providers.errors import raise_for_error
from sidelane_turns.providers.schema_dialects import SchemaDialect
from sidelane_turns.reasoning_signatures import tag_signature, untag_signature
from sidelane_turns.tool_normalization import normalize_name

_PASSTHROUGH_SETTINGS = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "max_output_tokens"),
    *("parallel_tool_calls", "reasoning.effort", "reasoning.summary", "text.format"),
    *("text.verbosity", "truncation", "service_tier", "user", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "moderation"),
)
_FIELD_PATHS = {name: name for name in _PASSTHROUGH_SETTINGS}
_DELTA_KINDS: dict[str, Literal["text", "refusal", "reasoning"]] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
}
# Keyed by `status`, or for an incomplete response by `incomplete_details.reason` if it has one.
_STOP_REASONS: dict[str, StopReason] = {
    "completed": "done",
    "incomplete": "length",
    "max_output_tokens": "length",
    "content_filter": "filtered",
}
_PARAGRAPH_SEPARATOR = "\n\n"


def _build_request(prompt: Prompt, _base_url: str, stream: bool) -> Json:
    settings = drop_defaults(prompt.settings, NO_THINKING)
    settings.pop("cache_control", None)
    settings.pop("betas", None)
    body = map_settings(settings, _FIELD_PATHS, "openai-responses")
    body |= {"input": list(filter(None, map(_serialize_item, prompt.items))), "store": False}
    if stream:
        body["stream"] = True
    if prompt.functions:
        body["tools"] = [
            {
                "type": "function",
                "name": normalize_name(function.name),
                "parameters": function.parameters,
            }
            # If `strict` is omitted, this API makes every parameter required.
            | drop_none(description=function.description, strict=bool(function.strict))
            | function.get_native_fields("openai-responses")
            for function in prompt.functions
        ]
        body["tool_choice"] = _serialize_tool_choice(prompt.choice)
    return body


def _serialize_tool_choice(choice: ToolChoice) -> Json | str:
    if choice.allowed_names and choice.mode != "none":
        tools = [_serialize_function_name(name) for name in choice.allowed_names]
        return {"type": "allowed_tools", "mode": choice.mode, "tools": tools}
    return _serialize_function_name(choice.name) if choice.name else choice.mode


def _serialize_function_name(name: str) -> Json:
    return {"type": "function", "name": normalize_name(name)}


def _serialize_item(item: Item) -> Json | None:
    match item:
        case ChatMessage(role="assistant"):
            content = join_text(item.parts)
            return drop_none(type="message", role="assistant", content=content, phase=item.phase)
        case ChatMessage():
            parts = [serialize_input_part(part) for part in item.parts]
            return {"type": "message", "role": item.role, "content": parts}
        case ModelToolCall():
            name, text = normalize_name(item.name), item.arguments
            return {"type": "function_call", "call_id": item.id, "name": name, "arguments": text}
        case ModelToolResult():
            is_text_only = item.is_error or all(
                isinstance(part, Text) and not has_openai_breakpoint(part) for part in item.parts
            )
            output = (
                format_result_text(item)
                if is_text_only
                else [serialize_input_part(part) for part in item.parts]
            )
            return {"type": "function_call_output", "call_id": item.call_id, "output": output}
        case Reasoning():
            return _serialize_reasoning(item)


def _serialize_reasoning(item: Reasoning) -> Json | None:
    signature = untag_signature("openai", item.signature)
    if signature is None:
        return parse_compaction_signature("openai-compaction", item.signature)
    item_id, _, encrypted = signature.partition(":")
    summary = [{"type": "summary_text", "text": item.text}] if item.text else []
    return {"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": encrypted}


def _parse_deltas(item: Json) -> Iterator[Delta]:
    if item["type"] == "reasoning":
        parts = item.get("summary") or item.get("content") or ()
        yield Delta("reasoning", _PARAGRAPH_SEPARATOR.join(part["text"] for part in parts))
    elif item["type"] == "message":
        for part in item["content"]:
            is_model_refusal = part["type"] == "refusal"
            yield (
                Delta("refusal", part["refusal"])
                if is_model_refusal
                else Delta("text", part["text"], part.get("logprobs") or ())
            )


def _parse_item_end(item: Json) -> ModelToolCall | BlockEnd:
    if item["type"] == "function_call":
        return ModelToolCall(item.get("call_id") or "", item["name"], item.get("arguments") or "")
    if item["type"] == "reasoning" and item.get("encrypted_content"):
        return BlockEnd(tag_signature("openai", f"{item['id']}:{item['encrypted_content']}"))
    if item["type"] == "compaction":
        fields = drop_none(id=item.get("id"), encrypted_content=item["encrypted_content"])
        return BlockEnd(build_compaction_signature("openai-compaction", fields))
    return BlockEnd(phase=item.get("phase"))


def _parse_usage(response: Json) -> TokenUsage:
    return parse_openai_usage(response.get("usage") or {}, "input", "output")


def _parse_finish(response: Json, status: str | None) -> Finish:
    raise_for_error(response)
    if status == "completed" and any(map(_is_incomplete, response.get("output") or ())):
        status = "incomplete"
    if status == "incomplete":
        status = (response.get("incomplete_details") or {}).get("reason") or status
    return build_finish(status, _STOP_REASONS, _parse_usage(response))


def _is_incomplete(item: Json) -> bool:
    return item.get("status") == "incomplete"


def _parse_response(response: Json) -> Iterator[ModelEvent]:
    if isinstance(response, dict):
        yield UsageUpdate(_parse_usage(response))
    raise_for_error(response)
    finish = _parse_finish(response, response.get("status"))
    for item in response["output"]:
        yield from _parse_deltas(item)
        yield _parse_item_end(item)
    yield finish


def _parse_event(event: Json) -> Iterator[ModelEvent]:
    raise_for_error(event)
    kind = event.get("type", "")
    if kind in _DELTA_KINDS:
        yield Delta(_DELTA_KINDS[kind], event["delta"], event.get("logprobs") or ())
    elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
        yield Delta("reasoning", _PARAGRAPH_SEPARATOR)
    elif kind == "response.output_item.done":
        yield _parse_item_end(event["item"])
    elif kind in ("response.completed", "response.incomplete", "response.failed"):
        response, status = event["response"], kind.removeprefix("response.")
        yield UsageUpdate(_parse_usage(response))
        # Some servers end every stream with `response.completed`, whatever its status.
        if status == "completed":
            status = response.get("status") or status
        yield _parse_finish(response, status)


OPENAI_RESPONSES = ProviderAdapter(
    "openai",
    "/responses",
    build_openai_headers,
    _build_request,
    _parse_response,
    lambda: _parse_event,
    SchemaDialect(restricts_patterns=True),
    token_count_path="/responses/input_tokens",
    token_count_fields=("model", "input", "tools", "tool_choice", "text", "reasoning"),
    min_output_tokens=16,
)
