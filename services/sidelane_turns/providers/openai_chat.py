"""OpenAI's Chat Completions API, which Ollama, vLLM and llama.cpp also serve."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from urllib.parse import urlsplit

from pydantic_core import to_json

from sidelane_core.errors import make_validation_error
from sidelane_turns.cache_breakpoints import has_openai_breakpoint, serialize_openai_breakpoint
from sidelane_turns.conversation import (
    SUCCESSFUL_STOPS,
    BlockEnd,
    ChatMessage,
    Delta,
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
    ToolChoice,
    UsageUpdate,
    drop_defaults,
    drop_none,
    get_role,
    join_text,
    parse_arguments,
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
from sidelane_turns.providers.chat_state import (
    REASONING_FIELDS,
    build_state_signature,
    merge_fragments,
    parse_chat_state,
    select_call_state,
    select_message_state,
)
from sidelane_turns.providers.errors import raise_for_error
from sidelane_turns.providers.schema_dialects import SchemaDialect
from sidelane_turns.reasoning_signatures import tag_signature, untag_signature
from sidelane_turns.tool_normalization import normalize_name

_PASSTHROUGH_SETTINGS = (
    *("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "service_tier"),
    *("user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
    *("parallel_tool_calls", "prompt_cache_options", "moderation"),
)
_FIELD_PATHS = {name: name for name in _PASSTHROUGH_SETTINGS} | {
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "reasoning.effort": "reasoning_effort",
    "text.verbosity": "verbosity",
    "text.format": "response_format",
}
_STOP_REASONS: dict[str, StopReason] = {
    "stop": "done",
    "tool_calls": "done",
    "function_call": "done",
    "length": "length",
    "content_filter": "filtered",
    # Together AI.
    "eos": "done",
    # Text Generation Inference.
    "eos_token": "done",
    "stop_sequence": "done",
    # Mistral.
    "model_length": "length",
    # Proxies that pass Anthropic's stop reasons through.
    "end_turn": "done",
    "tool_use": "done",
    "max_tokens": "length",
}
# Mistral returns reasoning as content parts of this type.
_THINKING_PART = "thinking"


def _build_request(prompt: Prompt, base_url: str, stream: bool) -> Json:
    settings = drop_defaults(prompt.settings, ("reasoning.summary", "auto"), NO_THINKING)
    settings.pop("cache_control", None)
    settings.pop("betas", None)
    body = map_settings(settings, _FIELD_PATHS, "openai-chat")
    # OpenAI's reasoning models reject the older name, and other servers ignore the newer.
    host = urlsplit(base_url).hostname or ""
    if "max_tokens" in body and host.endswith((".openai.com", ".azure.com")):
        body["max_completion_tokens"] = body.pop("max_tokens")
    if body.get("response_format", {}).get("type") == "json_schema":
        schema = drop_defaults(body["response_format"], ("type", "json_schema"))
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    body["messages"] = list(_serialize_messages(prompt.items))
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if not prompt.functions:
        body.pop("parallel_tool_calls", None)
        return body
    body["tools"] = [
        _serialize_function(
            function.name,
            description=function.description,
            parameters=function.parameters,
            strict=function.strict,
        )
        for function in prompt.functions
    ]
    if (choice := _serialize_tool_choice(prompt.choice)) != "auto":
        body["tool_choice"] = choice
    return body


def _serialize_tool_choice(choice: ToolChoice) -> Json | str:
    if choice.allowed_names and choice.mode != "none":
        tools = [_serialize_function(name) for name in choice.allowed_names]
        return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}
    return _serialize_function(choice.name) if choice.name else choice.mode


def _serialize_function(name: str, **fields: object) -> Json:
    return {"type": "function", "function": drop_none(name=normalize_name(name), **fields)}


def _serialize_messages(items: Sequence[Item]) -> Iterator[Json]:
    for role, group in groupby(items, get_role):
        role_items = list(group)
        if role == "assistant":
            yield from _serialize_assistant_items(role_items)
        elif role == "tool":
            yield from _serialize_results(
                [item for item in role_items if isinstance(item, ModelToolResult)]
            )
        else:
            # Few compatible servers support the developer role; OpenAI accepts either.
            role = "user" if role == "user" else "system"
            for item in role_items:
                if isinstance(item, ChatMessage):
                    yield {"role": role, "content": _serialize_content(item.parts)}


def _serialize_assistant_items(items: list[Item]) -> Iterator[Json]:
    message: Json = {}
    texts: list[str] = []
    parts: list[Part] = []
    thinking_parts: list[Json] = []
    call_states: Iterator[Json] = iter(())
    for item in items:
        if isinstance(item, ChatMessage):
            texts.append(join_text(item.parts))
            parts += item.parts
        elif isinstance(item, ModelToolCall):
            function = _serialize_function(item.name, arguments=_sanitize_arguments(item.arguments))
            call = {"id": item.id, **function, **next(call_states, {})}
            message.setdefault("tool_calls", []).append(call)
        elif isinstance(item, Reasoning):
            field = untag_signature("chat", item.signature)
            if field in REASONING_FIELDS:
                message[field] = message.get(field, "") + item.text
            elif field == _THINKING_PART:
                thinking_parts.append(_serialize_part(Text(item.text)))
            elif state := parse_chat_state(item.signature):
                message, call_states = state.message | message, iter(state.calls)
    text = "\n".join(texts)
    content: str | list[Json] | None = text if texts or "tool_calls" not in message else None
    content = _serialize_breakpoint_texts(parts) or content
    if thinking_parts:
        content = [{"type": _THINKING_PART, "thinking": thinking_parts}]
        content += [_serialize_part(Text(text))] if text else []
    yield {"role": "assistant", **message, "content": content}


def _sanitize_arguments(arguments: str) -> str:
    """Replace invalid `arguments`, for which llama.cpp and vLLM reject the entire request."""
    return arguments if parse_arguments(arguments) is not None else "{}"


def _serialize_results(results: list[ModelToolResult]) -> Iterator[Json]:
    for result in results:
        yield {
            "role": "tool",
            "tool_call_id": result.call_id,
            "content": (not result.is_error and _serialize_breakpoint_texts(result.parts))
            or format_result_text(result),
        }
    # A tool message can contain only text.
    media = [part for result in results for part in result.parts if isinstance(part, Media)]
    if media:
        yield {
            "role": "user",
            "content": _serialize_content([Text("The tools returned this:"), *media]),
        }


def _serialize_content(parts: Sequence[Part]) -> str | list[Json]:
    if all(isinstance(part, Text) for part in parts):
        return _serialize_breakpoint_texts(parts) or join_text(parts)
    return [_serialize_part(part) for part in parts]


def _serialize_breakpoint_texts(parts: Sequence[Part]) -> list[Json] | None:
    """Return `parts` as text parts if one has a cache breakpoint, which a string cannot have."""
    if not any(map(has_openai_breakpoint, parts)):
        return None
    return [_serialize_part(Text(join_text([part]), cache=part.cache)) for part in parts]


def _serialize_part(part: Part) -> Json:
    return _serialize_part_content(part) | serialize_openai_breakpoint(part)


def _serialize_part_content(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.kind == "image":
        return {"type": "image_url", "image_url": drop_none(url=part.url, detail=part.detail)}
    if not part.url.startswith("data:"):
        raise make_validation_error(
            "input", "This model's provider takes a file's data, not its URL."
        )
    return {"type": "file", "file": {"file_data": part.url, "filename": part.filename or "file"}}


class _ChatStreamParser:
    def __init__(self) -> None:
        self._calls: list[Json] = []
        self._calls_by_index: dict[int, Json] = {}
        self._reason: str | None = None
        self._usage = TokenUsage()
        self._reasoning_field: str | None = None
        self._state_fragments: list[Json] = []
        # Each reasoning field that the provider sent, and whether it had any text.
        self._has_reasoning_text: dict[str, bool] = {}

    def __call__(self, chunk: Json) -> Iterator[ModelEvent]:
        if not chunk:
            if self._reason:
                yield from self.finish_stream()
            return
        if usage := chunk.get("usage"):
            self._usage = parse_openai_usage(usage, "prompt", "completion")
            yield UsageUpdate(self._usage)
        raise_for_error(chunk)
        for choice in chunk.get("choices") or ():
            raise_for_error(choice)
            # A later chunk cannot turn an unsuccessful response into a successful one.
            if not self._reason or _STOP_REASONS.get(self._reason.lower()) in SUCCESSFUL_STOPS:
                self._reason = choice.get("finish_reason") or self._reason
            delta = choice.get("delta") or choice.get("message") or {}
            yield from self._parse_delta(delta, (choice.get("logprobs") or {}).get("content") or ())

    def _parse_delta(self, delta: Json, logprobs: Sequence[Json]) -> Iterator[ModelEvent]:
        for name in REASONING_FIELDS:
            if (text := delta.get(name)) is not None:
                self._has_reasoning_text[name] = self._has_reasoning_text.get(name) or bool(text)
        if field := next(filter(delta.get, REASONING_FIELDS), None):
            self._reasoning_field = field
            yield Delta("reasoning", delta[field])
        if isinstance(content := delta.get("content"), list):
            yield from self._parse_content_parts(content)
        elif content:
            yield from self._end_reasoning()
            yield Delta("text", content, logprobs)
        if refusal := delta.get("refusal"):
            yield from self._end_reasoning()
            yield Delta("refusal", refusal)
        if state := select_message_state(delta):
            self._state_fragments.append(state)
        for fragment in delta.get("tool_calls") or ():
            self._merge_call_fragment(fragment)

    def _parse_content_parts(self, parts: list[Json]) -> Iterator[ModelEvent]:
        for part in parts:
            if part["type"] == _THINKING_PART:
                self._reasoning_field, thinking = _THINKING_PART, part["thinking"]
                if not isinstance(thinking, str):
                    thinking = "".join(entry.get("text", "") for entry in thinking)
                yield Delta("reasoning", thinking)
            elif part["type"] in ("text", "refusal") and (text := part[part["type"]]):
                yield from self._end_reasoning()
                yield Delta(part["type"], text)

    def _merge_call_fragment(self, fragment: Json) -> None:
        index, function = fragment.get("index", 0), fragment.get("function") or {}
        call = self._calls_by_index.get(index)
        # Some servers number every call 0, or not at all; a name starts the next one.
        if call is None or (
            function.get("name") and call["name"] and self._is_new_call(fragment, call)
        ):
            call = self._calls_by_index[index] = {
                "id": fragment.get("id") or "",
                "name": "",
                "text": [],
                "state": [],
            }
            self._calls.append(call)
        call["name"] = function.get("name") or call["name"]
        if state := select_call_state(fragment):
            call["state"].append(state)
        arguments = function.get("arguments") or ""
        call["text"].append(
            arguments if isinstance(arguments, str) else to_json(arguments).decode()
        )

    @staticmethod
    def _is_new_call(fragment: Json, call: Json) -> bool:
        return "index" not in fragment or fragment.get("id") not in (None, "", call["id"])

    def _end_reasoning(self) -> Iterator[BlockEnd]:
        if self._reasoning_field:
            yield BlockEnd(tag_signature("chat", self._reasoning_field))
            self._reasoning_field = None

    def _build_state_signature(self) -> str | None:
        message_state = merge_fragments(self._state_fragments)
        if self._calls:
            # DeepSeek requires the field with a tool call, even if it was empty.
            message_state |= {
                name: "" for name, has_text in self._has_reasoning_text.items() if not has_text
            }
        return build_state_signature(
            message_state, [merge_fragments(call["state"]) for call in self._calls]
        )

    def finish_stream(self) -> Iterator[ModelEvent]:
        yield from self._end_reasoning()
        if signature := self._build_state_signature():
            # The first event closes any open text, and the second is hidden reasoning.
            yield BlockEnd()
            yield BlockEnd(signature)
        for call in self._calls:
            yield ModelToolCall(call["id"], call["name"], "".join(call["text"]))
        yield build_finish(self._reason, _STOP_REASONS, self._usage)


def _parse_response(response: Json) -> Iterator[ModelEvent]:
    raise_for_error(response)
    choice, parser = response["choices"][0], _ChatStreamParser()
    if choice.keys().isdisjoint(("message", "finish_reason", "error")):
        raise KeyError("message")
    yield from parser({"choices": [choice], "usage": response.get("usage")})
    yield from parser.finish_stream()


OPENAI_CHAT = ProviderAdapter(
    "openai",
    "/chat/completions",
    build_openai_headers,
    _build_request,
    _parse_response,
    _ChatStreamParser,
    SchemaDialect(restricts_patterns=True),
)
