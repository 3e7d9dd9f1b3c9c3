"""An upstream MCP server, and its most recently fetched tool list."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Scalar
from sidelane_validation.auth import (
    Auth,
    NoAuth,
    check_auth,
    get_reserved_headers,
    get_token_origins,
)
from sidelane_validation.declaration import Declaration
from sidelane_validation.headers import compile_headers
from sidelane_validation.identity import Glob
from sidelane_validation.mcp.param_headers import ParamHeader, find_param_headers
from sidelane_validation.parameters import Parameters
from sidelane_validation.templates import TemplateCompiler
from sidelane_validation.upstream import UpstreamDeclaration
from sidelane_validation.urls import compile_url, parse_origin

_PROTOCOL_HEADERS = {"accept", "content-type"}


class McpServer(UpstreamDeclaration):
    collection = "mcp_servers"
    id_prefix = "mcp"
    tool_prefix = "mcp"

    url: str
    headers: dict[str, Scalar] = {}
    discovery_auth: Auth = Field(
        NoAuth(),
        exclude_if=lambda auth: isinstance(auth, NoAuth),
        description="Sent with background reads of the tool list, and never with a call.",
    )
    read_only_tools: tuple[Glob, ...] = Field(
        (),
        max_length=1000,
        exclude_if=lambda globs: not globs,
        description="Globs of its tools that have no side effects, without `mcp__SERVER__`.",
    )
    pin_tools: bool = Field(
        False,
        strict=True,
        exclude_if=lambda value: not value,
        description="Hold changed and new tool definitions until a manager accepts them.",
    )

    @cached_property
    def compiled(self) -> CompiledServer:
        return CompiledServer(self)

    def check_rules(self, limits: Limits) -> None:
        super().check_rules(limits)
        check_auth(self.discovery_auth, "discovery_auth")
        if "__" in f"{self.name}_":
            message = "The name cannot contain __ or end in _: __ separates it from a tool's name."
            raise make_validation_error("name", message)
        self.compiled.compiler.check_placeholders(limits)

    def provides_tool(self, tool: str) -> bool:
        return tool.startswith(f"mcp__{self.name}__")

    def get_origins(self) -> Sequence[str]:
        token_origins = get_token_origins(self.auth)
        if discovery_origins := get_token_origins(self.discovery_auth):
            # Origins are compared by index, so this one must never take the index of `auth`'s.
            token_origins = *(token_origins or ("",)), *discovery_origins
        return parse_origin(self.compiled.url.origin, "url"), *token_origins


class CompiledServer:
    def __init__(self, server: McpServer) -> None:
        self.compiler = compiler = TemplateCompiler(server.install_values, server.call_variables)
        self.url = compile_url(server.url, compiler, "url")
        for name in compiler.locations["variable"]:
            message = f"{{@{name}}} cannot be used in the URL: the tool list is read without it."
            raise make_validation_error("call_variables", message)
        reserved_names = get_reserved_headers(server.auth) | _PROTOCOL_HEADERS
        self.headers = compile_headers(server.headers, compiler, "headers", reserved_names)
        self.listing_headers = tuple(
            (name, template, argument)
            for name, template, argument in self.headers
            if all(isinstance(part, str) or part.source != "variable" for part in template)
        )
        self.variable_requirements = compiler.build_requirements()


class UpstreamTool(BaseModel):
    model_config = ConfigDict(frozen=True)

    # The server's name for the tool. The catalogue name differs if it has characters MCP forbids.
    upstream_name: str
    description: str
    input_schema: dict[str, Any]
    # The other fields of its definition, by their MCP names.
    listing: dict[str, Any]
    # Whether its `execution.taskSupport` is `required`.
    requires_task: bool = False

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.input_schema, "inputSchema")

    @cached_property
    def param_headers(self) -> tuple[ParamHeader, ...]:
        return find_param_headers(self.input_schema)


class ToolDefinitions(BaseModel):
    """The text of a server that a model reads."""

    model_config = ConfigDict(frozen=True)

    tools: dict[str, UpstreamTool]
    instructions: str


class McpToolList(Declaration):
    """Written by the proxy, and by the gateway to accept `pending`. `name` is the server's id."""

    collection = "mcp_tool_lists"
    id_prefix = "mtl"
    has_version_history = False

    # The server version of the last fetch, and its error if it failed.
    server_version: int
    error: str | None = None
    # From the last successful fetch.
    protocol_version: str | None = None
    instructions: str = ""
    # The options of the server's Skills extension, if it has one.
    skills: dict[str, bool] | None = Field(None, exclude_if=lambda value: value is None)
    tools: dict[str, UpstreamTool] = {}
    warnings: list[str] = []
    is_read_with_variables: bool = Field(False, exclude_if=lambda value: not value)
    # With `pin_tools`: what the server last sent, if it differs from `tools` and `instructions`.
    pending: ToolDefinitions | None = Field(None, exclude_if=lambda value: value is None)

    def get_served_definitions(self) -> ToolDefinitions:
        return ToolDefinitions.model_construct(tools=self.tools, instructions=self.instructions)

    def get_upstream_definitions(self) -> ToolDefinitions:
        return self.pending or self.get_served_definitions()

    @property
    def has_definitions(self) -> bool:
        """Whether any fetch has succeeded."""
        return self.protocol_version is not None
