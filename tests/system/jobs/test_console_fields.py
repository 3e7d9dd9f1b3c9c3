"""Time zones, names, durations and the fields that tell a client which actions to offer."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness.forms import (
    build_field,
    build_subform,
    call_form_tool,
    create_user_client,
    make_unique_name,
)
from tests.harness.jobs import (
    create_tool_form,
    format_future_time,
    launch_form_job,
    run_job,
    wait_for_job,
)


@pytest.fixture
def add_tool_form(admin, add_form, upstream):
    return lambda *fields, **options: create_tool_form(
        admin, add_form, upstream, *fields, **options
    )


def list_actions(client, job_id):
    job = client.get(f"/api/v2/job/{job_id}").json()
    return {name.removeprefix("may_") for name in job if name.startswith("may_") and job[name]}


def test_schedule_has_a_time_zone(admin, add_tool_form):
    fields = {"form": add_tool_form(), "name": make_unique_name("s"), "cron": "0 9 1 1 *"}
    schedule = call_form_tool(admin, "create_schedule", **fields, timezone="Asia/Tokyo")
    assert datetime.fromisoformat(schedule["nextRun"]).astimezone(UTC).hour == 0
    path = f"/api/v2/schedule/{schedule['id']}"
    assert admin.put(path, json={"cron": "0 10 1 1 *"}).json()["timezone"] == "Asia/Tokyo"
    next_run = admin.put(path, json={"timezone": "UTC"}).json()["next_run"]
    assert datetime.fromisoformat(next_run).astimezone(UTC).hour == 10
    response = admin.put(path, json={"timezone": "Mars/Olympus"})
    assert response.status_code == 400
    assert response.json()["details"]["errors"][0]["field"] == "timezone"
    assert admin.delete(path).status_code == 200


def test_name_conflicts_only_with_a_visible_schedule(stack, operator, add_tool_form):
    name, other_user = make_unique_name("tonight"), create_user_client(stack)
    fields = {"form": add_tool_form(), "name": name, "run_at": format_future_time(86_400)}
    first = call_form_tool(operator, "plan_job", **fields)
    second = call_form_tool(other_user, "plan_job", **fields)
    assert (first["name"], second["name"]) == (name, f"{name} ({other_user.username})")
    for client, planned_run in (operator, first), (other_user, second):
        assert call_form_tool(client, "plan_job", **fields)["code"] == "conflict"
        response = client.put(f"/api/v2/schedule/{planned_run['id']}", json={"name": name})
        assert response.json()["name"] == planned_run["name"]
    call_form_tool(operator, "delete_schedule", id=first["id"])
    call_form_tool(other_user, "delete_schedule", id=second["id"])


def test_form_filter_ignores_case_and_is_not_a_pattern(operator, add_tool_form):
    form = add_tool_form()
    run_job(operator, form)
    for text, expected_count in (form.upper(), 1), (form[:-1], 0), (".*", 0), ("\0", 0):
        assert operator.get("/api/v2/job", params={"form": text}).json()["count"] == expected_count


def test_each_approval_is_decided_by_index_and_is_not_part_of_the_duration(
    stack, admin, operator, add_form, add_tool_form
):
    tool = call_form_tool(admin, "get_form", name=add_tool_form())["tool"]
    step = {"name": "only", "type": "tool", "tool": tool, "approval": {}}
    form = add_form(type="multistep", steps=[step], approval={})
    job_id = launch_form_job(operator, form)
    path = f"/api/v2/job/{job_id}"
    for approval_index in 0, 1:
        assert wait_for_job(operator, job_id)["status"] == "approve"
        job = stack.db.jobs.find_one({"_id": job_id})
        backdated = {name: job[name] - timedelta(hours=1) for name in ("start", "waiting_since")}
        stack.db.jobs.update_one({"_id": job_id}, {"$set": backdated})
        assert admin.get(path).json()["approval_index"] == approval_index
        stale_body = {"approval_index": approval_index - 1}
        assert admin.post(f"{path}/approve", json=stale_body).status_code == 409
        assert admin.post(f"{path}/approve", json={"approval_index": approval_index}).is_success
    job = wait_for_job(operator, job_id)
    assert job["status"] == "success"
    assert 0 < job["duration_ms"] < 3_600_000

    rejected_id = launch_form_job(operator, form)
    assert list_actions(operator, rejected_id) == {"abort"}
    assert admin.post(f"/api/v2/job/{rejected_id}/reject").is_success
    assert wait_for_job(operator, rejected_id)["duration_ms"] is None


def test_job_lists_the_actions_that_would_succeed(stack, operator, add_tool_form):
    step = build_subform(make_unique_name("step"), build_field("host"))
    plain_form = add_tool_form(build_field("host"))
    for form, expected in [
        (plain_form, {"delete", "relaunch", "relaunch_with_changes"}),
        (add_tool_form(build_field("pin", "password")), {"delete", "relaunch"}),
        (
            add_tool_form(wizard=[{"subform": step["name"]}], subforms=[step]),
            {"delete", "relaunch"},
        ),
        (add_tool_form(allowRelaunch=False), {"delete"}),
    ]:
        job_id = operator.post("/api/v2/job", json={"formName": form}).json()["id"]
        wait_for_job(operator, job_id)
        assert list_actions(operator, job_id) == expected
    user = create_user_client(stack, policy={"tools": ["forms__get_job", "forms__launch_job"]})
    assert list_actions(user, run_job(user, plain_form)["id"]) == set()


def test_self_credential_is_reported_before_a_job_starts(operator, add_form):
    form = add_form(credentials={"database": "__self__"})
    [warning] = call_form_tool(operator, "resolve_field", form=form)["warnings"]
    assert "`credentials` uses the credential __self__" in warning
    result = call_form_tool(operator, "launch_job", form=form)
    assert result["code"] == "unsupported"
    assert "__self__" in result["message"]
