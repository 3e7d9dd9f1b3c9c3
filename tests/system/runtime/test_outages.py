"""Services that stop, die, or run as several replicas."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.harness.api import (
    assert_rejected,
    call_tool_ok,
    create_connector,
    create_key_client,
    get_result_text,
    post_call,
)

pytestmark = pytest.mark.timing

BEARER = {"type": "bearer", "token": "fake-key-0001"}


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "gateway", "dispatch", "vault", "audit"])


def create_second_gateway_client(stack, client):
    return stack.create_client(client.key, base_url=stack.urls[1])


def test_call_is_rejected_until_dispatch_restarts(stack, api, upstream):
    create_connector(api, upstream.url)
    stack.stop("dispatch")
    assert assert_rejected(post_call(api), 503)[1] == "The dispatch service is not running."
    stack.start("dispatch")
    assert not call_tool_ok(api)["is_error"]
    assert len(upstream.requests) == 1


def test_stopping_service_drains_in_flight_calls(stack, api, upstream, wait_until):
    async def respond_slowly(_):
        await asyncio.sleep(1)
        return "done"

    upstream.default = respond_slowly
    create_connector(api, upstream.url)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(call_tool_ok, api)
        wait_until(lambda: upstream.requests)
        stack.stop("dispatch")
        stack.start("dispatch")
    assert get_result_text(result.result()) == "done"


def test_call_whose_service_is_killed_has_an_unknown_outcome(stack, api, upstream, wait_until):
    upstream.default = lambda _: asyncio.sleep(60)
    create_connector(api, upstream.url, request={"method": "POST"}, timeout_seconds=120)
    with ThreadPoolExecutor() as pool:
        response = pool.submit(post_call, api)
        wait_until(lambda: upstream.requests)
        stack.kill("dispatch")
        stack.start("dispatch")
    assert (response.result().status_code, response.result().json()["code"]) == (
        502,
        "outcome_unknown",
    )
    assert len(upstream.requests) == 1


def test_warm_call_needs_no_vault_and_the_audit_catches_up(stack, api, upstream, wait_until):
    create_connector(api, upstream.url, auth=BEARER)
    call_tool_ok(api)
    stack.stop("vault")
    stack.kill("audit")
    for _ in range(20):
        assert not call_tool_ok(api)["is_error"]
    stack.start("vault")
    stack.start("audit")
    wait_until(lambda: api.get("/usage").json()["totals"]["calls"] == 21)
    assert len(api.get("/audit?type=tool.called").json()["data"]) == 21


def test_new_records_are_immediately_visible_on_another_replica(stack, api, upstream):
    for number in range(5):
        create_connector(api, upstream.url, f"t{number}")
        assert not call_tool_ok(
            create_second_gateway_client(stack, create_key_client(stack, api)), f"api__t{number}"
        )["is_error"]


def test_revocation_reaches_a_replica_without_a_broadcast(stack, api, wait_until):
    key = create_key_client(stack, api)
    assert key.get("/tools").status_code == 200

    # The same write as a gateway's, but without the broadcast.
    with stack.db.client.start_session() as session, session.start_transaction():
        counter = stack.db.revision.find_one_and_update(
            {}, {"$inc": {"revision": 1}}, session=session
        )
        marker = {"collection": "keys", "revision": counter["revision"] + 1}
        stack.db.records.replace_one({"_id": key.record["id"]}, marker, session=session)

    wait_until(lambda: key.get("/usage").status_code == 401, timeout=10)


def test_replica_reloads_after_a_database_restore(stack, api, wait_until):
    before = stack.db.revision.find_one()
    key = create_key_client(stack, api)
    assert create_second_gateway_client(stack, key).get("/tools").status_code == 200

    stack.db.records.delete_one({"_id": key.record["id"]})
    stack.db.revision.replace_one({}, before)

    for client in key, create_second_gateway_client(stack, key):
        wait_until(lambda client=client: client.get("/tools").status_code == 401)
    assert api.get("/tools").status_code == 200


def test_request_to_an_unresponsive_vault_is_retried(stack, api, upstream):
    extra_vault = stack.add_replica("vault")
    os.kill(stack.get_pid(extra_vault), signal.SIGSTOP)
    with ThreadPoolExecutor(8) as pool:
        futures = [
            pool.submit(create_connector, api, upstream.url, f"t{index}", auth=BEARER)
            for index in range(8)
        ]
        wait(futures, timeout=1)
        stack.kill(extra_vault)
    assert [future.result()["name"] for future in futures] == [f"t{index}" for index in range(8)]


def test_rate_limit_counts_the_requests_on_every_replica(stack, api, wait_until):
    key = create_key_client(stack, api, policy={"requests_per_minute": 4})
    assert [key.get("/tools").status_code for _ in range(4)] == [200] * 4
    second, statuses = create_second_gateway_client(stack, key), []
    wait_until(
        lambda: statuses.append(second.get("/tools").status_code) or 429 in statuses, interval=0.5
    )
    assert len(statuses) <= 4


def test_calls_and_audit_resume_after_nats_restarts(stack, api, upstream, wait_until):
    create_connector(api, upstream.url)
    stack.kill("nats")
    wait_until(lambda: api.get("/readyz").status_code == 503)
    assert_rejected(post_call(api), 503)
    stack.start("nats")
    wait_until(lambda: post_call(api).status_code == 200)
    wait_until(lambda: api.get("/audit?outcome=ok").json().get("data"))
