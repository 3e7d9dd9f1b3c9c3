"""The audit log in MongoDB.

A document contains one organisation's events of one batch, as JSON text: a document for each event
would cost about as much as the call that it records. MongoDB selects candidate documents by their
tags, and `EventSelector` applies the exact filter.
"""

import re
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator
from contextlib import aclosing
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

from pydantic_core import from_json, to_json

from sidelane_audit.event_filter import (
    CloudEvent,
    EventSelector,
    format_tag,
    get_trace_id,
    list_tool_names,
)
from sidelane_contracts.audit import AuditPage
from sidelane_contracts.events import TYPE_PREFIX
from sidelane_core.errors import make_validation_error
from sidelane_runtime.mongo.database import Store, ensure_index, iterate_documents

FORMAT = 1
COLLECTION = "audit"

AuditEntry = dict[str, Any]

_TAGGED_FIELDS = ("tool", "key", "outcome", "type", "end_user")
_TAG_INDEX, _TRACE_INDEX = "tags_1__id_-1_first_1", "traces_1"
_CURSOR = re.compile(r"([^~]+)~(\d{1,9})")


class Position(NamedTuple):
    """An event's location in the log. A newer event has a greater position."""

    document_id: str
    event_index: int

    def format_cursor(self) -> str:
        return f"{self.document_id}~{self.event_index + 1}"


def parse_cursor(cursor: str | None) -> Position | None:
    """Return the greatest position that the page at `cursor` can have."""
    if not cursor:
        return None
    if not (match := _CURSOR.fullmatch(cursor)):
        raise make_validation_error("cursor", "cursor is not a next_cursor of this list.")
    return Position(match[1], int(match[2]) - 1)


class AuditDocument(TypedDict):
    _id: str
    format: int
    org: str
    # The time of the first event.
    first: datetime
    tags: list[str]
    traces: list[str]
    # A JSON array of CloudEvents.
    events: bytes


def build_audit_documents(
    batch: list[CloudEvent], encoded_batch: bytes = b""
) -> Iterator[tuple[AuditDocument, list[CloudEvent]]]:
    """`encoded_batch` is stored as it is if `batch` needs only one document."""
    by_org_and_minute = defaultdict(list)
    for event in batch:
        by_org_and_minute[event["org"], event["time"][:16]].append(event)
    for (org, _), events in by_org_and_minute.items():
        tag_value_tuples = {
            (tool, data["key"], data.get("outcome"), event["type"], data.get("end_user"))
            for event in events
            for data in (event["data"],)
            for tool in list_tool_names(data)
        }
        tags = {
            format_tag(org, *pair)
            for tag_values in tag_value_tuples
            for pair in zip(_TAGGED_FIELDS, tag_values, strict=True)
            if pair != ("end_user", None)
        }
        document: AuditDocument = {
            # Sorts chronologically, and is identical when a batch is redelivered.
            "_id": f"{events[-1]['time']}_{events[-1]['id']}",
            "format": FORMAT,
            "org": org,
            "first": datetime.fromisoformat(events[0]["time"]),
            "tags": [org, *tags],
            "traces": list(set(map(get_trace_id, events)) - {""}),
            "events": (len(events) == len(batch) and encoded_batch) or to_json(events),
        }
        yield document, events


class AuditLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.documents = store.collection(COLLECTION, AuditDocument)

    async def create_indexes(self, retention_days: float) -> None:
        await ensure_index(self.documents, [("tags", 1), ("_id", -1), ("first", 1)])
        await ensure_index(self.documents, "traces")
        await self._store.ensure_ttl_index(COLLECTION, "first", retention_days * 86400)

    async def read_page(self, selector: EventSelector, limit: int, cursor: str | None) -> AuditPage:
        entries: list[AuditEntry] = []
        async with aclosing(self.iterate_matches(selector, parse_cursor(cursor))) as matches:
            async for position, event in matches:
                if len(entries) == limit:
                    return AuditPage(data=entries, next_cursor=position.format_cursor())
                entries.append(build_entry(event))
        return AuditPage(data=entries, next_cursor=None)

    async def iterate_matches(
        self, selector: EventSelector, start: Position | None = None
    ) -> AsyncGenerator[tuple[Position, CloudEvent]]:
        """Yield the events that match `selector`, newest first, from `start` inclusive."""
        query = selector.build_query(start.document_id if start else "~")
        index_name = _TRACE_INDEX if selector.trace_prefix else _TAG_INDEX
        documents = self.documents.find(query, {"events": 1}, hint=index_name, batch_size=60)
        try:
            async for document in iterate_documents(documents.sort("_id", -1)):
                events = from_json(document["events"])
                if start and start.document_id == document["_id"]:
                    del events[start.event_index + 1 :]
                for index in reversed(range(len(events))):
                    if selector.matches_event(events[index]):
                        yield Position(document["_id"], index), events[index]
        finally:
            await documents.close()

    async def iterate_traces(
        self, org: str, trace_ids: Collection[str]
    ) -> AsyncIterator[tuple[Position, CloudEvent]]:
        """Yield every event of `trace_ids`, in no particular order."""
        expected_ids = set(trace_ids)
        query = {"org": org, "traces": {"$in": list(expected_ids)}}
        documents = self.documents.find(query, {"events": 1}, hint=_TRACE_INDEX, batch_size=200)
        async for document in iterate_documents(documents):
            for index, event in enumerate(from_json(document["events"])):
                if get_trace_id(event) in expected_ids:
                    yield Position(document["_id"], index), event


def build_entry(event: CloudEvent) -> AuditEntry:
    _, trace_id, span_id, _ = event.get("traceparent", "---").split("-")
    return {
        "event_id": event["id"],
        "type": event["type"].removeprefix(TYPE_PREFIX),
        "time": event["time"],
        "trace_id": trace_id or None,
        "span_id": span_id or None,
        **event["data"],
    }
