import json
import uuid
from pathlib import Path

import jsonschema
import nats
import pytest

from tests.harness.api import VALUES, assert_created, build_orders_connector, create_connector
from tests.harness.nats_ingress import INGRESS_SUBJECT, build_cloud_event
from tests.harness.runs import wait_for_run

ORDERS = {"tool": "api__orders", "arguments": {"status": "open"}, "tool_variables": VALUES}


@pytest.fixture
async def send_request(stack, api, upstream):
    assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
    client = await nats.connect(stack.nats_url)

    async def send_body(body, key=api.key, **headers):
        request_headers = {"Authorization": f"Bearer {key}", "X-Mine": "1", **headers}
        reply = await client.request(INGRESS_SUBJECT, body, timeout=30, headers=request_headers)
        assert not {"authorization", "x-mine"} & {name.lower() for name in reply.headers}
        return int(reply.headers["Sidelane-Status"]), json.loads(reply.data)

    yield send_body
    await client.close()


async def test_reply_equals_the_rest_response_body(api, send_request):
    trace_id = uuid.uuid4().hex
    status, reply = await send_request(
        build_cloud_event(ORDERS, traceparent=f"00-{trace_id}-{'1' * 16}-01")
    )
    assert (status, reply["is_error"], reply["trace_id"]) == (200, False, trace_id)
    assert reply["structured_content"]["raw_path"] == "/v1/accounts/A-10442/orders?status=open"
    assert reply["structured_content"]["headers"]["authorization"] == "Bearer [secret]"
    assert api.get(f"/traces/{trace_id}").json()["tool_calls"][0]["entrance"] == "bus"


async def test_the_attributes_may_be_headers(send_request):
    headers = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "/test", "ce-type": "call"}
    status, reply = await send_request(json.dumps(ORDERS).encode(), **headers)
    assert (status, reply["tool"]) == (200, "api__orders")


async def test_source_and_id_make_a_background_call_idempotent(api, upstream, send_request):
    data = ORDERS | {"background": True}
    (status, first), (_, second) = [
        await send_request(build_cloud_event(data, id="1")) for _ in range(2)
    ]
    assert (status, second["id"]) == (202, first["id"])
    assert wait_for_run(api, first)["status"] == "completed"
    assert len(upstream.requests) == 1
    assert (await send_request(build_cloud_event(data | {"arguments": {}}, id="1")))[0] == 409
    assert (await send_request(build_cloud_event(data, id="1", source="/other")))[1]["id"] != first[
        "id"
    ]


async def test_every_invalid_request_gets_an_error_reply(upstream, send_request):
    assert (await send_request(build_cloud_event(ORDERS), key="sl_wrong"))[0] == 401
    for body, status, field in [
        (b"{", 400, "body"),
        (json.dumps(ORDERS).encode(), 422, "specversion"),
        (build_cloud_event(ORDERS, id=""), 422, "id"),
        (build_cloud_event([]), 422, "data"),
        (build_cloud_event(ORDERS | {"variables": {}}), 422, "data"),
        (build_cloud_event(ORDERS | {"tool": "api__absent"}), 404, ""),
        (build_cloud_event(ORDERS | {"tool_variables": {}}), 422, "tool_variables.account_id"),
    ]:
        actual_status, problem = await send_request(body)
        assert (actual_status, problem["errors"][0]["field"]) == (status, field)
    assert upstream.requests == []


async def test_a_result_too_large_for_nats_is_reported(api, upstream, send_request):
    upstream.default = lambda request: "x" * 2_000_000
    create_connector(api, upstream.url)
    status, problem = await send_request(build_cloud_event({"tool": "api__t"}))
    assert status == 413
    assert problem["detail"].startswith("The tool ran")


async def test_calls_from_the_bus_leak_nothing_and_their_events_fit_the_schemas(
    stack, api, upstream, send_request, leaks
):
    upstream.default = lambda request: request.headers["Authorization"]
    leaks.watch_value(api.key, "key")
    values = {
        "account_id": leaks.create_canary("account"),
        "customer_token": leaks.create_canary("token"),
    }
    data = ORDERS | {"tool_variables": values}
    bodies = [
        build_cloud_event(data),
        build_cloud_event(data)[:-3],
        build_cloud_event(data | {"tool": 1}),
        build_cloud_event(data, id=values),
    ]
    replies = [await send_request(body) for body in bodies]
    run = wait_for_run(api, (await send_request(build_cloud_event(data | {"background": True})))[1])
    leaks.assert_no_leaks(also={"replies": [replies, run]})

    published = [
        cloud_event
        for cloud_event in stack.list_events()
        if cloud_event["org"] == api.organization["name"]
    ]
    assert {"sidelane.run.queued", "sidelane.run.ended"} <= {
        cloud_event["type"] for cloud_event in published
    }
    for cloud_event in published:
        schema = Path(__file__).parents[3] / f"proto/events/{cloud_event['type'][9:]}.json"
        jsonschema.validate(cloud_event, json.loads(schema.read_text()))
