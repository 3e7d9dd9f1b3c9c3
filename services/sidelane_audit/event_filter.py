"""An audit filter, as a MongoDB query for candidate documents and as an exact predicate."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from sidelane_contracts.audit import EventFilter
from sidelane_contracts.events import TYPE_PREFIX
from sidelane_core.errors import make_validation_error
from sidelane_runtime.mongo.database import Document

CloudEvent = dict[str, Any]

SHORT_TRACE_ID_LENGTH = 8
# A document's id has the time of its last event, which is less than this after its first.
_MAX_DOCUMENT_DURATION = timedelta(minutes=1)
# MongoDB merges at most this many index scans in order. It sorts the matches of more in memory.
_MAX_MERGED_SCANS = 200


class EventSelector:
    def __init__(
        self,
        org: str,
        filters: EventFilter,
        *,
        tools: Collection[str] | None = None,
        types: Collection[str] | None = None,
    ) -> None:
        """`tools` has the full names that `filters.tool` matches. None means any tool or type."""
        self.org = org
        self.trace_prefix = (filters.trace_id or "").lower()
        if 0 < len(self.trace_prefix) < SHORT_TRACE_ID_LENGTH:
            message = f"Give at least the first {SHORT_TRACE_ID_LENGTH} characters of the trace id."
            raise make_validation_error("trace_id", message)
        self._tools = None if tools is None else frozenset(tools)
        self._types = types and {TYPE_PREFIX + name.removeprefix(TYPE_PREFIX) for name in types}
        self._expected_fields = filters.model_dump(
            include={"key", "outcome", "end_user"}, exclude_none=True
        )
        self._until_time = filters.until
        self._since = _format_timestamp(filters.since, "")
        self._until = _format_timestamp(filters.until, "~")

    def matches_event(self, event: CloudEvent) -> bool:
        data = event["data"]
        return (
            self._expected_fields.items() <= data.items()
            and (self._tools is None or not self._tools.isdisjoint(list_tool_names(data)))
            and (not self._types or event["type"] in self._types)
            and self._since <= event["time"] < self._until
            and get_trace_id(event).startswith(self.trace_prefix)
        )

    def build_query(self, max_document_id: str = "~") -> Document:
        """Each condition on `tags` is a query plan, and MongoDB runs the most selective one."""
        values_by_field: dict[str, Collection[str] | None] = {
            "tool": self._tools,
            "type": self._types,
            **{name: [value] for name, value in self._expected_fields.items()},
        }
        tag_groups = [
            [format_tag(self.org, name, value) for value in values]
            for name, values in values_by_field.items()
            if values is not None
        ]
        if all(len(tags) > _MAX_MERGED_SCANS for tags in tag_groups):
            tag_groups.append([self.org])
        query: Document = {
            "org": self.org,
            "$and": [{"tags": {"$in": tags}} for tags in tag_groups],
        }
        if self._until_time:
            query["first"] = {"$lte": self._until_time}
            last_time = _format_timestamp(self._until_time + _MAX_DOCUMENT_DURATION, "~")
            max_document_id = min(max_document_id, last_time)
        query["_id"] = {"$gte": self._since, "$lte": max_document_id}
        if self.trace_prefix:
            query["traces"] = {"$regex": f"^{re.escape(self.trace_prefix)}"}
        return query


def format_tag(org: str, name: str, value: str | None) -> str:
    return f"{org} {name} {(value or '').removeprefix(TYPE_PREFIX)}"


def get_trace_id(event: CloudEvent) -> str:
    """Return an empty string if `event` is in no trace."""
    traceparent: str = event.get("traceparent", "")
    return traceparent[3:35]


def list_tool_names(data: dict[str, Any]) -> tuple[str | None, ...]:
    return (data.get("tool"), *data.get("delegates", ()))


def _format_timestamp(timestamp: datetime | None, default: str) -> str:
    """Format `timestamp` like an event's `time`, which sorts lexicographically."""
    if timestamp is None:
        return default
    return timestamp.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"
