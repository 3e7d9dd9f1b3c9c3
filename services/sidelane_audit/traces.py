"""A trace: the audit entries of one trace id, in order and grouped."""

import re
from collections import defaultdict

from sidelane_audit.audit_log import AuditLog
from sidelane_audit.event_filter import SHORT_TRACE_ID_LENGTH, EventSelector
from sidelane_contracts.audit import EventFilter, Interpretation, Trace, TraceQuery
from sidelane_contracts.events import ModelCalled, ToolCalled
from sidelane_core.errors import ServiceError

# A trace id can have any number of requests. Only the newest entries are returned.
_MAX_ENTRIES = 10_000
_TRACE_ID_PREFIX = re.compile(rf"[0-9a-fA-F]{{{SHORT_TRACE_ID_LENGTH},32}}")
_GROUP_BY_EVENT_TYPE = {ToolCalled.event_type: "tool_calls", ModelCalled.event_type: "model_calls"}


async def read_trace(audit_log: AuditLog, query: TraceQuery) -> Trace:
    not_found_error = ServiceError("not_found", "There is no such trace.")
    if not _TRACE_ID_PREFIX.fullmatch(query.trace_id):
        raise not_found_error
    filters = EventFilter(trace_id=query.trace_id, key=query.key, end_user=query.end_user)
    entries = (
        await audit_log.read_page(EventSelector(query.org, filters), _MAX_ENTRIES, None)
    ).data
    if query.key:
        entries = [entry for entry in entries if entry.get("end_user") == query.end_user]
    if not entries:
        raise not_found_error
    trace_id, *other_ids = {entry["trace_id"] for entry in entries}
    if other_ids:
        raise ServiceError("conflict", "Several traces have this prefix. Give more of the id.")
    entries.sort(key=lambda entry: entry["time"])
    groups = defaultdict(list)
    for entry in entries:
        is_rejection = entry["type"].endswith(".refused")
        groups[
            "refusals" if is_rejection else _GROUP_BY_EVENT_TYPE.get(entry["type"], "events")
        ].append(entry)
    ignored = {name for entry in entries for name in entry.get("tool_variables_ignored", ())}
    return Trace(
        trace_id=trace_id,
        interpretation=Interpretation(tool_variables_ignored=sorted(ignored)),
        tool_calls=groups["tool_calls"],
        model_calls=groups["model_calls"],
        refusals=groups["refusals"],
        events=groups["events"],
    )
