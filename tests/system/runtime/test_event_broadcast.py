"""Events are discarded only while their subject has no subscriber."""

import secrets

import nats
import pytest

from sidelane_runtime.bus import Bus
from sidelane_runtime.bus.event_broadcast import MIN_BURST_SIZE
from sidelane_runtime.settings import Settings
from tests.harness import wait_until_async

BURST = [b"%d" % index for index in range(2 * MIN_BURST_SIZE)]


@pytest.fixture
async def bus(servers):
    async with Bus.connect(Settings(nats_url=servers.nats_url, mongo_url="unused"), "a") as bus:
        yield bus


@pytest.fixture
async def subscribe(servers):
    client = await nats.connect(servers.nats_url)

    async def subscribe(subject, responds=False):
        received = []

        async def record_message(message):
            received.append(message.data)
            if responds and message.reply:
                await message.respond(b"")

        await client.subscribe(subject.decode(), cb=record_message)
        await client.flush()
        await client.flush()
        return received

    yield subscribe
    await client.close()


@pytest.fixture
def subject():
    return f"events{secrets.token_hex(4)}.a".encode()


async def publish_burst(bus, subject):
    """Publish `BURST`, and return the number of messages that were sent without a delay."""
    broadcaster, publish, sent = bus.event_broadcaster, bus.nats.publish_nowait, []
    bus.nats.publish_nowait = lambda *arguments: (sent.append(arguments), publish(*arguments))
    broadcaster.publish_events([subject] * len(BURST), BURST)
    await bus.flush()
    del bus.nats.publish_nowait
    return len(sent)


@pytest.mark.timing
async def test_burst_without_subscriber_publishes_only_a_probe(bus, subject, subscribe):
    assert [await publish_burst(bus, subject) for _ in range(3)] == [len(BURST), 1, 1]
    received = await subscribe(subject)
    bus.event_broadcaster.release_held_events()
    bus.event_broadcaster.publish_events([subject], [b"last"])
    await wait_until_async(lambda: received)
    assert received == [b"last"]


@pytest.mark.parametrize("responds", [False, True])
async def test_new_subscriber_receives_every_later_event(bus, subject, subscribe, responds):
    await publish_burst(bus, subject)
    received = await subscribe(subject, responds)
    for _ in range(3):
        await publish_burst(bus, subject)
    await wait_until_async(lambda: len(received) >= 3 * len(BURST))
    assert sorted(received) == sorted(3 * BURST)


async def test_subscriber_receives_mixed_subjects_in_order(bus, subject, subscribe):
    received = await subscribe(subject[:-1] + b">")
    for _ in range(3):
        bus.event_broadcaster.publish_events([subject, subject + b"b"] * MIN_BURST_SIZE, BURST)
        await bus.flush()
    await wait_until_async(lambda: len(received) >= 3 * len(BURST))
    assert received == 3 * BURST


async def test_held_events_are_published_at_shutdown(bus, subject, subscribe):
    await publish_burst(bus, subject)
    received = await subscribe(subject)
    bus.event_broadcaster.publish_events([subject] * len(BURST), BURST)
    bus.event_broadcaster.release_held_events()
    bus.event_broadcaster.publish_events([subject], [b"last"])
    await wait_until_async(lambda: len(received) > len(BURST))
    assert received == [*BURST, b"last"]
