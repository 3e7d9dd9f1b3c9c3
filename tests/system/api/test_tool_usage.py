import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from pymongo import UpdateOne

from sidelane_audit.usage import build_usage_updates, count_usage


def convert_to_release_updates(updates):
    """Return the part of `updates` that release 0.1.0 stores: hourly counters and totals."""
    counters = {"calls", "errors", "duration_ms", "model_calls", "input_tokens", "output_tokens"}
    return [
        UpdateOne(update._filter, update._doc | {"$inc": increments}, upsert=True)
        for update in updates
        if update._doc["$setOnInsert"].keys() & {"org", "total_of"}
        for increments in [{k: v for k, v in update._doc["$inc"].items() if k in counters}]
    ]


@pytest.mark.parametrize(
    "release_indexes",
    [
        pytest.param(range(61), id="upgrade within an hour"),
        pytest.param(range(0, 130, 2), id="rolling upgrade across days"),
        pytest.param(range(20, 150), id="rollback"),
    ],
)
def test_usage_by_tool_equals_the_counters_for_any_range(stack, api, release_indexes):
    rng, org = random.Random(0), api.organization["name"]
    now = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    times = [now - timedelta(hours=hours) for hours in range(120, -1, -1)]
    calls = [(time, f"api__t{rng.randrange(4)}") for time in times for _ in range(2)]

    def build_updates(stored_calls):
        events = [
            {"org": org, "time": time.isoformat(), "type": f"sidelane.{kind}.called", "data": data}
            for time, tool in stored_calls
            for common in [{"key": rng.choice("ab"), **rng.choice([{}, {"end_user": "eu_1"}])}]
            for kind, data in [
                ("tool", common | {"tool": tool, "outcome": "ok", "duration_ms": 1}),
                ("model", common | {"model": "m", "input_tokens": 2, "output_tokens": 1}),
            ]
        ]
        return build_usage_updates([count_usage(events)])

    release_calls = [calls[index] for index in release_indexes]
    current_calls = [call for index, call in enumerate(calls) if index not in release_indexes]
    stack.db.usage.bulk_write(convert_to_release_updates(build_updates(release_calls)))
    stack.db.usage.bulk_write(build_updates(current_calls))

    ranges = [(times[0], now + timedelta(hours=1))]
    ranges += [sorted(rng.sample(times, 2)) for _ in range(15)]
    for since, until in ranges:
        query = {"by": "tool", "since": since.isoformat(), "until": until.isoformat()}
        usage = api.get("/usage", params=query).raise_for_status().json()
        expected = Counter(tool for time, tool in calls if since <= time < until)
        assert {row["tool"]: row["calls"] for row in usage["data"]} == expected, query
        assert usage["totals"]["calls"] == usage["totals"]["model_calls"] == expected.total()
    assert api.get("/usage?by=tool").json()["totals"] == api.get("/usage").json()["totals"]
