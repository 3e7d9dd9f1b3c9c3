"""Calls during which an MCP server can send progress or elicitation requests to the client."""

from typing import Any

from pydantic import Field

from sidelane_contracts.base import Empty, Message, Subject, Topic
from sidelane_contracts.calls import ToolCall

# How long one call may wait for a client's elicitation responses, and a `requestState` is valid.
INPUT_TIMEOUT_SECONDS = 600


class InputRound(Message):
    """The `inputRequests` or `inputResponses` of one round, with the server's `requestState`."""

    inputs: dict[str, Any] = Field({}, repr=False)
    state: str | None = Field(None, repr=False)


class InteractiveCall(Message):
    call: ToolCall
    has_progress_token: bool = False
    elicitation_modes: tuple[str, ...] = ()
    can_render_apps: bool = False
    # Identifies a handshake-revision client, which responds with a `ClientResponse`.
    client_id: str | None = None
    responses: InputRound = InputRound()


class CallEvent(Message):
    """At most one field is set. An empty event is a keepalive."""

    # A JSON-RPC notification or request for the client.
    message: dict[str, Any] | None = Field(None, repr=False)
    input_required: InputRound | None = None
    # The output of `ToolResult.to_wire`.
    result: bytes | None = Field(None, repr=False)

    def to_wire(self) -> bytes:
        return b"E" + super().to_wire() if self.result is None else b"R" + self.result

    @classmethod
    def from_wire(cls, data: bytes) -> CallEvent:
        return cls(result=data[1:]) if data.startswith(b"R") else super().from_wire(data[1:])


class ClientResponse(Message):
    client_id: str
    request_id: str
    # `{"result": ...}` or `{"error": ...}`.
    outcome: dict[str, Any] = Field(repr=False)


class Cancellation(Message):
    request_digest: str


MCP_CANCELLATION = Topic("mcp_cancellations", Cancellation)
# Cancels the upstream task, if any, whose input requests `responses.state` would continue.
CANCEL_UPSTREAM_TASK = Subject("mcp-proxy", "cancel_task", InteractiveCall, Empty)


def build_interactive_subject(replica: str | None = None) -> Subject[InteractiveCall, CallEvent]:
    """Build the subject of interactive calls on `replica`, or on any replica if it is None."""
    operation = f"interact_at.{replica}" if replica else "interact"
    return Subject("mcp-proxy", operation, InteractiveCall, CallEvent, has_side_effects=True)


def build_response_subject(replica: str) -> Subject[ClientResponse, Empty]:
    """Build the subject for responses to requests whose id starts with `replica` and a dot."""
    return Subject("mcp-proxy", f"respond_at.{replica}", ClientResponse, Empty)
