"""A model response without a success reason runs no tool and is never reported as complete."""

import pytest

from tests.harness.api import VALUES, call_tool_ok
from tests.harness.composite_tools import wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.runs import wait_for_run as wait_for_run
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    create_record,
    parametrize_provider,
    parametrize_stream,
    parse_sse_events,
    post_turn,
    wait_for_trace,
)

SCHEMA = {"type": "object", "properties": {}}
FAILURES = [
    ("anthropic", "schema_enforcement_failed"),
    ("anthropic", "pause_turn"),
    ("openai-chat", "abort"),
    ("openai-chat", "error"),
    ("openai-responses", "reasoning_deadline_exceeded"),
]


@parametrize_stream
@pytest.mark.parametrize(("provider", "reason"), FAILURES)
def test_no_call_runs_or_reaches_the_client(api, orders, start_model, provider, reason, stream):
    model_response = ScriptedResponse(
        "The total is 1", [*ORDERS_CALL.calls, ("pay", {})], stop_reason=reason
    )
    model = start_model(model_response, provider=provider)
    function = {"type": "function", "name": "pay", "parameters": SCHEMA}
    response = post_turn(api, model, ORDERS, function, stream=stream)
    body = {
        "model": model.name,
        "max_tokens": 100,
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [ORDERS, {"name": "pay", "input_schema": SCHEMA}],
        "tool_variables": VALUES,
        "stream": stream,
    }
    message = api.post("/messages", json=body)

    assert not orders.requests
    assert reason in response.text and reason in message.text
    if stream:
        last_event = parse_sse_events(response.text)[-1]
        assert last_event["type"] == "response.failed"
        assert [item["type"] for item in last_event["response"]["output"]] == ["message"]
        assert parse_sse_events(message.text)[-1]["type"] == "error"
        assert "function_call" not in response.text and "tool_use" not in message.text
    else:
        assert (response.status_code, message.status_code) == (502, 502)
    [model_call] = wait_for_trace(api, response, model_calls=1)["model_calls"]
    assert (model_call["outcome"], model_call["input_tokens"]) == ("error", 11)


def test_an_error_reason_without_content_is_a_502(api, start_model):
    assert post_turn(api, start_model(ScriptedResponse(stop_reason="error"))).status_code == 502


def test_agents_evaluations_and_background_turns_fail(api, orders, start_model):
    model = start_model(ScriptedResponse("The total is 1", ORDERS_CALL.calls, stop_reason="abort"))
    create_record(api, "agents", name="help", model=model.name, tools=["api__orders"])
    assert call_tool_ok(api, "agent__help", {"input": "Total?"}, VALUES)["is_error"]

    create_record(api, "eval_suites", name="s", agent="help")
    create_record(api, "eval_suites/s/scenarios", name="a", input="?", expect={"contains": "total"})
    run = wait_for_accepted_run(
        api, api.post("/eval_suites/s/runs", json={"tool_variables": VALUES})
    )
    [scenario] = run["result"]["scenarios"]
    assert not scenario["passed"] and "abort" in scenario["reason"]

    queued = post_turn(api, model, ORDERS, background=True).json()
    assert wait_for_run(api, queued)["status"] == "failed"
    assert not orders.requests


def test_a_subagents_partial_text_is_not_its_result(api, start_model):
    partial = ScriptedResponse("The total is 1", stop_reason="abort")
    model = start_model(
        build_tool_call_response("builtin__subagent", input="Total?"), partial, "Sorry."
    )
    assert post_turn(api, model, "builtin__subagent").status_code == 200
    expected = "Error: The model did not complete its response (stop reason: abort)."
    assert model.get_tool_results() == [expected]


def test_an_interrupted_stream_counts_the_tokens_reported_so_far(api, orders, start_model):
    model = start_model(
        ORDERS_CALL,
        ScriptedResponse("The total is 1", is_stream_interrupted=True),
        provider="anthropic",
    )
    http_response = post_turn(api, model, ORDERS, stream=True)

    usage = parse_sse_events(http_response.text)[-1]["response"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (11 + 11, 7 + 1)
    model_calls = wait_for_trace(api, http_response, model_calls=2)["model_calls"]
    counts = {
        (model_call["outcome"], model_call["input_tokens"], model_call["output_tokens"])
        for model_call in model_calls
    }
    assert counts == {("ok", 11, 7), ("error", 11, 1)}


@parametrize_stream
@parametrize_provider
def test_only_the_truncated_message_item_is_incomplete(api, orders, start_model, provider, stream):
    model_responses = (
        ScriptedResponse("Checking.", ORDERS_CALL.calls),
        ScriptedResponse("The total is 1", is_truncated=True),
    )
    http_response = post_turn(
        api, start_model(*model_responses, provider=provider), ORDERS, stream=stream
    )

    response = (
        parse_sse_events(http_response.text)[-1]["response"] if stream else http_response.json()
    )
    statuses = [item["status"] for item in response["output"]]
    assert statuses == ["completed", "completed", "incomplete"]
    assert api.get(f"/responses/{response['id']}").json()["output"] == response["output"]
    if stream:
        done_events = [
            e
            for e in parse_sse_events(http_response.text)
            if e["type"] == "response.output_item.done"
        ]
        assert [event["item"] for event in done_events] == response["output"]
