"""The resource, prompt and completion methods of an MCP server, as tools for the pipeline.

They are not in the catalog, so only a toolset that lists the server in `servers` can call them.
"""

from functools import partial

from sidelane_contracts.mcp import CALL_MCP_TOOL
from sidelane_runtime.records import Record
from sidelane_tools.refs import build_tool_ref
from sidelane_tools.tool import Tool
from sidelane_validation.auth import TokenExchangeAuth
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.parameters import Parameters

_ANY_PARAMS = Parameters({"type": "object"})


def format_method_name(server: str, method: str) -> str:
    """Return the name of `method` in policies and events. No tool's name contains its `/`."""
    return f"mcp__{server}__{method}"


def create_tool_factory(server: Record[McpServer], member: str) -> partial[Tool]:
    """Return `Tool` with the fields that every tool and method of `server` shares."""
    return partial(
        Tool,
        name=f"mcp__{server.name}__{member}",
        kind="mcp",
        executor=CALL_MCP_TOOL,
        ref=build_tool_ref(server, member),
        timeout=server.spec.timeout_seconds,
        variable_requirements=server.spec.compiled.variable_requirements,
        is_stateful=True,
        exchanges_token=isinstance(server.spec.auth, TokenExchangeAuth),
    )


def build_method_tool(server: Record[McpServer], method: str) -> Tool:
    """Build the tool that sends its arguments to `server` as the params of `method`."""
    return create_tool_factory(server, method)(
        description="",
        parameters=_ANY_PARAMS,
        idempotent=True,
        read_only=True,
        validates_own_arguments=True,
    )
