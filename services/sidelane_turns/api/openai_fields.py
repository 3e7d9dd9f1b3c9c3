"""Request fields that OpenAI's Responses and Chat Completions APIs share."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from sidelane_turns.api.parsing import (
    PROVIDER_TOOLS,
    ContentModel,
    SettingsModel,
    get_set_fields,
    reject_field,
)
from sidelane_turns.conversation import FunctionDefinition, Json, Part, Text, drop_defaults
from sidelane_turns.request import AgentChoice
from sidelane_validation.agent import (
    ApprovalFilter,
    Reference,
    ToolFilter,
    ToolsetFilter,
    get_mcp_toolset_name,
)

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Literal["low", "medium", "high"]

_USE_TOOL_VARIABLES = "send per-request values in tool_variables, which is never stored"
_FORWARDED_SETTINGS = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "parallel_tool_calls"),
    *("service_tier", "user", "safety_identifier", "moderation"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)


class RefusalPart(ContentModel):
    type: Literal["refusal"]
    refusal: str

    def to_internal(self) -> Part:
        return Text(self.refusal, refusal=True)


class FunctionFields(SettingsModel):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def to_internal(self) -> FunctionDefinition:
        schema = self.parameters or {"type": "object", "properties": {}}
        return FunctionDefinition(self.name, self.description, schema, self.strict)


class McpTool(SettingsModel):
    """Names a toolset, for a client that can send only OpenAI's own tool types."""

    type: Literal["mcp"]
    server_label: str
    server_url: str | None = None
    allowed_tools: list[str] | ToolFilter | None = None
    require_approval: Literal["always", "never"] | ApprovalFilter | None = None
    # Hints for a provider's own MCP client, which have no effect here.
    server_description: str | None = None
    allowed_callers: list[str] | None = None
    defer_loading: bool | None = None
    authorization: Annotated[None, reject_field(_USE_TOOL_VARIABLES)] = None
    headers: Annotated[None, reject_field(_USE_TOOL_VARIABLES)] = None
    connector_id: Annotated[None, reject_field(PROVIDER_TOOLS)] = None
    tunnel_id: Annotated[None, reject_field(PROVIDER_TOOLS)] = None

    def to_internal(self) -> ToolsetFilter:
        allowed_tools = self.allowed_tools
        if isinstance(allowed_tools, list):
            allowed_tools = ToolFilter(tool_names=allowed_tools)
        return ToolsetFilter(
            type="toolset",
            name=get_mcp_toolset_name(self.server_label, self.server_url),
            allowed_tools=allowed_tools,
            require_approval=self.require_approval,
        )


def list_references(tools: Iterable[object]) -> list[Reference]:
    """Return the entries of `tools` that Sidelane runs."""
    return [
        tool.to_internal() if isinstance(tool, McpTool) else tool
        for tool in tools
        if isinstance(tool, Reference | McpTool)
    ]


class PlainFormat(SettingsModel):
    type: Literal["text", "json_object"]


class SchemaFields(SettingsModel):
    name: str
    json_schema: dict[str, Any] = Field(alias="schema")
    description: str | None = None
    strict: bool | None = None


class OpenAIBody(SettingsModel):
    model: str | None = None
    agent: AgentChoice | None = None
    parallel_tool_calls: bool = True
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    service_tier: Literal["auto", "default", "flex", "scale", "priority", "fast", "ultrafast"] = (
        "auto"
    )
    user: str | None = None
    safety_identifier: str | None = None
    moderation: Json | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: Json | None = None
    metadata: Annotated[dict[str, str], Field(max_length=16)] | None = None
    stream: bool = False

    def _build_shared_settings(self) -> Json:
        settings = get_set_fields(self, _FORWARDED_SETTINGS)
        return drop_defaults(settings, ("service_tier", "auto"), ("parallel_tool_calls", True))
