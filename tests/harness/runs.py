"""Test helpers that start runs and wait for them."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

from sidelane_contracts.schedules import Schedule
from tests.harness.polling import wait_until


def post_background(api, tool="api__t", arguments=None, variables=None, key=None):
    body = {"arguments": arguments, "tool_variables": variables, "background": True}
    return api.post(
        f"/tools/{tool}/call", json=body, headers={"Idempotency-Key": key} if key else {}
    )


def assert_accepted(response):
    assert response.status_code == 202, response.text
    return response.json()


def submit_run(*arguments, **options):
    return assert_accepted(post_background(*arguments, **options))


def wait_for_run(api, run):
    def get_ended_run():
        current_run = api.get(f"/runs/{run['id']}", params={"wait": 5}).json()
        return current_run["ended_at"] and current_run

    return wait_until(get_ended_run, timeout=60)


def wait_for_schedule_runs(api, schedule, count):
    """Wait until `schedule` has `count` runs, and return them oldest first."""

    def get_runs():
        runs = api.get(f"/schedules/{schedule['id']}/runs").json()["data"]
        return len(runs) >= count and runs[::-1]

    return wait_until(get_runs)


def make_future_time(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def make_due(stack, schedule, seconds_ago=0):
    """Move the stored due time of `schedule`, since cron triggers at most once a minute."""
    due = make_future_time(-seconds_ago)
    stack.db.schedules.update_one(
        {"_id": schedule["id"]}, {"$set": {"next_run_at": due, "wake_at": due}}
    )


def edit_stored_request(stack, api, schedule_id, edit_request):
    """Store a schedule in plaintext without validation, after `edit_request` has changed it."""
    view = api.get(f"/schedules/{schedule_id}").raise_for_status().json()
    del view["request"]["tool_variables"]
    edit_request(view["request"])
    text = Schedule(**{name: view[name] for name in Schedule.model_fields}).model_dump_json()
    stack.db.schedules.update_one({"_id": schedule_id}, {"$set": {"text": text}})


class BlockingHandler:
    """An upstream handler that blocks its requests until `unblock()`."""

    def __init__(self):
        self._unblocked = threading.Event()
        self.unblock = self._unblocked.set
        self.blocked_count = 0

    async def __call__(self, request):
        self.blocked_count += 1
        try:
            while not self._unblocked.is_set():
                await asyncio.sleep(0.02)
        finally:
            self.blocked_count -= 1
        return {"ok": True}
