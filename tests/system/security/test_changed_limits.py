"""A deployment can set other limits."""

import pytest

from tests.harness.api import (
    SECRET,
    STRING,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.forms import call_form_tool, create_user_client
from tests.harness.runs import make_future_time

LIMITS = {
    "SIDELANE_MAX_VARIABLES": 3,
    "SIDELANE_MAX_VARIABLES_BYTES": 15_000,
    "SIDELANE_MAX_VARIABLE_CHARS": 10_000,
    "SIDELANE_MAX_PLAIN_VARIABLE_CHARS": 5,
    "SIDELANE_MAX_FORM_SCHEDULES": 2,
}


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "dispatch", "scheduler", "forms"], LIMITS)


def test_configured_variable_limits_are_enforced(api, upstream):
    request = {"method": "POST", "body": {"plain": "{@plain}", "token": "{@token}"}}
    create_connector(
        api,
        upstream.url,
        request=request,
        call_variables=build_object_schema(plain=STRING, token=SECRET),
    )
    max_variables = {"plain": "12345", "token": "t" * 10_000, "unused": "123456"}
    call_tool_ok(api, variables=max_variables)
    assert upstream.requests[0].json() == {"plain": "12345", "token": max_variables["token"]}

    for change, field, limit in [
        ({"fourth": 1}, "tool_variables", "3 names"),
        ({"unused": "u" * 5000}, "tool_variables", "15000 bytes"),
        ({"token": "t" * 10_001}, "tool_variables", "10000 characters"),
        ({"plain": "123456"}, "tool_variables.plain", "5 characters"),
    ]:
        error_field, message = assert_rejected(post_call(api, variables=max_variables | change))
        assert (error_field, limit in message) == (field, True)
    assert len(upstream.requests) == 1


def test_a_user_can_plan_a_limited_number_of_runs(stack, add_form):
    form, (ann, bob) = add_form(), (create_user_client(stack) for _ in range(2))

    def plan_job(user, name):
        return call_form_tool(user, "plan_job", form=form, name=name, run_at="2099-01-01T00:00:00Z")

    assert "id" in plan_job(ann, "first") and "id" in plan_job(ann, "second")
    rejection = plan_job(ann, "third")
    assert (rejection["code"], "may have 2" in rejection["message"]) == ("conflict", True)
    assert "id" in plan_job(bob, "other")

    fired = {"next_run_at": None, "wake_at": None, "last_due": make_future_time(-7200)}
    stack.db.schedules.update_one({"name": "first"}, {"$set": fired})
    assert "id" in plan_job(ann, "third")
    schedules = call_form_tool(ann, "list_schedules")["schedules"]
    assert [entry["name"] for entry in schedules] == ["second", "third"]
