"""The limits on what an upstream server can make Sidelane buffer or store."""

import asyncio
import threading
from types import SimpleNamespace

from sidelane_gateway.mcp.subscriptions.streams import ClientStream
from sidelane_protocols.mcp.subscriptions import ACKNOWLEDGED, RESOURCE_UPDATED
from tests.harness.mcp_calls import create_record, register_mcp_server
from tests.harness.mcp_scripted import encode_sse_event, open_stream
from tests.harness.mcp_sdk import MODERN
from tests.harness.mcp_streams import open_listen_stream
from tests.system.mcp.test_subscriptions import receive_event
from tests.system.mcp.test_tasks import build_input_requests, create_eliciting_task, wait_for_task


def test_client_stream_ends_above_its_limit_of_distinct_events():
    stream = ClientStream(SimpleNamespace(headers={}), None, None, None)
    for index in [*[0] * 1000, *range(512)]:
        stream.add_event(RESOURCE_UPDATED, f"doc://{index}")
    assert not stream.is_ended
    stream.add_event(RESOURCE_UPDATED, "doc://512")
    assert stream.is_ended and len(stream.take_events()) == 512


async def test_flood_of_updates_reopens_the_upstream_stream(stack, api, start_scripted_server):
    async def stream_notifications(request):
        stream = await open_stream(request)
        params = {"notifications": notifications}
        await stream.write(encode_sse_event({"method": ACKNOWLEDGED, "params": params}))
        if len(server.filter_requests("subscriptions/listen")) == 1:
            await asyncio.to_thread(is_listening.wait, 30)
            # One write, so that the proxy reads more updates than it buffers before it sends any.
            await stream.write(
                b"".join(
                    encode_sse_event({"method": RESOURCE_UPDATED, "params": {"uri": f"d://a/{n}"}})
                    for n in range(300)
                )
            )
        await asyncio.Future()

    server, is_listening = start_scripted_server(), threading.Event()
    notifications = {"resourceSubscriptions": ["d://a"]}
    description = {
        "supportedVersions": [MODERN],
        "capabilities": {"resources": {"subscribe": True}},
    }
    server.on |= {
        "server/discover": lambda _: description,
        "subscriptions/listen": stream_notifications,
    }
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", servers=["crm"])

    async with open_listen_stream(stack, api.key, notifications) as messages:
        await receive_event(messages)
        is_listening.set()
        uris = []
        # Updates were dropped, so the subscribed URI is reported as changed.
        while "d://a" not in uris:
            uris.append((await receive_event(messages))["params"]["uri"])
    assert len(uris) < 300 and len(server.filter_requests("subscriptions/listen")) == 2


def test_oversized_input_requests_fail_the_task(api, start_scripted_server):
    server, requests = start_scripted_server(), build_input_requests("a" * 300_000, "a")
    server.on["tools/call"] = lambda _: {"resultType": "input_required", "inputRequests": requests}
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    task = wait_for_task(api, create_eliciting_task(api))
    assert task["status"] == "failed" and "262144 bytes" in task["statusMessage"]
