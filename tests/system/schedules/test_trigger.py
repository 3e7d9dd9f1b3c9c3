from datetime import datetime

import pytest

from tests.harness.api import (
    STRING,
    assert_created,
    assert_rejected,
    build_object_schema,
    create_connector,
)
from tests.harness.runs import (
    BlockingHandler,
    assert_accepted,
    edit_stored_request,
    make_due,
    make_future_time,
    wait_for_run,
    wait_for_schedule_runs,
)

YEARLY = "0 0 1 1 *"


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "scheduler", "scheduler", "dispatch", "vault"])


@pytest.fixture
def schedule(api, upstream):
    create_connector(
        api, upstream.url, request={"method": "POST"}, parameters=build_object_schema(n=STRING)
    )

    def create_schedule(n="", **fields):
        request = {"tool": "api__t", "arguments": {"n": n}}
        return assert_created(api.post("/schedules", json={"request": request, **fields}))

    return create_schedule


def wait_until_advanced(api, schedule, wait_until):
    """Wait until `schedule` has advanced past its due time, and return its view."""

    def get_advanced_view():
        view = api.get(f"/schedules/{schedule['id']}").json()
        due_at = view["next_run_at"]
        return (due_at is None or datetime.fromisoformat(due_at) > make_future_time(0)) and view

    return wait_until(get_advanced_view)


def test_two_replicas_create_one_run_per_due_time(api, upstream, schedule, wait_until):
    due_at = make_future_time(1.5)
    schedules = [schedule(str(n), run_at=due_at.isoformat()) for n in range(30)]
    for created in schedules:
        run = wait_for_run(api, wait_for_schedule_runs(api, created, 1)[0])
        assert (due_at - datetime.fromisoformat(run["created_at"])).total_seconds() < 0.001
        view = wait_until_advanced(api, created, wait_until)
        assert (view["next_run_at"], view["last_run_id"]) == (None, run["id"])
    assert len(api.get("/runs").json()["data"]) == 30
    assert sorted(int(request.json()["n"]) for request in upstream.requests) == list(range(30))

    for enabled in False, True:
        view = api.patch(f"/schedules/{schedules[0]['id']}", json={"enabled": enabled}).json()
        assert view["next_run_at"] is None


def test_replica_crash_after_submitting_the_run_causes_no_duplicate(
    stack, api, schedule, wait_until
):
    yearly = schedule(cron=YEARLY)
    make_due(stack, yearly)
    wait_for_run(api, wait_for_schedule_runs(api, yearly, 1)[0])
    wait_until_advanced(api, yearly, wait_until)
    due_at = stack.db.schedules.find_one(yearly["id"])["last_due"]
    api.patch(f"/schedules/{yearly['id']}", json={"request": {"tool": "api__t"}})
    stack.db.schedules.update_one(
        {"_id": yearly["id"]}, {"$set": {"next_run_at": due_at, "wake_at": due_at}}
    )
    wait_until_advanced(api, yearly, wait_until)
    assert len(wait_for_schedule_runs(api, yearly, 1)) == 1


def test_schedule_runs_once_after_downtime(stack, api, schedule, wait_until):
    yearly = schedule(cron=YEARLY)
    make_due(stack, yearly, seconds_ago=5 * 365 * 86400)
    assert wait_until_advanced(api, yearly, wait_until)["next_run_at"] == yearly["next_run_at"]
    assert len(wait_for_schedule_runs(api, yearly, 1)) == 1


def test_second_run_is_queued_and_third_is_skipped(stack, api, upstream, schedule, wait_until):
    upstream.default = gate = BlockingHandler()
    yearly = schedule(cron=YEARLY)
    for _ in range(3):
        make_due(stack, yearly)
        wait_until_advanced(api, yearly, wait_until)
        wait_until(lambda: gate.blocked_count)
    first, second, third = wait_for_schedule_runs(api, yearly, 3)
    assert wait_for_run(api, third)["error"]["code"] == "skipped"
    assert_rejected(api.post(f"/schedules/{yearly['id']}/runs"), 409)
    assert api.get(f"/runs/{second['id']}?wait=1").json()["status"] == "queued"

    gate.unblock()
    first, second = wait_for_run(api, first), wait_for_run(api, second)
    assert first["status"] == second["status"] == "completed"
    assert datetime.fromisoformat(first["ended_at"]) <= datetime.fromisoformat(second["started_at"])


def test_runs_overlap_where_the_schedule_allows_it(api, upstream, schedule, wait_until):
    upstream.default = gate = BlockingHandler()
    paused = schedule(cron=YEARLY, allow_overlap=True, enabled=False)
    runs = [
        assert_accepted(
            api.post(f"/schedules/{paused['id']}/runs", headers={"Idempotency-Key": key})
        )
        for key in "abca"
    ]
    wait_until(lambda: gate.blocked_count == 3)
    gate.unblock()
    assert runs[0]["id"] == runs[3]["id"]
    assert len(wait_for_schedule_runs(api, paused, 3)) == 3


def test_deleting_a_schedule_cancels_its_queued_run(api, upstream, schedule, wait_until):
    upstream.default = gate = BlockingHandler()
    path = f"/schedules/{schedule(cron=YEARLY)['id']}"
    running = assert_accepted(api.post(f"{path}/runs"))
    wait_until(lambda: gate.blocked_count)
    queued = assert_accepted(api.post(f"{path}/runs"))
    api.delete(path)
    gate.unblock()
    assert [wait_for_run(api, run)["status"] for run in (running, queued)] == [
        "completed",
        "cancelled",
    ]


def test_request_that_can_no_longer_run_is_recorded_as_a_failed_run(stack, api, schedule):
    yearly = schedule(cron=YEARLY)
    # Stored data may reference a deleted tool, although the API rejects that deletion.
    edit_stored_request(stack, api, yearly["id"], lambda each: each.update(tool="api__deleted"))
    make_due(stack, yearly)
    assert (
        wait_for_run(api, wait_for_schedule_runs(api, yearly, 1)[0])["error"]["code"] == "not_found"
    )
