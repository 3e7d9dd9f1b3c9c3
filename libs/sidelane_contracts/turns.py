"""Requests to the turns service, and the events of a turn."""

from typing import Any, Literal

from pydantic import Field

from sidelane_contracts.base import Empty, Message, RawJson, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.events import DomainEvent, Outcome
from sidelane_contracts.runs import RunKind
from sidelane_contracts.stored import StoredMessage
from sidelane_core.sensitive_values import Variables

# The deadline of a whole turn. Each model request and each tool call has a shorter one.
TURN_TIMEOUT_SECONDS = 3600

Api = Literal["responses", "messages", "chat_completions"]


class TurnAttempt(Message):
    """Distinguishes an SDK's automatic retry from a new request."""

    fingerprint: str
    is_retry: bool


class TurnCall(Message):
    caller: Caller
    api: Api = "responses"
    body: dict[str, Any] = Field(repr=False, description="The request, less `tool_variables`.")
    variables: Variables
    attempt: TurnAttempt | None = None
    idempotency_key: str | None = None


class BackgroundTurn(StoredMessage):
    body: dict[str, Any] = Field(
        alias="body", repr=False, description="For `/responses`, less its values."
    )


class ResponseRef(Message):
    caller: Caller
    id: str


class StreamPosition(Message):
    starting_after: int = Field(-1, description="The `sequence_number` of the last event received.")


class ResponseStreamQuery(ResponseRef, StreamPosition):
    pass


class InputItemsPage(Message):
    after: str | None = None
    limit: int = Field(20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"


class InputItemsQuery(ResponseRef):
    page: InputItemsPage


class TurnEnded(DomainEvent):
    """A turn that had passed validation ended."""

    event_type = "turn.ended"

    id: str
    model: str
    agent: str | None
    entrance: str
    outcome: Outcome
    error: str | None = Field(description="An error code, such as `upstream_failed`.")
    duration_ms: float
    tool_variables_ignored: list[str]


class TurnRefused(DomainEvent):
    """A turn was rejected before any model was called."""

    event_type = "turn.refused"

    entrance: str
    outcome: Literal["refused"] = "refused"
    error: str
    field: str | None


TURN = RunKind("turn", BackgroundTurn, id_prefix="resp", budget="tokens")

# The reply is the API's response body. In a stream, each message has complete server-sent events.
RUN_TURN = Subject("turns", "run", TurnCall, RawJson)
STREAM_TURN = Subject("turns", "stream", TurnCall, RawJson)
COUNT_TOKENS = Subject("turns", "count_tokens", TurnCall, RawJson)
COMPACT_RESPONSE = Subject("turns", "compact", TurnCall, RawJson)
# Validates a `/responses` body for later use: its structure and references, not its variables.
CHECK_TURN = Subject("turns", "check", TurnCall, Empty)
GET_RESPONSE = Subject("turns", "get_response", ResponseRef, RawJson)
STREAM_RESPONSE = Subject("turns", "stream_response", ResponseStreamQuery, RawJson)
DELETE_RESPONSE = Subject("turns", "delete_response", ResponseRef, RawJson)
CANCEL_RESPONSE = Subject("turns", "cancel_response", ResponseRef, RawJson)
LIST_INPUT_ITEMS = Subject("turns", "list_input_items", InputItemsQuery, RawJson)
CALL_AGENT = Subject("turns", "call_agent", ToolCall, ToolResult, has_side_effects=True)
