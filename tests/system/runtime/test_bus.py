"""The bus library, between two connections to a real NATS server, and within one process."""

import asyncio
import random
import secrets
from contextlib import aclosing

import pytest
from pymongo.errors import NetworkTimeout

from sidelane_contracts.base import RawJson, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolRef, ToolResult
from sidelane_core.errors import ErrorDetail, ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.bus import Bus
from sidelane_runtime.bus.channel import PART_BYTES
from sidelane_runtime.settings import Settings
from tests.harness import wait_until_async

EMPTY = RawJson(data=b"")


@pytest.fixture
async def buses(servers):
    settings = Settings(nats_url=servers.nats_url, mongo_url="unused", max_in_flight=8)
    async with Bus.connect(settings, "a") as client_bus, Bus.connect(settings, "b") as server_bus:
        yield client_bus, server_bus


@pytest.fixture(params=["nats", "one process"])
def serve_handler(request, buses):
    async def serve(handler, stream=False):
        client_bus, server_bus = buses
        subject = Subject(f"test{secrets.token_hex(4)}", "op", RawJson, RawJson)
        if request.param == "one process":
            client_bus = server_bus
            server_bus.local_services.add(subject.service)
        await (server_bus.register_stream_handler if stream else server_bus.register_handler)(
            subject, handler
        )
        await server_bus.flush()
        return client_bus, subject

    return serve


async def capture_error(awaitable):
    with pytest.raises(ServiceError) as caught:
        await awaitable
    return caught.value


@pytest.mark.parametrize("size", [0, 1, PART_BYTES, PART_BYTES + 1, 4 * PART_BYTES, 5_000_001])
async def test_message_of_any_size_round_trips(serve_handler, size):
    async def reverse_data(request):
        return RawJson(data=request.data[::-1])

    bus, subject = await serve_handler(reverse_data)
    data = random.Random(size).randbytes(size)
    replies = await asyncio.gather(
        *(bus.request(subject, RawJson(data=data), 60) for _ in range(3))
    )
    assert all(reply.data == data[::-1] for reply in replies)


async def test_service_error_is_preserved_and_internal_error_text_is_dropped(serve_handler):
    async def raise_error(request):
        if request.data:
            raise ValueError("fake-token-0001")
        raise ServiceError(
            "conflict", "No.", "name", other_details=[ErrorDetail("b", "Nor.")], retry_after=3
        )

    bus, subject = await serve_handler(raise_error)
    error = await capture_error(bus.request(subject, EMPTY))
    internal_error = await capture_error(bus.request(subject, RawJson(data=b"x")))
    assert (error.code, error.retry_after) == ("conflict", 3)
    assert error.field_errors == (("name", "No.", ""), ("b", "Nor.", ""))
    assert internal_error.code == "internal" and "fake" not in internal_error.message


@pytest.mark.parametrize("size", [0, 1_000_000])
async def test_overload_is_rejected_and_timeout_cancels_handlers(serve_handler, size):
    running = []

    async def block_forever(request):
        running.append(1)
        try:
            await asyncio.sleep(60)
        finally:
            running.pop()

    bus, subject = await serve_handler(block_forever)
    waiting = [
        asyncio.create_task(capture_error(bus.request(subject, EMPTY, 1.5))) for _ in range(8)
    ]
    await wait_until_async(lambda: len(running) == 8, interval=0.01)
    assert (
        await capture_error(bus.request(subject, RawJson(data=b"x" * size)))
    ).code == "overloaded"
    assert {error.code for error in await asyncio.gather(*waiting)} == {"timeout"}
    await wait_until_async(lambda: not running)


async def test_stream_applies_backpressure_and_ends_when_closed(serve_handler):
    produced, ended = [], asyncio.Event()

    async def generate_numbers(request):
        try:
            while True:
                produced.append(1)
                yield RawJson(data=b"%d" % len(produced))
        finally:
            ended.set()

    bus, subject = await serve_handler(generate_numbers, stream=True)
    async with aclosing(bus.stream(subject, EMPTY, 60)) as replies:
        assert [int((await anext(replies)).data) for _ in range(2000)] == list(range(1, 2001))
        await asyncio.sleep(0.2)
        assert len(produced) < 2600
    await asyncio.wait_for(ended.wait(), 10)


async def test_gap_in_a_stream_is_an_error(buses):
    bus, other = buses
    subject = Subject(f"test{secrets.token_hex(4)}", "op", RawJson, RawJson)

    async def send_with_sequence_gap(message):
        for frame in b"M0\na", b"M2\nc":
            await other.nats.publish(message.reply, frame, "_INBOX.nobody")

    await other.nats.subscribe(subject.name, cb=send_with_sequence_gap)
    await other.flush()
    replies = bus.stream(subject, EMPTY, 10)
    assert (await anext(replies)).data == b"a"
    assert (await capture_error(anext(replies))).code == "outcome_unknown"


async def test_database_timeout_with_side_effects_is_outcome_unknown(buses):
    client_bus, server_bus = buses
    subject = Subject(
        f"test{secrets.token_hex(4)}", "op", ToolCall, ToolResult, has_side_effects=True
    )

    async def raise_timeout(request):
        raise NetworkTimeout

    await server_bus.register_handler(subject, raise_timeout)
    await server_bus.flush()
    caller, ref = Caller(org="o", key="k"), ToolRef(org="o", id="i", version=1)
    call = ToolCall(caller=caller, tool="t", ref=ref, arguments={}, variables=Variables())
    assert (await capture_error(client_bus.request(subject, call))).code == "outcome_unknown"


@pytest.mark.parametrize("serve_handler", ["nats"], indirect=True)
async def test_client_reconnects_after_a_server_error(serve_handler, caplog):
    async def echo_request(request):
        return request

    bus, subject = await serve_handler(echo_request)
    bus.nats._transport.write(b"PUB too.large 999999999\r\n")
    await wait_until_async(lambda: bus.nats.stats["reconnects"] and bus.nats.is_connected)
    assert (await bus.request(subject, RawJson(data=b"x"))).data == b"x"
    assert "NATS ended the connection" in caplog.text
