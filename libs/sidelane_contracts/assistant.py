"""Requests to the chat assistant of the forms service."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.base import Message, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.turns import TURN_TIMEOUT_SECONDS

MAX_ASSISTANT_ROUNDS = 12
# A round is one turn and its tool calls, each of which has its own timeout.
ASSISTANT_TIMEOUT_SECONDS = MAX_ASSISTANT_ROUNDS * TURN_TIMEOUT_SECONDS


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    message: str = Field(min_length=1, repr=False)
    history: list[dict[str, Any]] = Field([], repr=False, description="From the last answer.")


class Proposal(BaseModel):
    """A filled form for the person to approve. The page resolves it and shows its payload."""

    form: str
    values: dict[str, Any]
    storedJob: dict[str, Any] | None
    privateFields: list[str] = Field(description="To be filled in on the page.")


class ChatAnswer(Message):
    text: str
    proposal: Proposal | None
    history: list[dict[str, Any]]


class AssistantRequest(Message):
    caller: Caller
    chat: ChatRequest


RUN_ASSISTANT = Subject("forms", "run_assistant", AssistantRequest, ChatAnswer)
