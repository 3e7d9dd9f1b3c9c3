"""Converts between Responses API items and conversation items."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from pydantic_core import PydanticCustomError

from sidelane_turns.api.openai_fields import RefusalPart
from sidelane_turns.api.parsing import ContentModel, apply_default_type, expand_string_to_list
from sidelane_turns.api.response import SERVER_LABEL
from sidelane_turns.approvals.call_ids import HeldCallId
from sidelane_turns.cache_breakpoints import merge_breakpoints, serialize_openai_breakpoint
from sidelane_turns.conversation import (
    ChatMessage,
    Item,
    Json,
    Media,
    ModelToolCall,
    ModelToolResult,
    Part,
    Reasoning,
    Text,
    drop_none,
    join_text,
)
from sidelane_turns.reasoning_signatures import is_tagged, tag_signature


class _CacheablePart(ContentModel):
    prompt_cache_breakpoint: Json | None = None

    @property
    def cache(self) -> Json | None:
        return merge_breakpoints(None, self.prompt_cache_breakpoint)


class _Text(_CacheablePart):
    type: Literal["input_text", "output_text", "text", "summary_text", "reasoning_text"]
    text: str

    def to_internal(self) -> Part:
        return Text(self.text, cache=self.cache)


class _Image(_CacheablePart):
    type: Literal["input_image"]
    image_url: str
    detail: str | None = None

    def to_internal(self) -> Part:
        return Media("image", self.image_url, detail=self.detail, cache=self.cache)


class _File(_CacheablePart):
    type: Literal["input_file"]
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None

    @model_validator(mode="after")
    def _has_content(self) -> _File:
        if not (self.file_url or (self.file_data or "").startswith("data:")):
            raise PydanticCustomError("file", "A file needs file_url, or file_data as a data URL")
        return self

    def to_internal(self) -> Part:
        url = self.file_url or self.file_data or ""
        return Media("file", url, filename=self.filename, cache=self.cache)


_Parts = Annotated[
    list[Annotated[_Text | RefusalPart | _Image | _File, Field(discriminator="type")]],
    expand_string_to_list(lambda text: {"type": "input_text", "text": text}),
]


class _Message(ContentModel):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Parts
    phase: str | None = None

    def to_internal(self) -> Item:
        return ChatMessage(self.role, [part.to_internal() for part in self.content], self.phase)


class _Reasoning(ContentModel):
    type: Literal["reasoning"]
    id: str | None = None
    summary: list[_Text] = Field(default_factory=list)
    encrypted_content: str | None = None

    def to_internal(self) -> Item:
        signature = self.encrypted_content
        if signature and not is_tagged(signature):
            signature = tag_signature("openai", f"{self.id}:{signature}") if self.id else None
        return Reasoning("\n\n".join(part.text for part in self.summary), signature)


class _FunctionCall(ContentModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str

    def to_internal(self) -> Item:
        return ModelToolCall(self.call_id, self.name, self.arguments)


class _FunctionOutput(ContentModel):
    type: Literal["function_call_output"]
    call_id: str
    output: _Parts

    def to_internal(self) -> Item:
        return ModelToolResult(self.call_id, [part.to_internal() for part in self.output])


class _McpCall(ContentModel):
    type: Literal["mcp_call"]
    id: str
    name: str
    arguments: str
    output: str | None = None
    error: dict[str, Any] | None = None

    def to_internal(self) -> Item:
        return ModelToolCall(self.id, self.name, self.arguments, is_server_side=True)

    def build_result(self) -> ModelToolResult:
        text = self.output or (self.error or {}).get("content") or ""
        return ModelToolResult(self.id, [Text(str(text))], is_error=self.error is not None)


InputItem = Annotated[
    _Message | _Reasoning | _FunctionCall | _FunctionOutput | _McpCall,
    Field(discriminator="type"),
    apply_default_type("message"),
]


def parse_input_items(input_items: Iterable[InputItem]) -> list[Item]:
    items: list[Item] = []
    # An mcp_call contains both call and result, but a round's calls must all precede its results.
    results: list[ModelToolResult] = []
    for input_item in input_items:
        item = input_item.to_internal()
        if not isinstance(item, ModelToolCall):
            items += results
            results = []
        items.append(item)
        if isinstance(input_item, _McpCall):
            results.append(input_item.build_result())
    return [*items, *results]


def serialize_input_part(part: Part) -> Json:
    return _serialize_part_content(part) | serialize_openai_breakpoint(part)


def _serialize_part_content(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    source = "file_data" if part.url.startswith("data:") else "file_url"
    return drop_none(type="input_file", filename=part.filename) | {source: part.url}


def serialize_output_part(text: str, refusal: bool) -> Json:
    if refusal:
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def serialize_item(item: Item, item_id: str) -> Json:
    common_fields = {"id": item_id, "status": "completed"}
    match item:
        case ChatMessage():
            parts = [
                serialize_output_part(part.text, part.refusal)
                if item.role == "assistant" and isinstance(part, Text)
                else serialize_input_part(part)
                for part in item.parts
            ]
            return common_fields | drop_none(
                type="message", role=item.role, content=parts, phase=item.phase
            )
        case Reasoning():
            summary = [{"type": "summary_text", "text": item.text}] if item.text else []
            return drop_none(
                id=item_id, type="reasoning", summary=summary, encrypted_content=item.signature
            )
        case ModelToolCall(is_server_side=True):
            call = {"id": item.id, "name": item.name, "arguments": item.arguments}
            if held := HeldCallId.parse_id(item.id):
                call["approval_request_id"] = held.request_id
            return call | {"type": "mcp_call", "server_label": SERVER_LABEL, "status": "calling"}
        case ModelToolCall():
            call = {"call_id": item.id, "name": item.name, "arguments": item.arguments}
            return common_fields | call | {"type": "function_call"}
        case ModelToolResult():
            is_text_only = all(isinstance(part, Text) for part in item.parts)
            output = (
                join_text(item.parts)
                if is_text_only
                else [serialize_input_part(part) for part in item.parts]
            )
            return common_fields | {
                "type": "function_call_output",
                "call_id": item.call_id,
                "output": output,
            }


def serialize_call_result(result: ModelToolResult) -> Json:
    """Return the fields that `result` adds to its mcp_call item."""
    text = join_text(result.parts)
    if result.is_error:
        return {"status": "failed", "error": {"type": "mcp_tool_execution_error", "content": text}}
    return {"status": "completed", "output": text}


def serialize_input_items(items: Iterable[Item], response_id: str) -> list[Json]:
    """Serialize `items` with ids derived from `response_id`, so that pagination is stable."""
    serialized_items: list[Json] = []
    pending_calls: dict[str, Json] = {}
    for index, item in enumerate(items):
        if isinstance(item, ModelToolResult) and item.call_id in pending_calls:
            pending_calls.pop(item.call_id).update(serialize_call_result(item))
            continue
        serialized = serialize_item(item, f"item_{response_id.partition('_')[2]}_{index}")
        if isinstance(item, ModelToolCall) and item.is_server_side:
            pending_calls[item.id] = serialized
        serialized_items.append(serialized)
    return serialized_items
