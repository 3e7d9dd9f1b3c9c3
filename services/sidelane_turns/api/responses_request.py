"""The body of `POST /responses`."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from sidelane_turns.api.openai_fields import (
    FunctionFields,
    McpTool,
    OpenAIBody,
    PlainFormat,
    ReasoningEffort,
    SchemaFields,
    Verbosity,
    list_references,
)
from sidelane_turns.api.parsing import (
    PROVIDER_STATE,
    SettingsModel,
    expand_string_to_list,
    get_set_fields,
    reject_field,
    tag_native_settings,
)
from sidelane_turns.api.responses_items import InputItem, parse_input_items
from sidelane_turns.conversation import (
    FunctionDefinition,
    Json,
    Prompt,
    ToolChoice,
    drop_defaults,
    drop_none,
)
from sidelane_turns.request import TurnRequest
from sidelane_validation.agent import Reference


class _Function(FunctionFields):
    type: Literal["function"]
    is_async: bool | None = Field(None, alias="async")
    allowed_callers: list[str] | None = None
    defer_loading: bool | None = None
    output_schema: Json | None = None

    def to_internal(self) -> FunctionDefinition:
        fields = self.model_dump(by_alias=True, exclude_unset=True, exclude=_ECHOED_TOOL_FIELDS)
        return replace(super().to_internal(), native_fields={"openai-responses": fields})


class _NamedChoice(SettingsModel):
    type: Literal["function", "tool", "mcp"]
    name: str
    # Tool names are unique within a turn, so the label of an `mcp` tool is not needed.
    server_label: str | None = None

    def to_internal(self) -> ToolChoice:
        return ToolChoice("required", self.name)

    def build_echo(self) -> Json:
        return {"type": "function", "name": self.name}


class _AllowedChoice(SettingsModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "none", "required"] = "auto"
    tools: Annotated[list[_NamedChoice], Field(min_length=1)]

    def to_internal(self) -> ToolChoice:
        names = dict.fromkeys(tool.name for tool in self.tools)
        return ToolChoice(self.mode, allowed_names=tuple(names))

    def build_echo(self) -> Json:
        tools = [tool.build_echo() for tool in self.tools]
        return {"type": self.type, "mode": self.mode, "tools": tools}


class _SchemaFormat(SchemaFields):
    type: Literal["json_schema"]


class _TextSettings(SettingsModel):
    format: Annotated[PlainFormat | _SchemaFormat, Field(discriminator="type")] | None = None
    verbosity: Verbosity | None = None


class _ReasoningSettings(SettingsModel):
    effort: ReasoningEffort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None
    context: str | None = None
    experimental: Json | None = None
    generate_summary: str | None = None
    mode: str | None = None


class _StreamOptions(SettingsModel):
    include_obfuscation: Literal[False] = False


_ChoiceObject = Annotated[_NamedChoice | _AllowedChoice, Field(discriminator="type")]
_ECHOED_TOOL_FIELDS = {"type", *FunctionFields.model_fields}
_PORTABLE_REASONING_FIELDS = {"effort", "summary"}
_NATIVE_SETTINGS = ("access_programs", "context_management", "image", "storage_routing")


class ResponsesBody(OpenAIBody):
    input: Annotated[
        list[InputItem], expand_string_to_list(lambda text: {"role": "user", "content": text})
    ] = Field(default_factory=list)
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[Annotated[_Function | Reference | McpTool, Field(discriminator="type")]] = Field(
        default_factory=list
    )
    tool_choice: Literal["auto", "none", "required"] | _ChoiceObject = "auto"
    max_tool_calls: Annotated[int, Field(ge=1)] | None = None
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    text: _TextSettings | None = None
    reasoning: _ReasoningSettings | None = None
    include: list[str] | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    store: bool = True
    stream_options: _StreamOptions | None = None
    background: bool = False
    access_programs: Json | None = None
    context_management: list[Json] | None = None
    image: Json | None = None
    storage_routing: Json | None = None
    background_options: Annotated[
        None, reject_field("Sidelane itself runs a background response")
    ] = None
    conversation: Annotated[None, reject_field(PROVIDER_STATE)] = None
    prompt: Annotated[None, reject_field(PROVIDER_STATE)] = None

    def build_turn_request(self) -> TurnRequest:
        functions = [tool.to_internal() for tool in self.tools if isinstance(tool, _Function)]
        tool_choice = self.tool_choice
        choice = (
            ToolChoice(tool_choice) if isinstance(tool_choice, str) else tool_choice.to_internal()
        )
        return TurnRequest(
            Prompt(parse_input_items(self.input), functions, choice, self._build_settings()),
            self.model,
            self.agent,
            list_references(self.tools),
            self.instructions,
            self.max_tool_calls,
        )

    def _build_settings(self) -> Json:
        settings = self._build_shared_settings()
        settings |= drop_none(max_output_tokens=self.max_output_tokens, truncation=self.truncation)
        settings |= {f"text.{name}": value for name, value in _dump_set_fields(self.text).items()}
        native_fields = get_set_fields(self, _NATIVE_SETTINGS)
        for name, value in _dump_set_fields(self.reasoning).items():
            target = settings if name in _PORTABLE_REASONING_FIELDS else native_fields
            target[f"reasoning.{name}"] = value
        if self.top_logprobs:
            native_fields["top_logprobs"] = self.top_logprobs
        # Every provider's reasoning is returned with its signature, requested or not.
        if set(self.include or ()) - {"reasoning.encrypted_content"}:
            native_fields["include"] = self.include
        settings |= tag_native_settings("openai-responses", native_fields)
        return drop_defaults(
            settings, ("truncation", "disabled"), ("text.format", {"type": "text"})
        )

    def build_echoed_fields(self) -> Json:
        """Return the response fields that repeat the request, with the API's defaults."""
        tool_choice = self.tool_choice
        text = {"format": {"type": "text"}} | _dump_set_fields(self.text)
        if text["format"]["type"] == "json_schema":
            text["format"] = {"description": None, "strict": False} | text["format"]
        return {name: getattr(self, name) for name in _ECHOED_FIELDS} | {
            "tools": [
                tool.model_dump(include=_ECHOED_TOOL_FIELDS)
                for tool in self.tools
                if isinstance(tool, _Function)
            ],
            "tool_choice": tool_choice
            if isinstance(tool_choice, str)
            else tool_choice.build_echo(),
            "text": text,
            "reasoning": self.reasoning
            and self.reasoning.model_dump(include=_PORTABLE_REASONING_FIELDS),
            "temperature": 1 if self.temperature is None else self.temperature,
            "top_p": 1 if self.top_p is None else self.top_p,
            "presence_penalty": self.presence_penalty or 0,
            "frequency_penalty": self.frequency_penalty or 0,
            "metadata": self.metadata or {},
        }


_ECHOED_FIELDS = (
    *("instructions", "previous_response_id", "parallel_tool_calls", "max_tool_calls"),
    *("max_output_tokens", "top_logprobs", "truncation", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "store", "background"),
)


def _dump_set_fields(settings: SettingsModel | None) -> Json:
    return settings.model_dump(by_alias=True, exclude_unset=True) if settings else {}
