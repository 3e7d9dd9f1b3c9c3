"""The body of `POST /messages`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_json

from sidelane_turns.api.parsing import (
    PROVIDER_ACCOUNT,
    PROVIDER_STATE,
    PROVIDER_TOOLS,
    ContentModel,
    SettingsModel,
    apply_default_type,
    expand_string_to_list,
    get_set_fields,
    reject_field,
    tag_native_settings,
)
from sidelane_turns.conversation import (
    ChatMessage,
    FunctionDefinition,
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
)
from sidelane_turns.reasoning_signatures import is_tagged, tag_signature
from sidelane_turns.request import AgentChoice, TurnRequest
from sidelane_validation.agent import Reference


class _Block(ContentModel):
    cache_control: dict[str, Any] | None = None


class _TextBlock(_Block):
    type: Literal["text"]
    text: str

    def to_internal(self) -> Part:
        return Text(self.text, cache=self.cache_control)


class _Data(ContentModel):
    type: Literal["base64", "text"]
    media_type: str
    data: str


class _Url(ContentModel):
    type: Literal["url"]
    url: str


class _Citations(SettingsModel):
    enabled: Literal[False] = False


class _Media(_Block):
    type: Literal["image", "document"]
    source: Annotated[_Data | _Url, Field(discriminator="type")]
    title: str | None = None
    context: None = None
    citations: _Citations | None = None

    def to_internal(self) -> Part:
        source = self.source
        if source.type == "text":
            return Text(
                "\n\n".join(filter(None, (self.title, source.data))), cache=self.cache_control
            )
        url = (
            source.url if source.type == "url" else f"data:{source.media_type};base64,{source.data}"
        )
        kind: Literal["image", "file"] = "image" if self.type == "image" else "file"
        return Media(kind, url, filename=self.title, cache=self.cache_control)


class _Thinking(ContentModel):
    type: Literal["thinking"]
    thinking: str
    signature: str = ""

    def to_internal(self) -> Item:
        signature = self.signature
        return Reasoning(
            self.thinking,
            signature if is_tagged(signature) else tag_signature("anthropic", signature),
        )


class _Redacted(ContentModel):
    type: Literal["redacted_thinking"]
    data: str

    def to_internal(self) -> Item:
        return Reasoning("", tag_signature("anthropic-redacted", self.data))


class _ToolUse(_Block):
    type: Literal["tool_use", "mcp_tool_use"]
    id: str
    name: str
    input: dict[str, Any]

    def to_internal(self) -> Item:
        is_server_side = self.type == "mcp_tool_use"
        return ModelToolCall(
            self.id, self.name, to_json(self.input).decode(), is_server_side, self.cache_control
        )


_STRING_AS_TEXT_BLOCK = expand_string_to_list(lambda text: {"type": "text", "text": text})


class _ToolResult(_Block):
    type: Literal["tool_result", "mcp_tool_result"]
    tool_use_id: str
    content: Annotated[
        list[Annotated[_TextBlock | _Media, Field(discriminator="type")]], _STRING_AS_TEXT_BLOCK
    ] = Field(default_factory=list)
    is_error: bool | None = None

    def to_internal(self) -> Item:
        parts = [block.to_internal() for block in self.content]
        return ModelToolResult(self.tool_use_id, parts, bool(self.is_error), self.cache_control)


_AnyBlock = _TextBlock | _Media | _Thinking | _Redacted | _ToolUse | _ToolResult


class _MessageParam(ContentModel):
    role: Literal["user", "assistant", "system"]
    content: Annotated[
        list[Annotated[_AnyBlock, Field(discriminator="type")]], _STRING_AS_TEXT_BLOCK
    ]

    def to_internal(self) -> Iterator[Item]:
        elements = (block.to_internal() for block in self.content)
        for is_content, group in groupby(
            elements, lambda element: isinstance(element, Text | Media)
        ):
            if is_content:
                yield ChatMessage(
                    self.role, [part for part in group if isinstance(part, Text | Media)]
                )
            else:
                yield from (item for item in group if not isinstance(item, Text | Media))


_NATIVE_TOOL_FIELDS = (
    "allowed_callers",
    "defer_loading",
    "eager_input_streaming",
    "input_examples",
)


class _ClientTool(SettingsModel):
    type: Literal["custom"]
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    input_schema: dict[str, Any]
    strict: bool | None = None
    cache_control: dict[str, Any] | None = None
    allowed_callers: list[str] | None = None
    defer_loading: bool | None = None
    eager_input_streaming: bool | None = None
    input_examples: list[Json] | None = None

    def to_internal(self) -> FunctionDefinition:
        native_fields = {"anthropic": get_set_fields(self, _NATIVE_TOOL_FIELDS)}
        return FunctionDefinition(
            self.name,
            self.description,
            self.input_schema,
            self.strict,
            self.cache_control,
            native_fields,
        )


class _Choice(SettingsModel):
    type: Literal["auto", "any", "none"] = "auto"
    disable_parallel_tool_use: bool = False

    def to_internal(self) -> ToolChoice:
        return ToolChoice("required" if self.type == "any" else self.type)


class _NamedToolChoice(SettingsModel):
    type: Literal["tool"]
    name: str
    disable_parallel_tool_use: bool = False

    def to_internal(self) -> ToolChoice:
        return ToolChoice("required", self.name)


class _ThinkingSettings(SettingsModel):
    type: str
    budget_tokens: Annotated[int, Field(ge=1024)] | None = None
    display: str | None = None
    block_binding: Json | None = None


class _Format(SettingsModel):
    type: Literal["json_schema"]
    json_schema: dict[str, Any] = Field(alias="schema")


class _OutputConfig(SettingsModel):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: _Format | None = None
    task_budget: Json | None = None


class _Metadata(SettingsModel):
    user_id: str | None = None


_Tool = Annotated[
    _ClientTool | Reference, Field(discriminator="type"), apply_default_type("custom")
]


_NATIVE_SETTINGS = (
    "context_management",
    "diagnostics",
    "inference_geo",
    "server_timeout_minutes",
    "speed",
)


class MessagesBody(SettingsModel):
    model: str | None = None
    agent: AgentChoice | None = None
    messages: Annotated[list[_MessageParam], Field(min_length=1)]
    max_tokens: Annotated[int, Field(ge=0)]
    system: Annotated[list[_TextBlock], _STRING_AS_TEXT_BLOCK] = Field(default_factory=list)
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: Annotated[_Choice | _NamedToolChoice, Field(discriminator="type")] = _Choice()
    temperature: Annotated[float, Field(ge=0, le=1)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=0)] | None = None
    stop_sequences: list[str] | None = None
    thinking: _ThinkingSettings | None = None
    output_config: _OutputConfig = _OutputConfig()
    metadata: _Metadata = _Metadata()
    cache_control: dict[str, Any] | None = None
    service_tier: Literal["auto", "standard_only"] = "auto"
    stream: bool = False
    # The gateway copies the `anthropic-beta` header here.
    betas: (
        Annotated[
            list[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,100}$")]], Field(max_length=64)
        ]
        | None
    ) = None
    context_management: Json | None = None
    diagnostics: Json | None = None
    inference_geo: str | None = None
    server_timeout_minutes: int | None = None
    speed: str | None = None
    compaction: Annotated[None, reject_field("its response would be a summary, not a turn")] = None
    container: Annotated[None, reject_field(PROVIDER_STATE)] = None
    fallback_credit_token: Annotated[None, reject_field(PROVIDER_STATE)] = None
    resumption: Annotated[None, reject_field(PROVIDER_STATE)] = None
    thread: Annotated[None, reject_field(PROVIDER_STATE)] = None
    mcp_servers: Annotated[None, reject_field(PROVIDER_TOOLS)] = None
    billing_policy: Annotated[None, reject_field(PROVIDER_ACCOUNT)] = None
    fallbacks: Annotated[None, reject_field(PROVIDER_ACCOUNT)] = None
    user_profile_id: Annotated[None, reject_field(PROVIDER_ACCOUNT)] = None
    workspace_id: Annotated[None, reject_field(PROVIDER_ACCOUNT)] = None

    def build_turn_request(self) -> TurnRequest:
        items = [item for message in self.messages for item in message.to_internal()]
        if self.system:
            items.insert(0, ChatMessage("system", [block.to_internal() for block in self.system]))
        functions = [tool.to_internal() for tool in self.tools if isinstance(tool, _ClientTool)]
        references = [tool for tool in self.tools if isinstance(tool, Reference)]
        prompt = Prompt(items, functions, self.tool_choice.to_internal(), self._build_settings())
        return TurnRequest(prompt, self.model, self.agent, references)

    def _build_settings(self) -> Json:
        output = self.output_config
        settings = drop_none(
            max_output_tokens=self.max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            stop_sequences=self.stop_sequences or None,
            thinking=self.thinking and self.thinking.model_dump(exclude_none=True),
            user=self.metadata.user_id,
            cache_control=self.cache_control,
            service_tier="default" if self.service_tier == "standard_only" else None,
            parallel_tool_calls=False if self.tool_choice.disable_parallel_tool_use else None,
            betas=self.betas,
        )
        settings |= tag_native_settings("anthropic", get_set_fields(self, _NATIVE_SETTINGS))
        if output.task_budget:
            settings["anthropic:output_config.task_budget"] = output.task_budget
        if output.effort:
            settings["reasoning.effort"] = output.effort
        if output.format:
            # Anthropic always enforces the schema; OpenAI does when it is strict and named.
            schema = output.format.model_dump(by_alias=True)
            settings["text.format"] = schema | {"name": "output", "strict": True}
        return settings


class TokenCountBody(MessagesBody):
    """The body of `POST /messages/count_tokens`."""

    max_tokens: Annotated[int, Field(ge=0)] = 0
