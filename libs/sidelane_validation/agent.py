"""An agent: a model, its instructions and its tools, under one name."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Scalar
from sidelane_core.text import to_text
from sidelane_validation.declaration import Declaration

CALL_TOOL, SEARCH_TOOLS = "core__call_tool", "core__search_tools"
START_TASK, GET_TASK, CANCEL_TASK = "core__start_task", "core__get_task", "core__cancel_task"
SUBAGENT = "builtin__subagent"
# These exist only inside a turn, so they are not in the catalogue.
TURN_TOOLS = (CALL_TOOL, SEARCH_TOOLS, START_TASK, GET_TASK, CANCEL_TASK, SUBAGENT)

_TOOLSET_URL = re.compile(r"https?://[^?#]+/toolsets/([^/?#]+)/mcp/?")
_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z0-9_]+)\s*\}\}")


class Reference(BaseModel):
    """Names one of Sidelane's tools, or a toolset."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["tool", "toolset"]
    name: str

    def includes_tool(self, exposed_name: str, is_read_only: bool) -> bool:
        return True


class ToolFilter(BaseModel):
    """OpenAI's filter of an MCP server's tools. A tool must match each field that is set."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tool_names: list[str] | None = None
    read_only: bool | None = None

    def matches_tool(self, exposed_name: str, is_read_only: bool) -> bool:
        is_named = self.tool_names is None or exposed_name in self.tool_names
        return is_named and self.read_only in (None, is_read_only)


class ApprovalFilter(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    always: ToolFilter | None = None
    never: ToolFilter | None = None


class ToolsetFilter(Reference):
    """A toolset that a request names as an `mcp` tool."""

    allowed_tools: ToolFilter | None = None
    require_approval: Literal["always", "never"] | ApprovalFilter | None = None

    def includes_tool(self, exposed_name: str, is_read_only: bool) -> bool:
        allowed_tools = self.allowed_tools
        return allowed_tools is None or allowed_tools.matches_tool(exposed_name, is_read_only)


def get_mcp_toolset_name(server_label: str, server_url: str | None) -> str:
    """Return the toolset that an `mcp` tool names. `server_url` is never requested."""
    if server_url is None:
        return server_label
    if match := _TOOLSET_URL.fullmatch(server_url):
        return match[1]
    raise make_validation_error(
        "tools",
        "server_url must end in /toolsets/NAME/mcp. To use another MCP server, "
        "register it at /mcp_servers and add its tools to a toolset.",
    )


def _expand_tool_name(entry: object) -> object:
    return {"type": "tool", "name": entry} if isinstance(entry, str) else entry


class Agent(Declaration):
    collection = "agents"
    id_prefix = "agt"
    tool_prefix = "agent"

    description: str = ""
    model: str = Field(description="The name of a model.")
    instructions: str = Field("", description="`{{name}}` takes a value from `agent.variables`.")
    variables: dict[str, Scalar] = Field(
        {}, description="Defaults for `agent.variables`. The model reads these."
    )
    tools: list[Annotated[Reference, BeforeValidator(_expand_tool_name)]] = Field(
        [], max_length=1000, description="As in a request. A string is a tool's name."
    )
    timeout_seconds: float = Field(
        300, gt=0, strict=True, description="Its deadline when it is called as a tool."
    )

    def check_rules(self, limits: Limits) -> None:
        limits.check_timeout(self.timeout_seconds)

    def get_tool_dependencies(self) -> Sequence[str]:
        tool_names = (entry.name for entry in self.tools if entry.type == "tool")
        return [name for name in tool_names if name not in TURN_TOOLS]

    def render_instructions(
        self, request_values: Mapping[str, Scalar], secret_names: Collection[str]
    ) -> str:
        """Render in one pass, so that no substituted value is parsed as a placeholder."""
        values = {**self.variables, **request_values}
        reject_secret_names(values, secret_names, "agent.variables")

        def render_placeholder(placeholder: re.Match[str]) -> str:
            name = placeholder[1]
            if name not in values:
                message = f"The instructions of {self.name} need {name} in agent.variables."
                raise make_validation_error(f"agent.variables.{name}", message)
            return to_text(values[name])

        return _PLACEHOLDER.sub(render_placeholder, self.instructions)


def reject_secret_names(names: Collection[str], secret_names: Collection[str], field: str) -> None:
    for name in names:
        if name in secret_names:
            message = f"{name} is secret, and the model reads {field}. Send it in tool_variables."
            raise make_validation_error(f"{field}.{name}", message)
