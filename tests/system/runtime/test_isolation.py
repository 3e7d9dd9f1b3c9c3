"""One organisation's load does not cause rejections for another."""

import asyncio
import gzip
import json
from collections import Counter

import nats
import pytest
from aiohttp import web

from sidelane_contracts.nats_ingress import STATUS_HEADER, TOOL_CALL_INGRESS_SUBJECT
from tests.harness import wait_until_async
from tests.harness.api import create_connector, post_call

pytestmark = pytest.mark.timing


@pytest.fixture(scope="module")
def stack(start_module_stack):
    limits = {"MAX_IN_FLIGHT": 12, "EGRESS_MAX_CALLS_PER_ORIGIN": 8}
    limits |= {"MAX_IN_FLIGHT_BYTES": 1, "EGRESS_MAX_IN_FLIGHT_BYTES": 1}
    env = {f"SIDELANE_{name}": value for name, value in limits.items()}
    return start_module_stack(["gateway", "dispatch", "vault"], env)


@pytest.mark.parametrize(("origin_count", "expected_running"), [(1, 8), (2, 12)])
async def test_hanging_calls_do_not_reject_another_organisation(
    stack, api, start_upstream, origin_count, expected_running
):
    upstreams, running, is_released = [start_upstream() for _ in range(origin_count)], [], []

    async def hang_until_released(request):
        running.append(request)
        while not is_released:
            await asyncio.sleep(0.02)
        return "done"

    for index, upstream in enumerate(upstreams):
        upstream.on("/hang", hang_until_released)
        create_connector(api, f"{upstream.url}/hang", f"t{index}")
    other = stack.create_organization_client()
    create_connector(other, upstreams[0].url)

    async with stack.create_async_client(api.key) as client:
        calls = [
            asyncio.create_task(post_call(client, f"api__t{index % origin_count}"))
            for index in range(30)
        ]

        async def are_all_decided():
            return len(running) + sum(call.done() for call in calls) == 30

        await wait_until_async(are_all_decided)
        other_statuses = [post_call(other).status_code for _ in range(5)]
        is_released.append(True)
        statuses = Counter(response.status_code for response in await asyncio.gather(*calls))

    assert other_statuses == [200] * 5
    assert statuses == {200: expected_running, 503: 30 - expected_running}


async def test_hanging_calls_over_nats_do_not_reject_another_organisation(
    stack, api, start_upstream
):
    upstreams, is_released = [start_upstream() for _ in range(2)], []

    async def hang_until_released(request):
        while not is_released:
            await asyncio.sleep(0.02)
        return "done"

    async def publish_call(key, tool):
        event = {"specversion": "1.0", "id": "1", "source": "/test", "type": "call"}
        body, headers = json.dumps(event | {"data": {"tool": tool}}), {"x-api-key": key}
        reply = await client.request(TOOL_CALL_INGRESS_SUBJECT, body.encode(), 30, headers=headers)
        return int(reply.headers[STATUS_HEADER])

    async def are_excess_calls_rejected():
        return sum(call.done() for call in calls) == 18

    for index, upstream in enumerate(upstreams):
        upstream.on("/hang", hang_until_released)
        create_connector(api, f"{upstream.url}/hang", f"t{index}")
    other = stack.create_organization_client()
    create_connector(other, upstreams[0].url)

    async with await nats.connect(stack.nats_url) as client:
        calls = [
            asyncio.create_task(publish_call(api.key, f"api__t{index % 2}")) for index in range(30)
        ]
        await wait_until_async(are_excess_calls_rejected)
        other_statuses = [await publish_call(other.key, "api__t"), post_call(other).status_code]
        own_status = post_call(api, "api__t0").status_code
        is_released.append(True)
        statuses = Counter(await asyncio.gather(*calls))

    assert (other_statuses, own_status) == ([200, 200], 503)
    assert statuses == {200: 12, 503: 18}


@pytest.mark.parametrize("is_compressed", [False, True])
async def test_large_results_past_the_budget_wait_and_arrive_whole(
    stack, api, upstream, is_compressed
):
    text = "".join(f"{number:07} " for number in range(400_000))
    body = gzip.compress(text.encode(), 1) if is_compressed else text.encode()
    headers = {"content-encoding": "gzip"} if is_compressed else {}
    upstream.default = lambda _: web.Response(body=body, content_type="text/plain", headers=headers)
    create_connector(api, upstream.url)

    async with stack.create_async_client(api.key) as client:
        responses = await asyncio.gather(*(post_call(client) for _ in range(6)))

    assert [response.json()["content"][0]["text"] == text for response in responses] == [True] * 6
