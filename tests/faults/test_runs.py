"""A thousand runs on two schedulers, while workers are killed and NATS loses its data."""

import asyncio
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.api import SECRET, build_object_schema, create_connector
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.runs import BlockingHandler, submit_run, wait_for_run

pytestmark = pytest.mark.timing

RUNS = 1000
SERVICES = ["gateway", "scheduler", "scheduler", "dispatch", "vault"]
SETTINGS = {
    "SIDELANE_RUN_LEASE_SECONDS": 5,
    "SIDELANE_RUN_CONCURRENCY": 32,
    "SIDELANE_LOG_LEVEL": "INFO",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.mark.timeout(400)
def test_every_run_ends_and_no_post_is_sent_twice(start_stack, upstream, wait_until):
    stack, rng = start_stack(SERVICES, SETTINGS), random.Random(5)
    api, response_limit, response_count = stack.create_organization_client(), 0, 0

    async def handle_request(request):
        """Block after `response_limit` responses, so that each kill interrupts calls."""
        nonlocal response_count
        while response_count >= response_limit:
            await asyncio.sleep(0.05)
        response_count += 1
        return "done"

    upstream.default = handle_request
    create_connector(
        api,
        upstream.url,
        parameters=build_object_schema("n", n={"type": "integer"}),
        request={"method": "POST", "headers": {"X-Token": "{@token}"}},
        call_variables=build_object_schema("token", token=SECRET),
        timeout_seconds=120,
    )

    def submit_numbered_run(n):
        return submit_run(api, "api__t", {"n": n}, {"token": f"token-of-{n}"})["id"]

    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(submit_numbered_run, range(RUNS)))

    def count_runs(*statuses):
        return stack.db.runs.count_documents({"status": {"$in": statuses}})

    for kill_index, kill_threshold in enumerate(sorted(rng.sample(range(50, RUNS - 100), 5))):
        response_limit = kill_threshold + 20
        # Not ended runs: a dead worker's calls count too, and end only once a worker has capacity.
        wait_until(lambda kill_threshold=kill_threshold: response_count >= kill_threshold, 60)
        target = "dispatch" if kill_index == 3 else rng.choice(["scheduler.1", "scheduler.2"])
        stack.kill(target)
        if kill_index == 2:
            stack.kill("nats")
            shutil.rmtree(stack.nats_store)
            stack.start("nats")
        stack.start(target)
    response_limit = 2 * RUNS
    wait_until(lambda: count_runs("queued", "running") == 0, 90)

    request_counts = Counter(request.json()["n"] for request in upstream.requests)
    assert max(request_counts.values()) == 1
    assert all(r.headers["X-Token"] == f"token-of-{r.json()['n']}" for r in upstream.requests)
    runs = {run["id"]: run for run in api.get("/runs?limit=1000").json()["data"]}
    outcomes = [(runs[id_]["error"] or {"code": "ok"})["code"] for id_ in ids]
    assert set(outcomes) == {"ok", "outcome_unknown"}
    assert all(n in request_counts for n, outcome in enumerate(outcomes) if outcome == "ok")
    # Only in-flight calls are lost: at most 32 per kill, and more if a starved lease expires.
    assert outcomes.count("ok") > RUNS // 2
    assert stack.db.runs.count_documents({"values": {"$exists": True}}) == 0


def test_a_dead_workers_run_does_not_wait_behind_the_queue(start_stack, upstream, wait_until):
    settings = SETTINGS | {"SIDELANE_RUN_LEASE_SECONDS": 2, "SIDELANE_RUN_CONCURRENCY": 1}
    stack = start_stack(["gateway", "scheduler", "dispatch", "vault"], settings)
    api = stack.create_organization_client()
    gate = upstream.default = BlockingHandler()
    create_connector(api, upstream.url, request={"method": "POST"}, timeout_seconds=120)
    first, *_, last = (submit_run(api) for _ in range(10))
    wait_until(lambda: gate.blocked_count)
    stack.kill("scheduler")
    stack.start("scheduler")

    def get_ready_at(run):
        return stack.db.runs.find_one(run["id"]).get("ready_at")

    wait_until(lambda: not get_ready_at(first) or get_ready_at(first) < get_ready_at(last))
    gate.unblock()
    first, last = wait_for_run(api, first), wait_for_run(api, last)
    assert first["error"]["code"] == "outcome_unknown"
    assert first["ended_at"] < last["ended_at"]


def test_a_run_that_cannot_resume_is_abandoned_when_its_worker_dies(
    start_stack, start_model, wait_until
):
    stack = start_stack(["gateway", "turns", "vault"], SETTINGS)
    api, model = (
        stack.create_organization_client(),
        start_model(ScriptedResponse(release_event=threading.Event()), on=stack),
    )
    run = api.post("/responses", json={"model": model.name, "input": "Hi", "background": True})
    wait_until(lambda: model.requests)
    stack.kill("turns")
    stack.start("turns")
    assert wait_for_run(api, run.json())["error"]["code"] == "abandoned"
    assert len(model.requests) == 1
