"""Usage: hourly counters for each key and tool or model, for each end user, and in total."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal, Required, TypedDict, get_args

from pymongo import UpdateOne

from sidelane_audit.event_filter import CloudEvent
from sidelane_contracts.audit import Usage, UsageFilter, UsageQuery
from sidelane_contracts.events import TYPE_PREFIX, ModelCalled, ToolCalled, ToolRefused
from sidelane_contracts.turns import TurnRefused
from sidelane_core.errors import make_validation_error
from sidelane_runtime.mongo.database import Document, Session, Store, ensure_index
from sidelane_validation.identity import compile_globs

FORMAT = 1
COLLECTION = "usage"

_TOOL_CALLED = TYPE_PREFIX + ToolCalled.event_type
_TOOL_REFUSED = TYPE_PREFIX + ToolRefused.event_type
_TURN_REFUSED = TYPE_PREFIX + TurnRefused.event_type
_MODEL_CALLED = TYPE_PREFIX + ModelCalled.event_type
type _CounterName = Literal[
    "calls", "errors", "refusals", "duration_ms", "model_calls", "input_tokens", "output_tokens"
]
_COUNTERS: tuple[_CounterName, ...] = get_args(_CounterName.__value__)
# Token counts come from the model. A sum over 64 bits cannot be stored and would block ingestion.
_MAX_TOKEN_COUNT = 2**31
_KEY_ROW_LENGTH = 5
_ALL_KEYS = "*"
_EPOCH = datetime.fromtimestamp(0, UTC)
_CALLS_CURSOR = re.compile(r"(\d{1,18})~(.+)", re.DOTALL)

# By organisation, hour, key, kind and name, followed by the end user if there is one.
UsageCounts = dict[tuple[str, ...], Counter[_CounterName]]


class UsageDimensions(TypedDict, total=False):
    """Either `org`, `key` and one of `tool` and `model`, or `total_of` alone.

    An end user's share is a separate document, with `end_user` and `end_user_of` instead of `org`.
    An end user's total of a UTC day has `end_user` and `daily_total_of`; `hour` is its first hour.
    A tool's or model's total of a UTC day, over all keys, has `all_keys_total_of` instead of `org`.
    """

    org: str
    key: str
    tool: str
    model: str
    # The organisation whose hourly total the document contains.
    total_of: str
    end_user: str
    end_user_of: str
    daily_total_of: str
    all_keys_total_of: str


class UsageDocument(UsageDimensions, total=False):
    _id: str
    format: Required[int]
    hour: Required[datetime]
    calls: int
    errors: int
    refusals: int
    duration_ms: float
    model_calls: int
    input_tokens: int
    output_tokens: int
    # In an hourly total: how many of `calls` and `model_calls` are also in daily totals.
    calls_in_daily_totals: int


def count_usage(events: Iterable[CloudEvent]) -> UsageCounts:
    rows: UsageCounts = defaultdict(Counter)
    for event in events:
        data, org, hour = event["data"], event["org"], event["time"][:13]
        end_user = [data["end_user"]] if "end_user" in data else []
        if event["type"] == _TOOL_CALLED:
            row = rows[org, hour, data["key"], "tool", data["tool"], *end_user]
            row["calls"] += 1
            row["errors"] += data["outcome"] == "error"
            row["duration_ms"] += data["duration_ms"]
        elif event["type"] in (_TOOL_REFUSED, _TURN_REFUSED):
            # The name is empty for a turn, or for a tool that does not exist.
            rows[org, hour, data["key"], "tool", data.get("tool") or "", *end_user]["refusals"] += 1
        elif event["type"] == _MODEL_CALLED:
            row = rows[org, hour, data["key"], "model", data["model"], *end_user]
            row["model_calls"] += 1
            for name in "input_tokens", "output_tokens":
                row[name] += min(max(data[name], 0), _MAX_TOKEN_COUNT)
        for name in data.get("delegates", ()):
            # The call counts for the alias. This row makes `name` known to `match_tool_names`.
            rows[org, hour, data["key"], "tool", name]["calls"] += 0
    return rows


def build_usage_updates(batches: Iterable[UsageCounts]) -> list[UpdateOne]:
    rows: UsageCounts = defaultdict(Counter)
    totals: UsageCounts = defaultdict(Counter)
    daily_totals: UsageCounts = defaultdict(Counter)
    all_keys_totals: UsageCounts = defaultdict(Counter)
    for batch in batches:
        for row, counts in batch.items():
            day = f"{row[1][:10]}T00"
            rows[row].update(counts)
            all_keys_totals[row[0], day, _ALL_KEYS, *row[3:_KEY_ROW_LENGTH]].update(counts)
            if len(row) > _KEY_ROW_LENGTH:
                rows[row[:_KEY_ROW_LENGTH]].update(counts)
                daily_totals[row[0], day, row[-1]].update(counts)
            totals[row[:2]].update(counts)
    updates = [
        _build_increment(
            row,
            {"total_of": row[0]},
            counts,
            calls_in_daily_totals=counts["calls"] + counts["model_calls"],
        )
        for row, counts in totals.items()
    ]
    updates += [
        _build_increment(row, {"daily_total_of": row[0], "end_user": row[2]}, counts)
        for row, counts in daily_totals.items()
    ]
    for row, counts in all_keys_totals.items():
        org, _, _, kind, name = row
        dimensions: UsageDimensions = {"all_keys_total_of": org}
        dimensions["tool" if kind == "tool" else "model"] = name
        updates.append(_build_increment(row, dimensions, counts))
    for row, counts in rows.items():
        org, _, key, kind, name, *end_user = row
        dimensions = {"key": key}
        dimensions["end_user_of" if end_user else "org"] = org
        if end_user:
            dimensions["end_user"] = end_user[0]
        dimensions["tool" if kind == "tool" else "model"] = name
        updates.append(_build_increment(row, dimensions, counts))
    return updates


class UsageCounters:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._hours = store.collection(COLLECTION, UsageDocument)

    async def create_indexes(self, retention_days: float) -> None:
        await ensure_index(self._hours, [("org", 1), ("hour", 1)])
        await ensure_index(self._hours, [("org", 1), ("tool", 1), ("hour", 1)])
        for field in "total_of", "end_user_of", "end_user", "daily_total_of", "all_keys_total_of":
            has_field = {field: {"$exists": True}}
            await ensure_index(self._hours, [field, "hour"], partialFilterExpression=has_field)
        await self._store.ensure_ttl_index(COLLECTION, "hour", retention_days * 86400)

    async def add_counts(self, batches: Iterable[UsageCounts], session: Session) -> None:
        if updates := build_usage_updates(batches):
            await self._hours.bulk_write(updates, session=session)

    async def match_tool_names(self, org: str, pattern: str) -> set[str]:
        """Return `pattern` itself, and each used tool whose full or short name it matches."""
        is_match = compile_globs((pattern, f"*__{pattern}"))
        names = await self._hours.distinct("tool", {"org": org})
        return {pattern, *(name for name in names if name and is_match(name))}

    async def read_usage(self, query: UsageQuery) -> Usage:
        filters = query.where
        dimension_filter = filters.model_dump(
            include={"key", "tool", "model", "end_user"}, exclude_none=True
        )
        since = filters.since or _EPOCH
        hours = {"$gte": since.astimezone(UTC).replace(minute=0, second=0, microsecond=0)}
        if filters.until:
            hours["$lt"] = filters.until
        org_field = "end_user_of" if filters.end_user or filters.by == "end_user" else "org"
        match = {**dimension_filter, org_field: query.org, "hour": hours}
        if filters.by == "end_user" and not dimension_filter:
            match = _build_daily_totals_filter(query.org, hours, org_field, "daily_total_of")
        if filters.by == "tool" and not dimension_filter:
            match = await self._build_tool_totals_filter(query.org, hours) or match
        if filters.by in ("tool", "end_user"):
            return await self._read_page(match, filters)
        if filters.by == "hour" and not dimension_filter:
            match = await self._build_totals_filter(query.org, hours) or match
        group_fields = ("hour",) if filters.by == "hour" else ("key", "tool", "model")
        group = _build_group_stage({name: f"${name}" for name in group_fields})
        pipeline: list[Document] = [{"$match": match}, group, {"$sort": {"_id": 1}}]
        rows = [
            row["_id"] | _round_counters(row)
            for row in await self._store.run_aggregation(COLLECTION, pipeline)
        ]
        data = [row for row in rows if filters.by == "hour" or row["calls"] or row["model_calls"]]
        return Usage(data=data, totals=_sum_rows(rows))

    async def _read_page(self, match: Document, filters: UsageFilter) -> Usage:
        """Return one page of rows, with the totals of all pages."""
        is_by_calls = filters.order == "calls"
        is_used = {"$or": [{name: {"$gt": 0}} for name in ("calls", "refusals", "model_calls")]}
        page_stages: list[Document] = [
            {"$match": {"$and": [{"_id": {"$gt": ""}}, is_used, _parse_cursor(filters)]}},
            {"$sort": {"calls": -1, "_id": 1} if is_by_calls else {"_id": 1}},
            {"$limit": filters.limit + 1},
        ]
        pipeline: list[Document] = [
            {"$match": match},
            _build_group_stage(f"${filters.by}"),
            {"$facet": {"rows": page_stages, "totals": [_build_group_stage(None)]}},
        ]
        [result] = await self._store.run_aggregation(COLLECTION, pipeline)
        rows, next_cursor = result["rows"], None
        if len(rows) > filters.limit:
            rows.pop()
            next_cursor = (f"{rows[-1]['calls']}~" if is_by_calls else "") + rows[-1]["_id"]
        return Usage(
            data=[{filters.by: row["_id"]} | _round_counters(row) for row in rows],
            totals=_sum_rows(result["totals"]),
            next_cursor=next_cursor,
        )

    async def _build_tool_totals_filter(
        self, org: str, hours: dict[str, datetime]
    ) -> Document | None:
        """Use daily totals after the last day with counters of release 0.1.0, which has none.

        A rolling upgrade or a rollback stores such counters after the first daily total.
        """
        first_total = await self._hours.find_one({"all_keys_total_of": org}, sort=[("hour", 1)])
        if first_total is None:
            return None
        is_incomplete = {"$ne": [{"$sum": ["$calls", "$model_calls"]}, "$calls_in_daily_totals"]}
        last_incomplete = await self._hours.find_one(
            {"total_of": org, "hour": hours, "$expr": is_incomplete}, sort=[("hour", -1)]
        )
        last_hour = max(first_total["hour"], (last_incomplete or first_total)["hour"])
        first_day = _get_day_start(last_hour) + timedelta(days=1)
        return _build_daily_totals_filter(org, hours, "org", "all_keys_total_of", first_day)

    async def _build_totals_filter(self, org: str, hours: Document) -> Document | None:
        """Match hourly totals, and individual counters up to the first hour that has a total."""
        first_total = await self._hours.find_one({"total_of": org}, sort=[("hour", 1)])
        if first_total is None:
            return None
        untotalled_filter = {"org": org, "hour": hours | {"$lte": first_total["hour"]}}
        return {
            "$or": [
                untotalled_filter,
                {"total_of": org, "hour": hours | {"$gt": first_total["hour"]}},
            ]
        }


def _build_daily_totals_filter(
    org: str,
    hours: dict[str, datetime],
    hourly_field: str,
    daily_field: str,
    first_day: datetime = _EPOCH,
) -> Document:
    """Match daily totals for whole days in `hours` from `first_day`, and counters for the rest."""
    since = hours["$gte"]
    # `since` is clamped, so that rounding it up cannot overflow.
    tomorrow = _get_day_start(datetime.now(UTC)) + timedelta(days=1)
    days = {"$gte": max(_get_day_start(min(since, tomorrow) + timedelta(hours=23)), first_day)}
    days["$lt"] = min(_get_day_start(hours.get("$lt", tomorrow)), tomorrow)
    if days["$gte"] >= days["$lt"]:
        return {hourly_field: org, "hour": hours}
    return {
        "$or": [
            {hourly_field: org, "hour": {"$gte": since, "$lt": days["$gte"]}},
            {daily_field: org, "hour": days},
            {hourly_field: org, "hour": hours | {"$gte": days["$lt"]}},
        ]
    }


def _get_day_start(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def _parse_cursor(filters: UsageFilter) -> Document:
    """Return the condition for the grouped rows that follow `filters.cursor`."""
    if not filters.cursor:
        return {}
    if filters.order == "name":
        return {"_id": {"$gt": filters.cursor}}
    if not (cursor := _CALLS_CURSOR.fullmatch(filters.cursor)):
        raise make_validation_error("cursor", "cursor is not a next_cursor of this list.")
    calls = int(cursor[1])
    return {"$or": [{"calls": {"$lt": calls}}, {"calls": calls, "_id": {"$gt": cursor[2]}}]}


def _build_group_stage(group_id: object) -> Document:
    return {"$group": {"_id": group_id, **{name: {"$sum": f"${name}"} for name in _COUNTERS}}}


def _round_counters(row: Document) -> Document:
    return {name: round(row[name], 3) for name in _COUNTERS}


def _sum_rows(rows: list[Document]) -> dict[str, int | float]:
    return {name: round(sum(row[name] for row in rows), 3) for name in _COUNTERS}


def _build_increment(
    row: tuple[str, ...],
    fields: UsageDimensions,
    counts: Counter[_CounterName],
    **extra_counts: int,
) -> UpdateOne:
    initial_fields: UsageDocument = {
        "format": FORMAT,
        "hour": datetime.fromisoformat(f"{row[1]}:00Z"),
    }
    increments = dict([*counts.items(), *extra_counts.items()])
    update = {"$inc": increments, "$setOnInsert": {**initial_fields, **fields}}
    return UpdateOne({"_id": " ".join(row)}, update, upsert=True)
