"""The body of `POST /chat/completions`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from sidelane_turns.api.chat_transcript import restore_transcript, split_call_id
from sidelane_turns.api.openai_fields import (
    FunctionFields,
    McpTool,
    OpenAIBody,
    PlainFormat,
    ReasoningEffort,
    RefusalPart,
    SchemaFields,
    Verbosity,
    list_references,
)
from sidelane_turns.api.parsing import (
    PROVIDER_TOOLS,
    ContentModel,
    SettingsModel,
    expand_string_to_list,
    get_set_fields,
    reject_field,
    tag_native_settings,
)
from sidelane_turns.cache_breakpoints import merge_breakpoints
from sidelane_turns.conversation import (
    ChatMessage,
    Item,
    Json,
    Media,
    ModelToolCall,
    ModelToolResult,
    Part,
    Prompt,
    Reasoning,
    Text,
    ToolChoice,
    drop_none,
    join_text,
)
from sidelane_turns.providers.chat_state import (
    REASONING_FIELDS,
    build_state_signature,
    select_message_state,
)
from sidelane_turns.reasoning_signatures import tag_signature
from sidelane_turns.request import TurnRequest
from sidelane_validation.agent import Reference


class _CacheablePart(ContentModel):
    cache_control: Json | None = None
    prompt_cache_breakpoint: Json | None = None

    @property
    def cache(self) -> Json | None:
        return merge_breakpoints(self.cache_control, self.prompt_cache_breakpoint)


class _TextPart(_CacheablePart):
    type: Literal["text"]
    text: str

    def to_internal(self) -> Part:
        return Text(self.text, cache=self.cache)


class _ImageUrl(ContentModel):
    url: str
    detail: str | None = None


class _ImagePart(_CacheablePart):
    type: Literal["image_url"]
    image_url: _ImageUrl

    def to_internal(self) -> Part:
        return Media("image", self.image_url.url, detail=self.image_url.detail, cache=self.cache)


class _File(ContentModel):
    file_data: Annotated[str, Field(pattern="^data:")]
    filename: str | None = None


class _FilePart(_CacheablePart):
    type: Literal["file"]
    file: _File

    def to_internal(self) -> Part:
        return Media("file", self.file.file_data, filename=self.file.filename, cache=self.cache)


_Parts = Annotated[
    list[Annotated[_TextPart | RefusalPart | _ImagePart | _FilePart, Field(discriminator="type")]],
    expand_string_to_list(lambda text: {"type": "text", "text": text}),
]


class _InputMessage(ContentModel):
    role: Literal["system", "developer", "user"]
    content: _Parts

    def to_internal(self) -> Iterator[Item]:
        yield ChatMessage(self.role, [part.to_internal() for part in self.content])


class _FunctionCall(ContentModel):
    name: str
    arguments: str


class _ToolCall(ContentModel):
    model_config = ConfigDict(extra="allow")

    id: str
    function: _FunctionCall

    def to_internal(self) -> ModelToolCall:
        call_id, _ = split_call_id(self.id)
        return ModelToolCall(call_id, self.function.name, self.function.arguments)


class _AssistantMessage(ContentModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["assistant"]
    content: _Parts | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning_content: str | None = None
    sidelane_transcript: str | None = None

    def to_internal(self) -> Iterator[Item]:
        parts = [part.to_internal() for part in self.content or ()]
        parts += [Text(self.refusal, refusal=True)] if self.refusal else []
        tool_calls = self.tool_calls or []
        calls = [call.to_internal() for call in tool_calls]
        transcripts = (split_call_id(call.id)[1] for call in tool_calls)
        if transcript := next(filter(None, transcripts), self.sidelane_transcript):
            yield from restore_transcript(
                transcript, join_text(parts), {call.id: call for call in calls}
            )
            return
        # The conversation may have started directly at the provider.
        fields = {"reasoning_content": self.reasoning_content, **(self.model_extra or {})}
        for name in REASONING_FIELDS:
            if isinstance(text := fields.get(name), str):
                yield Reasoning(text, tag_signature("chat", name))
        if join_text(parts):
            yield ChatMessage("assistant", parts)
        call_states = [select_message_state(call.model_extra or {}) for call in tool_calls]
        if signature := build_state_signature(select_message_state(fields), call_states):
            yield Reasoning("", signature)
        yield from calls


class _ToolMessage(ContentModel):
    role: Literal["tool"]
    tool_call_id: str
    content: _Parts

    def to_internal(self) -> Iterator[Item]:
        call_id, _ = split_call_id(self.tool_call_id)
        yield ModelToolResult(call_id, [part.to_internal() for part in self.content])


class _FunctionTool(SettingsModel):
    type: Literal["function"]
    function: FunctionFields


class _FunctionName(SettingsModel):
    name: str


class _NamedChoice(SettingsModel):
    type: Literal["function"]
    function: _FunctionName

    def to_internal(self) -> ToolChoice:
        return ToolChoice("required", self.function.name)


class _AllowedTools(SettingsModel):
    mode: Literal["auto", "required"]
    tools: Annotated[list[_NamedChoice], Field(min_length=1)]


class _AllowedChoice(SettingsModel):
    type: Literal["allowed_tools"]
    allowed_tools: _AllowedTools

    def to_internal(self) -> ToolChoice:
        names = dict.fromkeys(tool.function.name for tool in self.allowed_tools.tools)
        return ToolChoice(self.allowed_tools.mode, allowed_names=tuple(names))


class _SchemaFormat(SettingsModel):
    type: Literal["json_schema"]
    json_schema: SchemaFields


class _StreamOptions(SettingsModel):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


_Message = Annotated[_InputMessage | _AssistantMessage | _ToolMessage, Field(discriminator="role")]
_ChoiceObject = Annotated[_NamedChoice | _AllowedChoice, Field(discriminator="type")]
_Tool = Annotated[_FunctionTool | Reference | McpTool, Field(discriminator="type")]
_NATIVE_SETTINGS = ("logit_bias", "metadata", "prediction", "seed")
# These are forwarded only if they differ from their default, which every provider implements.
_NATIVE_FLAGS = ("logprobs", "top_logprobs", "store")
_USE_TOOLS = "it is deprecated, so use tools and tool_choice"


class ChatCompletionBody(OpenAIBody):
    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | _ChoiceObject = "auto"
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    stop: str | list[str] | None = None
    reasoning_effort: ReasoningEffort | None = None
    verbosity: Verbosity | None = None
    response_format: Annotated[PlainFormat | _SchemaFormat, Field(discriminator="type")] | None = (
        None
    )
    stream_options: _StreamOptions = _StreamOptions()
    logit_bias: dict[str, float] | None = None
    logprobs: bool = False
    prediction: Json | None = None
    seed: int | None = None
    store: bool = False
    # Each choice would run its own tool calls.
    n: Literal[1] = 1
    modalities: list[Literal["text"]] | None = None
    audio: Annotated[None, reject_field("a turn's output is text")] = None
    function_call: Annotated[None, reject_field(_USE_TOOLS)] = None
    functions: Annotated[None, reject_field(_USE_TOOLS)] = None
    web_search_options: Annotated[None, reject_field(PROVIDER_TOOLS)] = None

    def build_turn_request(self) -> TurnRequest:
        items = [item for message in self.messages for item in message.to_internal()]
        functions = [
            tool.function.to_internal() for tool in self.tools if isinstance(tool, _FunctionTool)
        ]
        choice = (
            ToolChoice(self.tool_choice)
            if isinstance(self.tool_choice, str)
            else self.tool_choice.to_internal()
        )
        prompt = Prompt(items, functions, choice, self._build_settings())
        return TurnRequest(prompt, self.model, self.agent, list_references(self.tools))

    def _build_settings(self) -> Json:
        portable_settings = {
            "max_output_tokens": self.max_completion_tokens or self.max_tokens,
            "stop_sequences": [self.stop] if isinstance(self.stop, str) else self.stop or None,
            "reasoning.effort": self.reasoning_effort,
            "text.verbosity": self.verbosity,
            "text.format": self._build_text_format(),
        }
        native_fields = get_set_fields(self, _NATIVE_SETTINGS)
        native_fields |= {name: value for name in _NATIVE_FLAGS if (value := getattr(self, name))}
        return (
            self._build_shared_settings()
            | drop_none(**portable_settings)
            | tag_native_settings("openai-chat", native_fields)
        )

    def _build_text_format(self) -> Json | None:
        output = self.response_format
        if isinstance(output, _SchemaFormat):
            schema_fields = output.json_schema.model_dump(by_alias=True, exclude_unset=True)
            return {"type": "json_schema", **schema_fields}
        return {"type": "json_object"} if output and output.type == "json_object" else None
