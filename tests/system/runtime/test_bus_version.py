"""Requests from peers with another version of the bus protocol."""

import secrets

import pytest

from sidelane_contracts.base import RawJson, Subject
from sidelane_core.errors import ServiceError
from sidelane_runtime.bus import Bus, rpc_client
from sidelane_runtime.bus.channel import PART_BYTES
from sidelane_runtime.settings import Settings


@pytest.fixture
async def send_request(servers):
    async def echo_request(request):
        return request

    settings = Settings(nats_url=servers.nats_url, mongo_url="unused")
    subject = Subject(f"test{secrets.token_hex(4)}", "echo", RawJson, RawJson)
    async with Bus.connect(settings, "a") as bus:
        await bus.register_handler(subject, echo_request)
        await bus.flush()
        yield lambda data: bus.request(subject, RawJson(data=data))


async def test_request_without_a_version_is_version_1(send_request, monkeypatch):
    monkeypatch.setattr(rpc_client, "encode_headers", lambda _: b"")
    assert (await send_request(b"x")).data == b"x"


@pytest.mark.parametrize("size", [1, PART_BYTES + 1])
async def test_higher_version_is_rejected(send_request, monkeypatch, size):
    monkeypatch.setattr(
        rpc_client, "encode_headers", lambda _: b"NATS/1.0\r\nBus-Version: 2\r\n\r\n"
    )
    with pytest.raises(ServiceError) as raised:
        await send_request(b"x" * size)
    assert raised.value.code == "unavailable"
    assert "version 2" in raised.value.message and "up to 1" in raised.value.message
