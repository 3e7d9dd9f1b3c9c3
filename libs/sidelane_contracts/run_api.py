"""A run as the HTTP and NATS APIs return it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from sidelane_contracts.runs import Status as RunStatus


class RunFault(BaseModel):
    code: str
    message: str


class RunView(BaseModel):
    """A run kind may add more fields."""

    id: str
    kind: str
    target: str | None
    status: RunStatus
    result: Any = Field(description="In a list, null if it is over 32 KiB.")
    error: RunFault | None
    key: str | None
    end_user: str | None = Field(description="A keyed digest of the end user.")
    schedule: str | None
    parent: str | None
    trace_id: str
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class RunList(BaseModel):
    data: list[RunView]
    next_cursor: str | None
