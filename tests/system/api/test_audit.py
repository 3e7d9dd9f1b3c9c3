import json
import secrets
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
from aiohttp import web

from sidelane_audit.audit_log import build_audit_documents
from sidelane_audit.usage import build_usage_updates, count_usage
from tests.harness.api import (
    VALUES,
    assert_created,
    assert_rejected,
    build_orders_connector,
    call_tool_ok,
    create_connector,
    create_key_client,
    post_call,
)

EVENT_SCHEMAS = Path(__file__).parents[3] / "proto/events"


def test_spans_continue_the_callers_trace_across_the_bus(stack, api, upstream, wait_until):
    create_connector(api, upstream.url)
    trace, parent = secrets.token_hex(16), secrets.token_hex(8)

    assert (
        call_tool_ok(api, headers={"traceparent": f"00-{trace}-{parent}-01"})["trace_id"] == trace
    )

    wait_until(lambda: len(stack.list_spans(trace)) == 3)
    children, chain = {span.parent_id: span for span in stack.list_spans(trace)}, []
    while span := children.get(parent):
        chain.append((span.service, span.name))
        parent = span.span_id
    gateway, dispatch = "sidelane-gateway", "sidelane-dispatch"
    if stack.is_colocated:
        gateway = dispatch = "sidelane-gateway+dispatch+mcp-proxy"
    assert chain == [
        (gateway, "POST /tools/{name}/call"),
        (gateway, "execute_tool api__t"),
        (dispatch, "dispatch call_connector"),
    ]


def test_unsampled_trace_is_audited(stack, api, upstream, wait_until):
    create_connector(api, upstream.url)
    trace = secrets.token_hex(16)
    call_tool_ok(api, headers={"traceparent": f"00-{trace}-{secrets.token_hex(8)}-00"})
    later = call_tool_ok(api)["trace_id"]
    wait_until(lambda: len(stack.list_spans(later)) == 3)
    assert stack.list_spans(trace) == []
    assert len(api.get(f"/traces/{trace}").json()["tool_calls"]) == 1


def test_call_publishes_one_schema_valid_event(stack, api, upstream, wait_until):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    call_tool_ok(api, "api__orders", variables=VALUES)
    post_call(api, "api__orders")
    prefix = f"sidelane.events.{api.organization['name']}."

    def get_published_events():
        messages = [
            message
            for message in stack.listener.published
            if message.subject.startswith(prefix + "tool.")
        ]
        return len(messages) >= 2 and [
            (message.subject.removeprefix(prefix), json.loads(message.data)) for message in messages
        ]

    events = wait_until(get_published_events)
    assert [kind for kind, _ in events] == ["tool.called", "tool.refused"]
    for kind, event in events:
        jsonschema.validate(event, json.loads((EVENT_SCHEMAS / f"{kind}.json").read_text()))
    assert events[0][1]["data"]["tool_variables"] == list(VALUES)
    assert events[1][1]["data"]["field"] == "tool_variables.account_id"


def test_trace_is_visible_only_to_its_key_and_readers(stack, api, upstream):
    create_connector(api, upstream.url)
    creator, other, reader = (
        create_key_client(stack, api, scopes=[scope]) for scope in ("call", "call", "read")
    )
    trace = call_tool_ok(creator)["trace_id"]
    assert_rejected(other.get(f"/traces/{trace}"), 404)

    # Anyone can name a trace id, so joining a trace must not reveal the rest of it.
    call_tool_ok(other, headers={"traceparent": f"00-{trace}-{'1' * 16}-01"})

    call_counts = [
        len(key.get(f"/traces/{trace}").json()["tool_calls"]) for key in (creator, other, reader)
    ]
    assert call_counts == [1, 1, 2]


def test_audit_filters_pagination_and_usage_totals(stack, api, upstream):
    upstream.on("/bad", lambda _: web.Response(status=503))
    create_connector(api, upstream.url, "good")
    create_connector(api, upstream.url + "/bad", "bad")
    key = create_key_client(stack, api)
    traces = [call_tool_ok(api, "api__good")["trace_id"] for _ in range(7)]
    between = datetime.now(UTC).isoformat()
    call_tool_ok(key, "api__bad")
    post_call(key, "api__none")

    def query_audit(**params):
        return api.get("/audit", params=params).json()

    paged, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = query_audit(tool="api__good", limit=3, cursor=page["next_cursor"])
        paged += [entry["trace_id"] for entry in page["data"]]
    assert paged == traces[::-1]
    assert [entry["outcome"] for entry in query_audit(key=key.record["id"])["data"]] == [
        "refused",
        "error",
    ]
    assert [entry["error"] for entry in query_audit(since=between)["data"]] == [
        "not_found",
        "http_503",
    ]
    assert len(query_audit(until=between, type="tool.called")["data"]) == 7
    assert query_audit(tool="api__good", outcome="error")["data"] == []
    assert assert_rejected(api.get("/audit?cursor=x"))[0] == "cursor"

    usage = api.get("/usage").json()
    rows = {(row["tool"], row["calls"], row["errors"]) for row in usage["data"]}
    assert rows == {("api__good", 7, 0), ("api__bad", 1, 1)}
    assert sum(row["calls"] for row in api.get("/usage?by=hour").json()["data"]) == 8
    assert api.get("/usage", params={"key": key.record["id"]}).json()["totals"]["calls"] == 1


def build_call_events(api, *times):
    data = {"key": "k", "tool": "api__t", "outcome": "ok", "duration_ms": 1}
    event = {"org": api.organization["name"], "type": "sidelane.tool.called", "data": data}
    day = datetime.now(UTC).date()
    return [
        event | {"id": secrets.token_hex(), "time": f"{day}T{time_of_day}.000000Z"}
        for time_of_day in times
    ]


def test_until_finds_the_early_events_of_a_long_batch(stack, api):
    events = build_call_events(api, "01:00:10", "01:00:50", "01:30:00")
    stack.db.audit.insert_many(document for document, _ in build_audit_documents(events))
    until = events[0]["time"].replace(":10.", ":20.")
    entries = api.get("/audit", params={"until": until, "tool": "api__t"}).json()["data"]
    assert [entry["event_id"] for entry in entries] == [events[0]["id"]]


def test_hourly_usage_includes_counters_without_a_total(stack, api):
    stack.db.usage.bulk_write(
        build_usage_updates([count_usage(build_call_events(api, "01:00:00", "02:00:00"))])
    )
    stack.db.usage.delete_many({"total_of": api.organization["name"]})
    later = build_call_events(api, "02:30:00", "03:00:00", "03:01:00", "03:02:00", "04:00:00")
    stack.db.usage.bulk_write(build_usage_updates([count_usage(later)]))

    def get_call_counts(**filters):
        return [row["calls"] for row in api.get("/usage", params=filters).json()["data"]]

    assert get_call_counts(by="hour") == get_call_counts(by="hour", tool="api__t") == [1, 2, 3, 1]
    assert get_call_counts(by="hour", since=later[0]["time"], until=later[-1]["time"]) == [2, 3]
    assert get_call_counts() == [7]
