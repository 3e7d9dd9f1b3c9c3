import pytest
from aiohttp import web

from tests.harness.api import assert_created, build_orders_connector
from tests.harness.runs import (
    BlockingHandler,
    make_due,
    submit_run,
    wait_for_run,
    wait_for_schedule_runs,
)


@pytest.fixture
def values(leaks):
    return {
        "account_id": leaks.create_canary("account"),
        "customer_token": leaks.create_canary("token"),
    }


def test_values_are_encrypted_while_a_run_is_open_and_deleted_when_it_ends(
    stack, api, upstream, leaks, values, wait_until
):
    gate = BlockingHandler()

    async def echo_authorization(request):
        await gate(request)
        status = int(request.query["status"])
        return web.Response(status=status, text=request.headers["Authorization"])

    upstream.default = echo_authorization
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    runs = [
        submit_run(
            api, "api__orders", {"status": status}, values, key=leaks.create_canary("idempotency")
        )
        for status in ("200", "400", "202")
    ]
    wait_until(lambda: gate.blocked_count == 3)
    ciphertexts = [stack.db.runs.find_one(run["id"])["values"]["sealed"] for run in runs]
    assert all(text.startswith("v1.") for text in ciphertexts)

    api.post(f"/runs/{runs[2]['id']}/cancel")
    gate.unblock()
    views = [wait_for_run(api, run) for run in runs]
    assert [view["status"] for view in views] == ["completed", "failed", "cancelled"]
    for run, ciphertext in zip(runs, ciphertexts, strict=True):
        document = stack.db.runs.find_one(run["id"])
        assert not {"values", "input", "progress"} & document.keys()
        assert ciphertext not in str(document)
    leaks.assert_no_leaks(also={"replies": [runs, views, api.get("/runs").text]})


def test_schedule_stores_its_values_encrypted(stack, api, upstream, leaks, values):
    upstream.default = lambda request: request.headers["Authorization"]
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    body = {"cron": "0 0 1 1 *", "request": {"tool": "api__orders", "tool_variables": values}}
    schedule = assert_created(api.post("/schedules", json=body))
    invalid_response = api.post("/schedules", json=body | {"cron": values["customer_token"]})
    make_due(stack, schedule)
    run = wait_for_run(api, wait_for_schedule_runs(api, schedule, 1)[0])

    assert upstream.requests[0].headers["Authorization"] == f"Bearer {values['customer_token']}"
    assert values["customer_token"] not in str(schedule) + api.get("/schedules").text
    leaks.assert_no_leaks(also={"replies": [run, invalid_response.text]})
