"""Schedules whose request is a turn or a workflow."""

from tests.harness.api import (
    STRING,
    VALUES,
    assert_created,
    assert_rejected,
    build_orders_connector,
)
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.runs import make_future_time, wait_for_run, wait_for_schedule_runs

EXPECTED_REQUEST = ("/v1/accounts/A-10442/orders", f"Bearer {VALUES['customer_token']}")


def post_due_schedule(api, request):
    return api.post(
        "/schedules", json={"run_at": make_future_time(0).isoformat(), "request": request}
    )


def test_scheduled_turn_sends_variables_to_tools_and_not_to_the_model(api, upstream, start_model):
    upstream.default = lambda request: "two orders"
    model = start_model(ScriptedResponse(calls=[("api__orders", {})]), "You have two.")
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    tools = [{"type": "tool", "name": "api__orders"}]
    request = {"model": model.name, "input": "Orders?", "tools": tools, "tool_variables": VALUES}
    schedule = assert_created(post_due_schedule(api, request))
    run = wait_for_run(api, wait_for_schedule_runs(api, schedule, 1)[0])

    assert list(schedule["tool_variable_secrets"]) == ["customer_token"]
    assert run["status"] == "completed"
    assert "You have two." in api.get(f"/responses/{run['id']}").text
    assert [
        (received.path, received.headers["Authorization"]) for received in upstream.requests
    ] == [EXPECTED_REQUEST]
    assert not any(value in model.received_text for value in VALUES.values())
    assert assert_rejected(post_due_schedule(api, request | {"model": "absent"}))[0].startswith(
        "request"
    )


def test_a_scheduled_workflow_passes_a_secret_to_its_step(api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    workflow = {
        "name": "w",
        "parameters": {"type": "object", "properties": {"status": STRING}},
        "steps": [{"id": "a", "tool": "api__orders", "arguments": {"status": "{status}"}}],
    }
    assert_created(api.post("/workflows", json=workflow))
    request = {"workflow": "w", "input": {"status": "open"}, "variables": VALUES}
    schedule = assert_created(post_due_schedule(api, request))

    assert schedule["request"]["variables"] == {"account_id": "A-10442"}
    assert wait_for_run(api, wait_for_schedule_runs(api, schedule, 1)[0])["status"] == "completed"
    assert [
        (received.path, received.headers["Authorization"]) for received in upstream.requests
    ] == [EXPECTED_REQUEST]
    assert (
        assert_rejected(post_due_schedule(api, request | {"input": {"status": 1}}))[0]
        == "request.input"
    )
    assert (
        assert_rejected(post_due_schedule(api, request | {"workflow": "absent"}))[0]
        == "request.workflow"
    )
