"""Requests to the MCP proxy."""

from sidelane_contracts.base import Empty, Message, Subject, Topic
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_core.sensitive_values import Variables


class Replica(Message):
    id: str


class VariableRefresh(Message):
    ref: ToolRef
    variables: Variables
    # Set if the list is read with this end user's own credential.
    caller: Caller | None = None


PROXY_HEARTBEAT = Topic("mcp_proxies", Replica)
CALL_MCP_TOOL = Subject(
    "mcp-proxy", "call_tool", ToolCall, ToolResult, has_side_effects=True, shares_messages=True
)
# The reply is sent once the server's tool list, or the error from fetching it, is stored.
REFRESH_MCP_SERVER = Subject("mcp-proxy", "refresh", ToolRef, Empty)
REFRESH_WITH_VARIABLES = Subject("mcp-proxy", "refresh_with_variables", VariableRefresh, Empty)


def build_replica_call_subject(replica: str) -> Subject[ToolCall, ToolResult]:
    """Build the subject that forwards a call to `replica`, which owns the caller's sessions."""
    return Subject(
        "mcp-proxy", f"call_tool_at.{replica}", ToolCall, ToolResult, has_side_effects=True
    )
