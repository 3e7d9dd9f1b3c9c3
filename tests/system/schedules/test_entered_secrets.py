"""Values in `tool_variable_secrets` whose names no tool declares secret."""

import pytest

from tests.harness.api import assert_rejected, create_connector
from tests.harness.composite_tools import build_string_schema, create_record, wait_for_accepted_run
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results

IS_SET = {"has_value": True}


@pytest.fixture
def model(api, upstream, start_model):
    """The model of the agent `a`, which repeats the result of a tool that echoes `code`."""
    upstream.default = lambda request: f"received {request.headers['x-code']}"
    request = {"headers": {"X-Code": "{@code}"}}
    create_connector(api, upstream.url, request=request, call_variables=build_string_schema("code"))
    model = start_model(
        lambda body: (
            next(iter(extract_tool_results(body)), None) or build_tool_call_response("api__t")
        )
    )
    create_record(api, "agents", name="a", model=model.name, tools=["api__t"])
    return model


def create_schedule(api, request, secret):
    body = {"request": request, "tool_variable_secrets": {"code": secret}}
    return create_record(api, "schedules", name="s", cron="0 0 1 1 *", **body)


@pytest.mark.parametrize(
    "scheduled_request",
    [{"tool": "api__t"}, {"workflow": "w"}, {"agent": {"name": "a"}, "input": "Go."}],
)
def test_schedule_secret_does_not_leak(api, upstream, model, leaks, scheduled_request):
    secret = leaks.create_canary()
    create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": "api__t"}])
    schedule = create_schedule(api, scheduled_request, secret)
    run = wait_for_accepted_run(api, api.post("/schedules/s/runs"))
    assert run["status"] == "completed"
    assert "received" in str(run)
    assert upstream.requests[0].headers["x-code"] == secret
    leaks.assert_no_leaks(also={"schedule": schedule, "run": run, "model": model.received_text})


def test_scenario_and_evaluation_secrets_do_not_leak(api, upstream, model, leaks):
    stored_secret, run_secret = leaks.create_canary(), leaks.create_canary()
    create_record(api, "eval_suites", name="s", agent="a")
    path, fields = "eval_suites/s/scenarios", {"input": "Go.", "expect": {"contains": "received"}}
    create_record(api, path, name="own", tool_variable_secrets={"code": stored_secret}, **fields)
    create_record(api, path, name="shared", **fields)
    scenario = api.patch(f"/{path}/own", json=api.get(f"/{path}/own").json()).json()
    assert scenario["tool_variable_secrets"] == {"code": IS_SET}
    duplicate = api.patch(f"/{path}/own", json={"tool_variables": {"code": "plain"}})
    assert assert_rejected(duplicate)[0] == "tool_variable_secrets"

    body = {"tool_variable_secrets": {"code": run_secret}}
    run = wait_for_accepted_run(api, api.post("/eval_suites/s/runs", json=body))
    assert run["result"]["passed"] == 2
    assert {request.headers["x-code"] for request in upstream.requests} == {
        stored_secret,
        run_secret,
    }
    leaks.assert_no_leaks(also={"scenario": scenario, "run": run, "model": model.received_text})


def test_secret_cannot_be_renamed_but_can_become_plain(api, model):
    create_schedule(api, {"tool": "api__t"}, "a-long-secret")
    renamed = {"tool_variable_secrets": {"code": None, "other": {"$keep": True}}}
    assert (
        "other has no stored secret" in assert_rejected(api.patch("/schedules/s", json=renamed))[1]
    )
    request = {"tool": "api__t", "tool_variables": {"code": "plain"}}
    body = {"request": request, "tool_variable_secrets": {"code": None}}
    schedule = api.patch("/schedules/s", json=body).json()
    assert (schedule["request"], schedule["tool_variable_secrets"]) == (request, {})
