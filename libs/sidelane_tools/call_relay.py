"""Lets an entry point replace the transport of the upstream MCP call that its request makes."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_core.masking import Masker

# Receives the authorized call, its timeout, and the masker for what it relays before the result.
type CallRelay = Callable[[ToolCall, float, Masker], Awaitable[ToolResult]]

MCP_CALL_RELAY: ContextVar[CallRelay | None] = ContextVar("mcp_call_relay", default=None)

# A relay returns this when the server asked for input, so that the client will repeat the call.
INPUT_REQUIRED_RESULT = ToolResult(structured=b"{}")


@dataclass
class RoundKey:
    """Proves that a call continues one whose server asked for input, so that it keeps its approval.

    `value` is None in a first round. The relay sets that of the next round before it returns
    `INPUT_REQUIRED_RESULT`.
    """

    value: str | None
    # Whether this round has consumed an approval, so that the next one must have a key.
    has_approval: bool = False


MCP_ROUND_KEY: ContextVar[RoundKey | None] = ContextVar("mcp_round_key", default=None)
