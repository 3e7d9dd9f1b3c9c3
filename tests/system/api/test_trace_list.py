import itertools
import random
import secrets
from datetime import UTC, datetime, timedelta

from aiohttp import web

from sidelane_audit.audit_log import build_audit_documents
from sidelane_audit.usage import build_usage_updates, count_usage
from tests.harness.api import (
    assert_rejected,
    build_orders_connector,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.composite_tools import create_record


def list_rows(api, path, **params):
    rows, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        response = api.get(path, params=params | {"cursor": page["next_cursor"]})
        page = response.raise_for_status().json()
        rows += page["data"]
    return rows


def list_trace_ids(api, path="/traces", **params):
    return [row["trace_id"] for row in list_rows(api, path, **params)]


def build_event(api, time, trace_id, event_type="tool.called", **data):
    return {
        "id": secrets.token_hex(8),
        "org": api.organization["name"],
        "type": f"sidelane.{event_type}",
        "time": f"{time:%Y-%m-%dT%H:%M:%S.%f}Z",
        "traceparent": f"00-{trace_id}-{'1' * 16}-01",
        "data": {"key": "k", "tool": "api__t", "outcome": "ok", "duration_ms": 1} | data,
    }


def store_events(stack, events):
    batches = itertools.batched(events, 3, strict=False)
    stack.db.audit.insert_many(
        document for batch in batches for document, _ in build_audit_documents(batch)
    )
    stack.db.usage.bulk_write(build_usage_updates([count_usage(events)]))


def test_short_names_globs_aliases_and_short_ids_find_calls(api, upstream):
    create_connector(api, upstream.url, "stock")
    create_record(api, "api_connectors", **build_orders_connector(upstream.url))
    create_record(api, "aliases", name="inner", tool="api__stock")
    create_record(api, "aliases", name="outer", tool="alias__inner")
    create_record(api, "aliases", name="mine", tool="api__orders")
    aliased = call_tool_ok(api, "alias__outer")["trace_id"]
    rejected_trace_id = post_call(api, "alias__mine").headers["x-trace-id"]
    api.delete("/aliases/outer").raise_for_status()

    for path in "/traces", "/audit":
        for tool in "api__stock", "stock", "st*k", "inner", "outer":
            assert list_trace_ids(api, path, tool=tool) == [aliased], tool
        assert list_trace_ids(api, path, tool="api__*") == [rejected_trace_id, aliased]
        assert list_trace_ids(api, path, tool="orders", outcome="refused") == [rejected_trace_id]
        assert list_trace_ids(api, path, tool="tock") == []
        assert list_trace_ids(api, path, trace_id=aliased[:8].upper()) == [aliased]
        assert list_trace_ids(api, path, trace_id="........") == []
        assert assert_rejected(api.get(path, params={"trace_id": aliased[:7]}))[0] == "trace_id"
    assert api.get(f"/traces/{aliased[:8]}").json()["trace_id"] == aliased

    usage = api.get("/usage?by=tool&order=calls").json()
    assert [(row["tool"], row["calls"], row["refusals"]) for row in usage["data"]] == [
        ("alias__outer", 1, 0),
        ("alias__mine", 0, 1),
    ]
    assert api.get("/usage?by=hour").json()["totals"] == usage["totals"]


def test_a_filter_does_not_change_the_summary(api, upstream):
    upstream.on("/bad", lambda _: web.Response(status=400))
    create_connector(api, upstream.url, "good")
    create_connector(api, upstream.url + "/bad", "bad")
    steps = [{"id": "first", "tool": "api__good"}, {"id": "second", "tool": "api__bad"}]
    create_record(api, "workflows", name="w", steps=steps)
    trace_id = post_call(api, "workflow__w").headers["x-trace-id"]

    [summary] = list_rows(api, "/traces")
    assert (summary["name"], summary["outcome"]) == ("workflow__w", "error")
    assert (summary["call_count"], summary["failure_count"]) == (3, 2)
    assert list_rows(api, "/traces", tool="good") == [summary]
    assert list_rows(api, "/traces", tool="good", outcome="error") == []
    calls = api.get(f"/traces/{trace_id}").json()["tool_calls"]
    assert {call["tool"]: call.get("step") for call in calls} == {
        "api__good": "first",
        "api__bad": "second",
        "workflow__w": None,
    }


def test_pages_list_each_interleaved_trace_once(stack, api):
    rng, start = random.Random(1), datetime.now(UTC) - timedelta(hours=1)
    trace_ids = [secrets.token_hex(16) for _ in range(25)]
    events = [
        build_event(
            api,
            start + timedelta(seconds=index),
            rng.choice(trace_ids),
            rng.choice(["tool.called", "tool.called", "declaration.changed"]),
            tool=f"api__t{rng.randrange(1000)}",
            outcome=rng.choice(["ok", "error"]),
        )
        for index in range(600)
    ]
    store_events(stack, events)
    calls = [event for event in reversed(events) if event["type"].endswith("called")]
    until = events[100]["time"]
    cases = [
        ({}, calls),
        ({"tool": "t*"}, calls),
        ({"outcome": "error"}, [call for call in calls if call["data"]["outcome"] == "error"]),
        ({"tool": "t1*"}, [call for call in calls if call["data"]["tool"].startswith("api__t1")]),
        ({"until": until}, [call for call in calls if call["time"] < until]),
    ]
    for filters, matches in cases:
        expected_ids = list(dict.fromkeys(event["traceparent"][3:35] for event in matches))
        assert list_trace_ids(api, limit=4, **filters) == expected_ids, filters


def test_an_end_user_sees_only_their_part_of_a_trace(api, upstream):
    create_connector(api, upstream.url)
    traceparent = f"00-{secrets.token_hex(16)}-{'1' * 16}-01"
    for end_user in "ada", "ben":
        call_tool_ok(api, headers={"traceparent": traceparent, "sidelane-end-user": end_user})

    [organization_view] = list_rows(api, "/traces", end_user="ada")
    [own] = api.get("/traces", headers={"sidelane-end-user": "ada"}).json()["data"]
    assert (organization_view["call_count"], own["call_count"]) == (2, 1)
    assert own["end_user"] != organization_view["end_user"]


def test_an_unfinished_run_is_the_root_and_a_shared_prefix_is_a_conflict(stack, api):
    time, prefix = datetime.now(UTC), secrets.token_hex(4)
    queued = build_event(api, time, prefix + "a" * 24, "run.queued")
    queued["data"] = {"key": "k", "run": "run_1", "target": "workflow__w"}
    later = [build_event(api, time + timedelta(seconds=1), prefix + digit * 24) for digit in "ab"]
    store_events(stack, [queued, *later])

    rows = list_rows(api, "/traces", trace_id=prefix)
    assert [(row["name"], row["outcome"]) for row in rows] == [
        ("api__t", "ok"),
        ("workflow__w", None),
    ]
    assert_rejected(api.get(f"/traces/{prefix}"), 409)


def test_usage_by_end_user_is_exact_for_any_range(stack, api):
    rng = random.Random(2)
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=5)
    calls = [(rng.randrange(5 * 24), f"eu_{rng.randrange(7)}") for _ in range(300)]
    events = [
        build_event(api, start + timedelta(hours=hour), "a" * 32, end_user=end_user)
        for hour, end_user in calls
    ]
    stack.db.usage.bulk_write(build_usage_updates([count_usage(events)]))

    for since, until in (0, 120), (24, 48), (3, 20), (20, 30), (5, 100), (25, 500):
        end_users = [end_user for hour, end_user in calls if since <= hour < until]
        expected = sorted((-end_users.count(end_user), end_user) for end_user in set(end_users))
        bounds = {"since": since, "until": until}
        params = {name: (start + timedelta(hours=bounds[name])).isoformat() for name in bounds}
        rows = list_rows(api, "/usage", by="end_user", order="calls", limit=3, **params)
        assert [(-row["calls"], row["end_user"]) for row in rows] == expected, bounds
    assert assert_rejected(api.get("/usage?by=tool&order=calls&cursor=x"))[0] == "cursor"
