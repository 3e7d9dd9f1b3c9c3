"""Runs that stay queued: a service is unavailable, capacity is exhausted, or a worker stopped."""

from itertools import pairwise

import pytest

from tests.harness.api import (
    VALUES,
    assert_created,
    assert_rejected,
    build_orders_connector,
    create_connector,
    create_key_client,
)
from tests.harness.runs import BlockingHandler, post_background, submit_run, wait_for_run

POST = {"method": "POST"}


@pytest.fixture(scope="module")
def keyless_stack(start_module_stack):
    settings = {
        "SIDELANE_ENCRYPTION_KEYS": "",
        "SIDELANE_RUN_CONCURRENCY": 4,
        "SIDELANE_MAX_OPEN_RUNS": 6,
        "SIDELANE_DRAIN_SECONDS": 0.5,
        "SIDELANE_RUN_RETENTION_DAYS": 2,
    }
    return start_module_stack(["gateway", "scheduler", "dispatch", "vault"], settings)


@pytest.fixture
def api(keyless_stack):
    for service in "scheduler", "dispatch":
        keyless_stack.start(service)
    return keyless_stack.create_organization_client()


def test_secret_is_rejected_without_an_encryption_key(keyless_stack, api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    for key in None, "k":
        assert_rejected(post_background(api, "api__orders", {}, VALUES, key), 503)
    request = {"tool": "api__orders", "tool_variables": VALUES}
    assert_rejected(api.post("/schedules", json={"cron": "0 0 * * *", "request": request}), 503)
    assert api.get("/runs").json()["data"] == api.get("/schedules").json()["data"] == []


def test_without_an_encryption_key_plain_values_work(keyless_stack, api, upstream):
    variables = {"type": "object", "properties": {"region": {"type": "string"}}}
    create_connector(api, upstream.url + "/{@region}", call_variables=variables)
    run = wait_for_run(api, submit_run(api, variables={"region": "eu"}, key="k"))
    assert run["result"]["structured_content"]["raw_path"] == "/eu"
    assert "values" not in keyless_stack.db.runs.find_one(run["id"])
    assert_rejected(post_background(api, variables={"region": "us"}, key="k"), 409)


def test_one_organization_cannot_exhaust_the_worker_or_the_queue(
    keyless_stack, api, upstream, wait_until
):
    upstream.on("/slow", gate := BlockingHandler())
    create_connector(api, upstream.url + "/slow")
    runs = [submit_run(api, key=str(number)) for number in range(6)]
    wait_until(lambda: gate.blocked_count == 2)
    assert post_background(api).headers["retry-after"]
    assert_rejected(post_background(api), 429)
    assert submit_run(api, key="0")["id"] == runs[0]["id"]

    other = keyless_stack.create_organization_client()
    create_connector(other, upstream.url)
    assert wait_for_run(other, submit_run(other))["status"] == "completed"
    assert gate.blocked_count == 2
    gate.unblock()
    assert {wait_for_run(api, run)["status"] for run in runs} == {"completed"}


def test_run_uses_the_permissions_of_its_key_at_start_time(keyless_stack, api, upstream):
    create_connector(api, upstream.url)
    revoked, narrowed = create_key_client(keyless_stack, api), create_key_client(keyless_stack, api)
    keyless_stack.stop("scheduler")
    runs = [submit_run(revoked), submit_run(narrowed), submit_run(api)]
    api.delete(f"/keys/{revoked.record['id']}")
    api.patch(f"/keys/{narrowed.record['id']}", json={"policy": {"tools": ["other"]}})
    api.post(f"/runs/{runs[2]['id']}/cancel")
    keyless_stack.start("scheduler")

    assert [wait_for_run(api, run)["error"]["code"] for run in runs[:2]] == [
        "unauthenticated",
        "forbidden",
    ]
    assert wait_for_run(api, runs[2])["started_at"] is None
    assert upstream.requests == []


def test_post_stays_queued_while_its_service_is_unavailable(
    keyless_stack, api, upstream, wait_until
):
    create_connector(api, upstream.url, request=POST)
    keyless_stack.stop("dispatch")
    run = submit_run(api)
    wait_until(lambda: keyless_stack.db.runs.find_one(run["id"]).get("attempts", 0) >= 2)
    keyless_stack.start("dispatch")
    assert wait_for_run(api, run)["status"] == "completed"
    assert len(upstream.requests) == 1


def test_worker_without_nats_consumes_no_attempts(keyless_stack, api, upstream, wait_until):
    create_connector(api, upstream.url, request=POST)
    keyless_stack.kill("nats")
    try:
        run = submit_run(api)
        # Workers poll for runs once a second.
        assert api.get(f"/runs/{run['id']}?wait=1.3").json()["status"] == "queued"
        assert "attempts" not in keyless_stack.db.runs.find_one(run["id"])
    finally:
        keyless_stack.start("nats")
    assert wait_for_run(api, run)["status"] == "completed"
    wait_until(lambda: api.get("/status").json()["encrypts"] is False)


def test_get_is_repeated_after_a_worker_stops_but_post_is_not(
    keyless_stack, api, upstream, wait_until
):
    upstream.default = gate = BlockingHandler()
    create_connector(api, upstream.url, "get")
    create_connector(api, upstream.url, "post", request=POST)
    get, post = submit_run(api, "api__get"), submit_run(api, "api__post")
    wait_until(lambda: gate.blocked_count == 2)
    keyless_stack.stop("scheduler")
    gate.unblock()
    keyless_stack.start("scheduler")

    assert wait_for_run(api, get)["status"] == "completed"
    assert wait_for_run(api, post)["error"]["code"] == "outcome_unknown"
    assert sorted(request.method for request in upstream.requests) == ["GET", "GET", "POST"]


def test_ended_runs_are_removed_after_the_retention_period(
    keyless_stack, api, upstream, wait_until
):
    upstream.default = lambda request: "x" * 100_000
    create_connector(api, upstream.url)
    run = wait_for_run(api, submit_run(api))
    for name in "runs", "run_parts":
        assert (
            keyless_stack.db[name].index_information()["ended_at_1"]["expireAfterSeconds"]
            == 172_800
        )
    ended_at = keyless_stack.db.runs.find_one(run["id"])["ended_at"]
    chunks = keyless_stack.db.run_parts
    wait_until(lambda: (chunks.find_one({"run": run["id"]})["ended_at"] - ended_at).days == 0)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_cancelling_a_run_cancels_its_descendants(keyless_stack, api, upstream, is_interrupted):
    upstream.default = gate = BlockingHandler()
    create_connector(api, upstream.url)
    runs = [submit_run(api) for _ in range(4)]
    if is_interrupted:
        api.post(f"/runs/{runs[0]['id']}/cancel")
    for parent, child in pairwise(runs[:3]):
        keyless_stack.db.runs.update_one({"_id": child["id"]}, {"$set": {"parent": parent["id"]}})
    api.post(f"/runs/{runs[0]['id']}/cancel")
    gate.unblock()
    assert [wait_for_run(api, run)["status"] for run in runs] == ["cancelled"] * 3 + ["completed"]
