"""The event of a non-idempotent call is in JetStream before the response is sent."""

import asyncio

import nats
import pytest

from sidelane_contracts.audit import AUDIT_STREAM
from tests.harness.api import assert_rejected, call_tool_ok, create_connector, post_call


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "dispatch", "audit"])


def count_call_events(api):
    return len(api.get("/audit?type=tool.called&limit=100").json()["data"])


async def set_max_message_size(stack, max_bytes):
    async with await nats.connect(stack.nats_url) as connection:
        jetstream = connection.jetstream()
        config = (await jetstream.stream_info(AUDIT_STREAM)).config
        await jetstream.update_stream(config, max_msg_size=max_bytes)


def test_sigkill_after_the_response_loses_no_event(stack, api, upstream, wait_until):
    create_connector(api, upstream.url, request={"method": "POST"})
    for _ in range(3):
        for _ in range(10):
            call_tool_ok(api)
        stack.kill("gateway")
        stack.start("gateway")
    assert len(upstream.requests) == 30
    wait_until(lambda: count_call_events(api) == 30)


def test_non_idempotent_call_does_not_run_while_jetstream_rejects_writes(
    stack, api, upstream, wait_until
):
    create_connector(api, upstream.url, "read")
    create_connector(api, upstream.url, "write", request={"method": "POST"})
    asyncio.run(set_max_message_size(stack, 1))
    try:
        assert not call_tool_ok(api, "api__read")["is_error"]
        wait_until(lambda: "JetStream write failed" in stack.read_log("gateway"))
        assert_rejected(post_call(api, "api__write"), 503)
        assert not call_tool_ok(api, "api__read")["is_error"]
    finally:
        asyncio.run(set_max_message_size(stack, -1))
    assert [request.method for request in upstream.requests] == ["GET", "GET"]
    wait_until(lambda: post_call(api, "api__write").status_code == 200)
    wait_until(lambda: count_call_events(api) == 3)
