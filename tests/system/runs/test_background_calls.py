from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.harness.api import (
    VALUES,
    assert_created,
    assert_rejected,
    build_orders_connector,
    create_connector,
    create_key_client,
    post_call,
)
from tests.harness.runs import (
    BlockingHandler,
    assert_accepted,
    post_background,
    submit_run,
    wait_for_run,
)

POST = {"method": "POST"}
UNTYPED_PARAMETERS = {"type": "object", "properties": {"a": {}, "b": {}}}


def test_background_call_result_equals_the_direct_call_response(stack, api, upstream, wait_until):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    response = post_background(api, "api__orders", {"status": "open"}, VALUES | {"spare": 1})
    run = wait_for_run(api, assert_accepted(response))

    assert response.headers["location"] == f"/runs/{run['id']}"
    assert (run["status"], run["error"], run["target"]) == ("completed", None, "api__orders")
    echoed = run["result"]["structured_content"]
    assert echoed["raw_path"] == "/v1/accounts/A-10442/orders?status=open"
    assert echoed["headers"]["authorization"] == "Bearer [secret]"
    assert run["trace_id"] == run["result"]["trace_id"] == response.headers["x-trace-id"]

    def get_complete_trace():
        trace = api.get(f"/traces/{run['trace_id']}").json()
        assert {"run.queued", "run.ended"} <= {event["type"] for event in trace["events"]}
        return trace

    assert wait_until(get_complete_trace)["interpretation"]["tool_variables_ignored"] == ["spare"]


def test_invalid_call_creates_no_run(api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    assert assert_rejected(post_background(api, "api__orders", {}, {"account_id": "A"})) == (
        "tool_variables.customer_token",
        "api__orders requires customer_token.",
    )
    assert_rejected(post_background(api, "api__absent"), 404)
    response = api.post("/tools/api__orders/call", json={"background": "true"})
    assert assert_rejected(response)[0] == "background"
    assert api.get("/runs").json() == {"data": [], "next_cursor": None}


def test_upstream_failure_fails_the_run_and_stores_the_response(api, upstream):
    upstream.default = lambda request: web.Response(status=500, text="out of stock")
    create_connector(api, upstream.url, request=POST)
    run = wait_for_run(api, submit_run(api))
    assert (run["status"], run["error"]["code"]) == ("failed", "http_500")
    assert run["result"]["is_error"]
    assert "out of stock" in run["result"]["content"][0]["text"]
    assert len(upstream.requests) == 1


def test_input_and_result_may_be_larger_than_a_document(stack, api, upstream):
    upstream.default = lambda request: request.json()
    create_connector(api, upstream.url, request=POST, parameters=UNTYPED_PARAMETERS)
    arguments = {"a": "x" * 9_000_000, "b": {"$ref": "#", "$id": 1, "n": 2**70}}
    run = wait_for_run(api, submit_run(api, arguments=arguments))
    assert run["result"]["structured_content"] == arguments
    assert api.get("/runs").json()["data"][0]["result"] is None


def test_cancelling_stops_the_call_and_is_final(api, upstream, wait_until):
    upstream.default = gate = BlockingHandler()
    create_connector(api, upstream.url, request=POST)
    run = submit_run(api)
    wait_until(lambda: gate.blocked_count)
    assert api.get(f"/runs/{run['id']}?wait=0.1").json()["status"] == "running"

    assert api.post(f"/runs/{run['id']}/cancel").json()["status"] == "cancelled"
    wait_until(lambda: not gate.blocked_count)
    gate.unblock()
    finished_run = wait_for_run(api, submit_run(api))
    assert api.post(f"/runs/{finished_run['id']}/cancel").json() == finished_run
    assert wait_for_run(api, run)["status"] == "cancelled"


def test_runs_belong_to_the_key_that_submitted_them(stack, api, upstream):
    create_connector(api, upstream.url)
    owner, other = create_key_client(stack, api), create_key_client(stack, api)
    reader = create_key_client(stack, api, scopes=["read"])
    path = f"/runs/{submit_run(owner)['id']}"

    for other_client in other, stack.create_organization_client():
        assert_rejected(other_client.get(path), 404)
        assert_rejected(other_client.post(f"{path}/cancel"), 404)
        for query in {}, {"key": owner.record["id"]}:
            assert other_client.get("/runs", params=query).json()["data"] == []
    assert reader.get(path).status_code == 200
    assert_rejected(reader.post(f"{path}/cancel"), 403)
    assert api.post(f"{path}/cancel").status_code == 200


def test_the_list_is_filtered_and_paged_newest_first(api, upstream):
    upstream.on("/bad", lambda request: web.Response(status=404))
    create_connector(api, upstream.url)
    create_connector(api, upstream.url + "/bad", "bad")
    ids = [
        wait_for_run(api, submit_run(api, tool))["id"] for tool in ("api__t", "api__bad", "api__t")
    ]

    def list_run_ids(**query):
        page = api.get("/runs", params=query).json()
        return [run["id"] for run in page["data"]], page["next_cursor"]

    first, cursor = list_run_ids(limit=2)
    assert first == [ids[2], ids[1]]
    assert list_run_ids(limit=2, cursor=cursor) == ([ids[0]], None)
    assert list_run_ids(status="failed")[0] == list_run_ids(target="api__bad")[0] == [ids[1]]
    assert list_run_ids(status="running")[0] == list_run_ids(kind="turn")[0] == []
    assert assert_rejected(api.get("/runs?status=done"))[0] == "status"


def test_concurrent_requests_with_one_idempotency_key_create_one_run(stack, api, upstream):
    create_connector(api, upstream.url, request=POST, parameters=UNTYPED_PARAMETERS)

    def submit_call(number):
        arguments = dict([("a", 1), ("b", 2)][:: 1 if number % 2 else -1])
        return submit_run(api, arguments=arguments, variables={"x": "1"}, key="k")["id"]

    with ThreadPoolExecutor(8) as pool:
        (run_id,) = set(pool.map(submit_call, range(16)))
    wait_for_run(api, {"id": run_id})
    assert submit_call(0) == run_id
    assert len(upstream.requests) == 1
    assert submit_run(create_key_client(stack, api), key="k")["id"] != run_id


@pytest.mark.parametrize(("arguments", "variables"), [({"a": 2}, {"x": "1"}), ({"a": 1}, {"x": 1})])
def test_the_same_key_with_another_request_is_a_conflict(api, upstream, arguments, variables):
    create_connector(api, upstream.url, parameters=UNTYPED_PARAMETERS)
    wait_for_run(api, submit_run(api, "api__t", {"a": 1}, {"x": "1"}, "k"))
    response = post_background(api, "api__t", arguments, variables, "k")
    assert assert_rejected(response, 409)[0] == "Idempotency-Key"


def test_a_direct_call_with_an_idempotency_key_runs_once(api, upstream):
    create_connector(api, upstream.url, request=POST)
    first, second = (post_call(api, headers={"Idempotency-Key": "k"}) for _ in range(2))
    assert first.status_code == second.status_code == 200
    assert first.json() == second.json()
    assert first.json()["structured_content"]["method"] == "POST"
    assert len(upstream.requests) == 1
    assert (
        assert_rejected(post_call(api, headers={"Idempotency-Key": "k" * 2000}))[0]
        == "Idempotency-Key"
    )
