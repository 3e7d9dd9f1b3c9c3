"""Queries to the audit service."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from sidelane_contracts.base import Message, QueryFilter, Subject
from sidelane_core.parsing import UtcDatetime

AUDIT_STREAM = "SIDELANE_AUDIT"
DELETE_BATCH_SUBJECT = f"$JS.API.STREAM.MSG.DELETE.{AUDIT_STREAM}"
AUDIT_BATCH_SUBJECT = "sidelane.audit.batch"


class EndUserFilter(QueryFilter):
    """The gateway replaces an id with its digest before it queries the audit service."""

    end_user: str | None = Field(None, description="An end user's digest, or their id.")
    issuer: str | None = Field(
        None, description="The issuer of the id in `end_user`. Omit it if a key named the end user."
    )


class EventFilter(EndUserFilter):
    key: str | None = Field(None, description="The id of a key or an issuer.")
    tool: str | None = Field(
        None,
        max_length=256,
        description="A full name, its part after any `__`, or a glob of either. It also matches "
        "the tools behind an alias.",
    )
    outcome: str | None = Field(None, description="`ok`, `error`, `cancelled` or `refused`.")
    trace_id: str | None = Field(
        None, pattern=r"^[^\x00]*$", description="An id, or at least its first 8 characters."
    )
    since: UtcDatetime | None = None
    until: UtcDatetime | None = None
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


class AuditFilter(EventFilter):
    type: str | None = Field(None, description="Such as `tool.called`.")


class AuditQuery(Message):
    org: str
    where: AuditFilter


class AuditPage(Message):
    """Newest first. Each entry has `event_id`, `type`, `time`, `trace_id` and its event's data."""

    data: list[dict[str, Any]]
    next_cursor: str | None


class TraceQuery(Message):
    org: str
    trace_id: str
    # Set if the caller may read only the events of this key.
    key: str | None
    end_user: str | None = None


class TraceListQuery(Message):
    org: str
    where: EventFilter
    # Set if the caller may read only the events of this end user.
    end_user: str | None = None


class TraceSummary(Message):
    """A whole trace. Its root is the call, turn or run that ended last, or an unfinished run."""

    trace_id: str
    time: datetime = Field(description="The start of the trace.")
    duration_ms: float
    type: str = Field(description="The event type of the root.")
    name: str | None = Field(description="The root's tool, agent or model.")
    entrance: str | None
    key: str | None
    end_user: str | None
    outcome: str | None = Field(description="The root's outcome. Null for an unfinished run.")
    error: str | None
    call_count: int = Field(description="Tool calls, including rejected ones.")
    failure_count: int = Field(description="Tool calls whose outcome is not `ok`.")


class TracePage(Message):
    """Traces with an event that matches every filter, ordered by that event, newest first."""

    data: list[TraceSummary]
    next_cursor: str | None


class Interpretation(Message):
    tool_variables_ignored: list[str]


class Trace(Message):
    trace_id: str
    interpretation: Interpretation
    tool_calls: list[dict[str, Any]]
    model_calls: list[dict[str, Any]]
    refusals: list[dict[str, Any]]
    events: list[dict[str, Any]] = Field(description="Whatever else happened in this trace.")


class UsageFilter(EndUserFilter):
    key: str | None = None
    tool: str | None = None
    model: str | None = None
    since: UtcDatetime | None = Field(None, description="Rounded down to the hour.")
    until: UtcDatetime | None = None
    by: Literal["key", "hour", "tool", "end_user"] = "key"
    order: Literal["name", "calls"] = Field(
        "name", description="For `by=tool` and `by=end_user`. `calls` is descending."
    )
    limit: int = Field(
        1000, ge=1, le=10_000, description="Rows in a page, for `by=tool` and `by=end_user`."
    )
    cursor: str | None = None


class UsageQuery(Message):
    org: str
    where: UsageFilter


class Usage(Message):
    """A row per key and tool and per key and model, or a row per hour, tool or end user."""

    data: list[dict[str, Any]]
    totals: dict[str, int | float]
    next_cursor: str | None = None


READ_AUDIT = Subject("audit", "log", AuditQuery, AuditPage)
LIST_TRACES = Subject("audit", "traces", TraceListQuery, TracePage)
READ_TRACE = Subject("audit", "trace", TraceQuery, Trace)
READ_USAGE = Subject("audit", "usage", UsageQuery, Usage)
