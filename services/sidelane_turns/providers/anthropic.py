"""Anthropic's Messages API."""

import base64
from collections.abc import Iterator, Sequence
from itertools import groupby

from pydantic_core import to_json

from sidelane_core.errors import make_validation_error
from sidelane_turns.cache_breakpoints import get_cache_control
from sidelane_turns.conversation import (
    BlockEnd,
    ChatMessage,
    Delta,
    Finish,
    Item,
    Json,
    Media,
    ModelEvent,
    ModelToolCall,
    ModelToolResult,
    Part,
    Prompt,
    Reasoning,
    StopReason,
    Text,
    TokenUsage,
    UsageUpdate,
    drop_defaults,
    drop_none,
    get_role,
    parse_arguments,
)
from sidelane_turns.providers.adapter import (
    ProviderAdapter,
    build_bearer_headers,
    build_finish,
    make_unsupported_error,
    map_settings,
)
from sidelane_turns.providers.compaction import (
    build_compaction_signature,
    parse_compaction_signature,
)
from sidelane_turns.providers.errors import raise_for_error
from sidelane_turns.providers.schema_dialects import SchemaDialect
from sidelane_turns.reasoning_signatures import tag_signature, untag_signature
from sidelane_turns.tool_normalization import normalize_name
from sidelane_validation.model import Model

_PASSTHROUGH_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "stop_sequences",
    "thinking",
    "cache_control",
)
_FIELD_PATHS = {name: name for name in _PASSTHROUGH_SETTINGS} | {
    "max_output_tokens": "max_tokens",
    "reasoning.effort": "output_config.effort",
    "text.format": "output_config.format",
    "user": "metadata.user_id",
    "safety_identifier": "metadata.user_id",
    "service_tier": "service_tier",
}
_DEFAULT_SETTINGS = (
    ("reasoning.summary", "auto"),
    ("presence_penalty", 0),
    ("frequency_penalty", 0),
)
_DEFAULT_MAX_TOKENS = 8192
_ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}
_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "done",
    "tool_use": "done",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filtered",
    "stop_sequence": "stop_sequence",
}


def _build_headers(key: str | None, _model: Model, prompt: Prompt) -> dict[str, str]:
    betas = prompt.settings.get("betas")
    # Anthropic's SDK sends a bearer token; servers that copy the API look for x-api-key.
    return (
        {"anthropic-version": "2023-06-01"}
        | build_bearer_headers(key)
        | ({"x-api-key": key} if key else {})
        | ({"anthropic-beta": ",".join(betas)} if betas else {})
    )


def _build_request(prompt: Prompt, _base_url: str, stream: bool) -> Json:
    settings = drop_defaults(prompt.settings, *_DEFAULT_SETTINGS)
    settings.pop("betas", None)
    parallel = settings.pop("parallel_tool_calls", True)
    body = {
        "max_tokens": _DEFAULT_MAX_TOKENS,
        **map_settings(_translate_settings(settings), _FIELD_PATHS, "anthropic"),
    }
    body["messages"] = []
    for role, group in groupby(prompt.items, lambda item: _ROLES.get(get_role(item), "user")):
        blocks = [block for item in group for block in _serialize_item(item)]
        if blocks and role == "system" and not body["messages"]:
            body.setdefault("system", []).extend(blocks)
        elif blocks:
            body["messages"].append({"role": role, "content": blocks})
    if stream:
        body["stream"] = True
    if prompt.functions:
        body["tools"] = [
            {"name": normalize_name(function.name), "input_schema": function.parameters}
            | drop_none(
                description=function.description,
                strict=function.strict or None,
                cache_control=function.cache,
            )
            | function.get_native_fields("anthropic")
            for function in prompt.functions
            # This API has no `allowed_tools` choice.
            if prompt.choice.allows_tool(function.name)
        ]
        body["tool_choice"] = _serialize_tool_choice(prompt, parallel)
    return body


def _translate_settings(settings: Json) -> Json:
    if output := settings.get("text.format"):
        if output["type"] != "json_schema":
            raise make_unsupported_error("text.format")
        settings["text.format"] = {"type": "json_schema", "schema": output["schema"]}
    if settings.get("reasoning.effort") in ("none", "minimal"):
        raise make_unsupported_error("reasoning.effort")
    if tier := settings.get("service_tier"):
        if tier != "default":
            raise make_unsupported_error("service_tier")
        settings["service_tier"] = "standard_only"
    # Earlier rounds have consumed tokens, and the budget must be below the remainder.
    budget = settings.get("thinking", {}).get("budget_tokens")
    if budget and settings.get("max_output_tokens"):
        max_budget = settings["max_output_tokens"] - 1
        settings["thinking"] = settings["thinking"] | {"budget_tokens": min(budget, max_budget)}
    return settings


def _serialize_tool_choice(prompt: Prompt, parallel: bool) -> Json:
    name, mode = prompt.choice.name, prompt.choice.mode
    choice: Json = {"type": "any" if mode == "required" else mode}
    if name:
        choice = {"type": "tool", "name": normalize_name(name)}
    return choice if parallel or mode == "none" else choice | {"disable_parallel_tool_use": True}


def _serialize_item(item: Item) -> Iterator[Json]:
    match item:
        case ChatMessage():
            yield from _serialize_parts(item.parts)
        case ModelToolCall():
            call_id, name = normalize_name(item.id), normalize_name(item.name)
            arguments = parse_arguments(item.arguments) or {}
            yield drop_none(
                type="tool_use", id=call_id, name=name, input=arguments, cache_control=item.cache
            )
        case ModelToolResult():
            yield drop_none(
                type="tool_result",
                tool_use_id=normalize_name(item.call_id),
                content=_serialize_parts(item.parts),
                is_error=item.is_error,
                cache_control=item.cache,
            )
        case Reasoning():
            if signature := untag_signature("anthropic", item.signature):
                yield {"type": "thinking", "thinking": item.text, "signature": signature}
            elif data := untag_signature("anthropic-redacted", item.signature):
                yield {"type": "redacted_thinking", "data": data}
            elif block := parse_compaction_signature("anthropic-compaction", item.signature):
                yield block


def _serialize_parts(parts: Sequence[Part]) -> list[Json]:
    return [
        drop_none(type="text", text=part.text, cache_control=get_cache_control(part))
        if isinstance(part, Text)
        else _serialize_media(part)
        for part in parts
        # The API rejects a blank text block.
        if not isinstance(part, Text) or part.text.strip()
    ]


def _serialize_media(part: Media) -> Json:
    source = {"type": "url", "url": part.url}
    if part.url.startswith("data:"):
        head, _, data = part.url.removeprefix("data:").partition(",")
        source = {"type": "base64", "media_type": head.partition(";")[0], "data": data}
        if head.startswith("text/"):
            source = {"type": "text", "media_type": "text/plain", "data": _decode_text(data)}
    kind, title = ("image", None) if part.kind == "image" else ("document", part.filename)
    return drop_none(type=kind, source=source, title=title, cache_control=get_cache_control(part))


def _decode_text(data: str) -> str:
    try:
        return base64.b64decode(data).decode()
    except ValueError:
        raise make_validation_error("input", "A text file must be UTF-8, in base64.") from None


def _parse_deltas(block: Json) -> Iterator[Delta]:
    if block["type"] in ("text", "text_delta"):
        yield Delta("text", block["text"])
    elif block["type"] in ("thinking", "thinking_delta"):
        yield Delta("reasoning", block["thinking"])


def _parse_block_end(block: Json, arguments: str = "") -> ModelToolCall | BlockEnd:
    match block["type"]:
        case "tool_use":
            return ModelToolCall(
                block["id"], block["name"], arguments or to_json(block["input"]).decode()
            )
        case "thinking" if block.get("signature"):
            return BlockEnd(tag_signature("anthropic", block["signature"]))
        case "redacted_thinking":
            return BlockEnd(tag_signature("anthropic-redacted", block["data"]))
        case "compaction":
            return BlockEnd(build_compaction_signature("anthropic-compaction", block))
    return BlockEnd()


def _parse_usage(usage: Json) -> TokenUsage:
    cached_tokens = usage.get("cache_read_input_tokens") or 0
    cache_write_tokens = usage.get("cache_creation_input_tokens") or 0
    input_tokens = (usage.get("input_tokens") or 0) + cached_tokens + cache_write_tokens
    thinking_tokens = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return TokenUsage(
        input_tokens,
        usage.get("output_tokens") or 0,
        cached_tokens,
        cache_write_tokens,
        thinking_tokens,
    )


def _parse_finish(stop_fields: Json, usage: Json) -> Finish:
    reason, stop_sequence = stop_fields.get("stop_reason"), stop_fields.get("stop_sequence")
    return build_finish(reason, _STOP_REASONS, _parse_usage(usage), stop_sequence)


def _parse_response(message: Json) -> Iterator[ModelEvent]:
    raise_for_error(message)
    for block in message["content"]:
        yield from _parse_deltas(block)
        yield _parse_block_end(block)
    yield _parse_finish(message, message.get("usage") or {})


class _MessagesStreamParser:
    def __init__(self) -> None:
        self._open_blocks: dict[int, tuple[Json, list[str]]] = {}
        self._usage: Json = {}
        self._stop_fields: Json = {}

    def __call__(self, event: Json) -> Iterator[ModelEvent]:
        raise_for_error(event)
        match event.get("type"):
            case "content_block_delta":
                (block, arguments), delta = self._open_blocks[event["index"]], event["delta"]
                if "partial_json" in delta:
                    arguments.append(delta["partial_json"])
                elif "signature" in delta:
                    block["signature"] = delta["signature"]
                elif delta["type"] == "compaction_delta":
                    block |= drop_none(**delta) | {"type": "compaction"}
                yield from _parse_deltas(delta)
            case "content_block_start":
                self._open_blocks[event["index"]] = event["content_block"], []
                yield from _parse_deltas(event["content_block"])
            case "content_block_stop":
                block, arguments = self._open_blocks.pop(event["index"])
                yield _parse_block_end(block, "".join(arguments))
            case "message_start":
                self._usage = event["message"].get("usage") or {}
                yield UsageUpdate(_parse_usage(self._usage))
            case "message_delta":
                self._stop_fields |= drop_none(**event["delta"])
                self._usage |= drop_none(**event.get("usage") or {})
                yield UsageUpdate(_parse_usage(self._usage))
            case "message_stop":
                yield _parse_finish(self._stop_fields, self._usage)


ANTHROPIC = ProviderAdapter(
    "anthropic",
    "/v1/messages",
    _build_headers,
    _build_request,
    _parse_response,
    _MessagesStreamParser,
    SchemaDialect(restricts_property_names=True),
    token_count_path="/v1/messages/count_tokens",
    token_count_fields=(
        *("model", "messages", "system", "tools", "tool_choice", "thinking"),
        *("output_config", "cache_control", "context_management", "speed"),
    ),
)
