"""Tests of the harness, on whose detection other tests depend."""

import asyncio
import base64

import aiohttp
import httpx
import nats
import pytest

from tests.harness import wait_until, wait_until_async


@pytest.fixture(scope="module")
def empty_stack(start_module_stack):
    return start_module_stack(services=[])


async def test_planted_leak_is_detected_in_each_location(empty_stack, leaks):
    assert leaks.create_canary("unused")
    assert leaks.find_leaks(empty_stack) == []
    client = await nats.connect(empty_stack.nats_url)
    await client.jetstream().add_stream(name="planted", subjects=["planted"])
    await client.jetstream().publish(
        "planted", leaks.create_canary("stream").encode().hex().encode()
    )
    await client.publish("sidelane.events.org.call", f'"{leaks.create_canary("event")}"'.encode())
    await client.drain()
    empty_stack.db.kept.insert_one(
        {"x": base64.b64encode(leaks.create_canary("stored").encode()).decode()}
    )
    empty_stack.db.removed.insert_one({"x": leaks.create_canary("removed")})
    empty_stack.db.removed.delete_many({})
    httpx.post(
        f"{empty_stack.collector.url}/v1/logs", content=leaks.create_canary("span"), trust_env=False
    )
    leaks.watch_value("a b/c d&e f", "sent")

    detected_leaks = leaks.find_leaks(empty_stack, also={"the model": ["a%20b%2Fc%20d%26e%20f"]})

    assert {leak.partition(":")[0] for leak in detected_leaks} == {
        "stream (hex) in JetStream file jetstream/SIDELANE/streams/planted/msgs/1.blk",
        "event (plain) in published events",
        "stored (base64) in MongoDB collection kept",
        "stored (base64) in MongoDB oplog",
        "removed (plain) in MongoDB oplog",
        "span (plain) in exported telemetry",
        "sent (percent-encoded) in the model",
    }
    with pytest.raises(AssertionError, match="Leaked"):
        leaks.assert_no_leaks(empty_stack)


async def test_events_are_still_recorded_after_nats_restarts(empty_stack):
    empty_stack.kill("nats")
    empty_stack.start("nats")
    client = await nats.connect(empty_stack.nats_url)
    await client.publish("sidelane.events.org.call", b'{"id": "after"}')
    await client.drain()
    assert await wait_until_async(lambda: {"id": "after"} in empty_stack.list_events())


async def test_upstream_handles_a_thousand_concurrent_calls(upstream):
    barrier = asyncio.Barrier(1000)

    @upstream.on("/wait")
    async def wait(request):
        await barrier.wait()
        return request.query["n"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def call(number):
            async with session.get(f"{upstream.url}/wait?n={number}") as response:
                return int(await response.text())

        assert await asyncio.gather(*map(call, range(1000))) == list(range(1000))


def test_the_upstream_echoes_by_default(upstream):
    response = httpx.put(
        f"{upstream.url}/a%2Fb?c=d", content="e", headers={"F": "g"}, trust_env=False
    )
    echoed = response.json()
    assert (echoed["method"], echoed["raw_path"], echoed["body"]) == ("PUT", "/a%2Fb?c=d", "e")
    assert echoed["headers"]["f"] == upstream.requests[0].headers["F"] == "g"


def test_replicas_stop_and_start_one_by_one_and_their_output_is_searched(start_stack, leaks):
    stack = start_stack(
        ["gateway", "audit"], env={"OTEL_SERVICE_NAME": leaks.create_canary("name")}
    )
    second = stack.add_replica("audit")
    stack.kill("audit.1")
    api = stack.create_organization_client()
    response = api.get("/audit")
    assert response.status_code == 200
    assert wait_until(lambda: stack.list_spans(response.headers["x-trace-id"]))
    stack.stop("audit")
    assert api.get("/audit").status_code == 503
    stack.start(second)
    assert api.get("/audit").status_code == 200

    with stack.replicas[second].log.open("a") as log:
        log.write(leaks.create_canary("logged"))
    assert {leak.partition(":")[0] for leak in leaks.find_leaks(stack)} == {
        "name (plain) in exported telemetry",
        "logged (plain) in log of audit.2",
    }
    assert stack.listener.streamed
