import asyncio
import json
import threading

import pytest

from tests.harness import wait_until
from tests.harness.api import VALUES, assert_created
from tests.harness.fakes.model import PATHS, build_tool_call_response, extract_tool_results

ORDERS = {"type": "tool", "name": "api__orders"}
WITH_ORDERS = {"tools": [ORDERS], "extra_body": {"tool_variables": VALUES}}
ORDERS_CALL = build_tool_call_response("api__orders", status="open")
TASK_TOOLS = ("core__start_task", "core__get_task", "core__cancel_task")

parametrize_provider = pytest.mark.parametrize("provider", PATHS)
parametrize_stream = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def create_record(client, collection, **body):
    return assert_created(client.post(f"/{collection}", json=body))


def declare_stock(api, upstream):
    """`api__stock`, which needs `region`."""
    variables = {"properties": {"region": {"type": "string"}}, "required": ["region"]}
    url = upstream.url + "/stock/{@region}"
    create_record(api, "api_connectors", name="stock", http_url=url, call_variables=variables)


def post_turn(api, model, *tools, values=VALUES, **extra_fields):
    """POST /responses. Each of `tools` is a tool name or a full entry."""
    references = [
        {"type": "tool", "name": tool} if isinstance(tool, str) else tool for tool in tools
    ]
    body = {"model": model.name, "input": "Hello", "tools": references, "tool_variables": values}
    return api.post("/responses", json=body | extra_fields)


def get_mcp_calls(response):
    assert response.status_code == 200, response.text
    return [item for item in response.json()["output"] if item["type"] == "mcp_call"]


def parse_sse_events(text):
    """Parse the events in `text`, and assert that each is named after its type."""
    events = []
    for block in text.strip().split("\n\n"):
        if block not in ("data: [DONE]", ":"):
            name, data = block.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
    return events


def wait_for_trace(api, response, tool_calls=0, model_calls=0, rejections=0, turns=0):
    """Return the trace of `response` once it has at least these numbers of entries."""

    def read_trace():
        trace_response = api.get(f"/traces/{response.headers['x-trace-id']}")
        assert trace_response.status_code == 200
        trace = trace_response.json()
        assert len(trace["tool_calls"]) >= tool_calls
        assert len(trace["model_calls"]) >= model_calls
        assert len(trace["refusals"]) >= rejections
        assert sum(event["type"].endswith("turn.ended") for event in trace["events"]) >= turns
        return trace

    return wait_until(read_trace)


def get_variables_by_tool(trace):
    return {call["tool"]: sorted(call["tool_variables"]) for call in trace["tool_calls"]}


def get_last_task_id(request):
    return json.loads(extract_tool_results(request)[-1])["id"]


def request_last_task(request):
    return build_tool_call_response("core__get_task", id=get_last_task_id(request), wait_seconds=30)


class HangingHandler:
    """An upstream handler that never responds."""

    def __init__(self):
        self.started, self.stopped = threading.Event(), threading.Event()

    async def __call__(self, _):
        self.started.set()
        try:
            await asyncio.Future()
        finally:
            self.stopped.set()
