"""Serving MCP to clients of every revision, without sessions.

An endpoint implements `ToolServer`, and is registered with `create_mcp_route`.
"""

from sidelane_gateway.mcp.endpoint import create_mcp_route
from sidelane_gateway.mcp.methods import ToolServer
from sidelane_gateway.mcp.requests import McpCall, UnknownToolError
from sidelane_gateway.mcp.tool_list import ToolList

__all__ = ["McpCall", "ToolList", "ToolServer", "UnknownToolError", "create_mcp_route"]
