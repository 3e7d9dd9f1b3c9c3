"""Storing a message in a stream of a real NATS server."""

import secrets

import pytest
from nats.js.api import DiscardPolicy
from nats.js.errors import APIError, NoStreamResponseError

from sidelane_runtime.bus import Bus
from sidelane_runtime.settings import Settings


@pytest.fixture
async def bus(servers):
    async with Bus.connect(Settings(nats_url=servers.nats_url, mongo_url="unused"), "a") as bus:
        yield bus


async def test_repeated_id_is_stored_once_and_a_full_stream_raises(bus):
    name, jetstream = secrets.token_hex(4), bus.nats.jetstream()
    await jetstream.add_stream(name=name, subjects=[name], max_msgs=2, discard=DiscardPolicy.NEW)
    for message_id in "aab":
        await bus.jetstream.store_message(name, message_id.encode(), message_id, timeout=10)
    assert [(await jetstream.get_msg(name, number)).data for number in (1, 2)] == [b"a", b"b"]
    with pytest.raises(APIError, match="maximum messages exceeded"):
        await bus.jetstream.store_message(name, b"c", "c", timeout=10)


async def test_missing_stream_raises(bus):
    with pytest.raises(NoStreamResponseError):
        await bus.jetstream.store_message(secrets.token_hex(4), b"a", "a", timeout=10)


async def test_missing_reply_times_out(bus):
    await bus.nats.subscribe(subject := secrets.token_hex(4))
    with pytest.raises(TimeoutError):
        await bus.jetstream.send_requests(subject, [b"a", b"b"], timeout=0.05)
