"""Approvals of tool calls: their views, events and broadcasts."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.base import Empty, Message, QueryFilter, Topic
from sidelane_contracts.events import DomainEvent
from sidelane_validation.policy import Approver

ApprovalStatus = Literal["pending", "approved", "rejected", "used", "expired"]

MAX_REASON_CHARS = 2000
MAX_PENDING_COUNT = 1000


class ApprovalFilter(QueryFilter):
    status: ApprovalStatus | None = None
    tool: str | None = Field(None, description="The name of the tool that was called.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


class Actor(BaseModel):
    key: str | None = Field(description="The id of a key or of a signed-in user.")
    user: str | None
    end_user: str | None = Field(description="The digest of the end user's id.")


class TargetCall(BaseModel):
    tool: str
    version: int
    arguments: dict[str, Any] | None


class ApprovalView(BaseModel):
    id: str
    kind: Literal["tool_call", "job"] = Field(description="A `job` is decided at its `url`.")
    url: str
    status: ApprovalStatus
    approver: Approver
    tool: str = Field(description="The tool that was called, or a job's form.")
    message: str
    requested_by: Actor
    created_at: datetime
    key_name: str | None = Field(None, description="The name of the key in `requested_by`.")
    is_own_request: bool = Field(False, description="If true, you may only reject it.")
    version: int | None = None
    arguments: dict[str, Any] | None = Field(None, description="In a list, null over 32 KiB.")
    target: TargetCall | None = Field(None, description="For an alias, the call that it makes.")
    variables: dict[str, Any] | None = Field(None, description="The plain call variables.")
    secret_variables: list[str] = Field([], description="The names of the secret ones.")
    payload_hash: str | None = None
    policies: list[str] = []
    parent: str | None = Field(None, description="The run or turn that made the call.")
    trace_id: str | None = None
    expires_at: datetime | None = None
    decided_by: Actor | None = None
    decided_at: datetime | None = None
    reason: str | None = None


class ApprovalList(BaseModel):
    data: list[ApprovalView]
    next_cursor: str | None


class ApprovalCount(BaseModel):
    pending: int = Field(description=f"The pending tool calls, up to {MAX_PENDING_COUNT}.")


class ApproveRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    payload_hash: str = Field(description="The `payload_hash` of the approval that you reviewed.")


class RejectRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str = Field("", max_length=MAX_REASON_CHARS, description="The model reads it.")


class _ApprovalEvent(DomainEvent):
    approval: str = Field(description="The approval's id.")
    tool: str
    end_user: str | None = Field(description="The digest of the end user whose call it is.")


class ApprovalRequested(_ApprovalEvent):
    """A call was held for approval. Repeating a held call emits no further request."""

    event_type = "approval.requested"

    approver: Approver
    policies: list[str]


class ApprovalDecided(_ApprovalEvent):
    """A held call was approved or rejected. `key` is that of whoever decided."""

    event_type = "approval.decided"

    status: Literal["approved", "rejected"]
    approver: Approver = Field(description="Whether a reviewer or the caller decided.")
    user: str | None


class ElicitationAnswer(Message):
    """A handshake-revision MCP client's answer, for the gateway that sent the elicitation."""

    request_digest: str
    action: Literal["accept", "decline", "cancel"]


APPROVAL_OUTBOX = Topic("approval_outbox", Empty)
APPROVAL_ELICITATION = Topic("approval_elicitation", ElicitationAnswer)
