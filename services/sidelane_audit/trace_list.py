"""The list of traces. A filter selects traces by their events, and never changes a summary."""

from contextlib import aclosing
from datetime import datetime, timedelta

from sidelane_audit.audit_log import AuditEntry, AuditLog, Position, build_entry, parse_cursor
from sidelane_audit.event_filter import EventSelector, get_trace_id
from sidelane_contracts.audit import TraceListQuery, TracePage, TraceSummary

_CALL_TYPES = ("tool.called", "tool.refused", "turn.ended", "turn.refused")
REQUEST_TYPES = (*_CALL_TYPES, "run.queued", "run.ended")


class _SummaryBuilder:
    """Accepts a trace's entries in any order, and retains only those that can be its root."""

    def __init__(self, entry: AuditEntry) -> None:
        self._last_entry = entry
        self._start, self._end = _get_interval(entry)
        self._entrance: tuple[str, str | None] = ("", None)
        self._queued_runs: dict[str, AuditEntry] = {}
        self._ended_run_ids: set[str] = set()
        self._call_count = self._failure_count = 0

    def add_entry(self, entry: AuditEntry) -> None:
        start, end = _get_interval(entry)
        self._start, self._end = min(self._start, start), max(self._end, end)
        # The root ends last, unless it is a run that has not ended.
        self._last_entry = max(self._last_entry, entry, key=_get_root_rank)
        if entry["type"] == "run.queued":
            self._queued_runs[entry["run"]] = entry
        elif entry["type"] == "run.ended":
            self._ended_run_ids.add(entry["run"])
        elif entry["type"] in _CALL_TYPES:
            self._entrance = max(self._entrance, (entry["time"], entry.get("entrance", "")))
            if entry["type"].startswith("tool."):
                self._call_count += 1
                self._failure_count += entry["outcome"] != "ok"

    def build_summary(self) -> TraceSummary:
        active_runs = (
            run for run_id, run in self._queued_runs.items() if run_id not in self._ended_run_ids
        )
        root = min(active_runs, key=lambda run: run["time"], default=self._last_entry)
        return TraceSummary(
            trace_id=root["trace_id"],
            time=self._start,
            duration_ms=(self._end - self._start) / timedelta(milliseconds=1),
            type=root["type"],
            name=next(filter(None, map(root.get, ("tool", "target", "agent", "model"))), None),
            entrance=self._entrance[1],
            key=root["key"],
            end_user=root.get("end_user"),
            outcome=root.get("outcome"),
            error=root.get("error"),
            call_count=self._call_count,
            failure_count=self._failure_count,
        )


async def list_traces(
    audit_log: AuditLog, query: TraceListQuery, selector: EventSelector
) -> TracePage:
    """List each trace once, at the position of its newest event that matches `selector`."""
    limit, cursor = query.where.limit, parse_cursor(query.where.cursor)
    positions: dict[str, Position] = {}
    pending_ids: list[str] = []
    summaries: list[TraceSummary] = []
    async with aclosing(audit_log.iterate_matches(selector, cursor)) as matches:
        async for position, event in matches:
            trace_id = get_trace_id(event)
            if not trace_id or trace_id in positions:
                continue
            positions[trace_id] = position
            pending_ids.append(trace_id)
            if len(summaries) + len(pending_ids) > limit:
                summaries += await _summarize(audit_log, query, selector, cursor, pending_ids)
                pending_ids = []
                if len(summaries) > limit:
                    break
    if pending_ids:
        summaries += await _summarize(audit_log, query, selector, cursor, pending_ids)
    has_more = len(summaries) > limit
    return TracePage(
        data=summaries[:limit],
        next_cursor=positions[summaries[limit].trace_id].format_cursor() if has_more else None,
    )


async def _summarize(
    audit_log: AuditLog,
    query: TraceListQuery,
    selector: EventSelector,
    cursor: Position | None,
    trace_ids: list[str],
) -> list[TraceSummary]:
    """Summarize `trace_ids` in order, except the traces that a page before `cursor` has."""
    builders: dict[str, _SummaryBuilder] = {}
    listed_ids = set()
    async for position, event in audit_log.iterate_traces(query.org, trace_ids):
        entry = build_entry(event)
        trace_id = entry["trace_id"]
        if cursor and position > cursor and selector.matches_event(event):
            listed_ids.add(trace_id)
        if query.end_user in (None, entry.get("end_user")):
            if trace_id not in builders:
                builders[trace_id] = _SummaryBuilder(entry)
            builders[trace_id].add_entry(entry)
    return [
        builders[trace_id].build_summary()
        for trace_id in trace_ids
        # A document can expire between the two queries.
        if trace_id in builders and trace_id not in listed_ids
    ]


def _get_root_rank(entry: AuditEntry) -> tuple[bool, str, str]:
    return entry["type"] in REQUEST_TYPES, entry["time"], entry["event_id"]


def _get_interval(entry: AuditEntry) -> tuple[datetime, datetime]:
    end = datetime.fromisoformat(entry["time"])
    return end - timedelta(milliseconds=entry.get("duration_ms", 0)), end
