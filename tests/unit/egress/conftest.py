"""Loopback mocks. No test here resolves or dials anything else."""

import asyncio
import contextlib
import os
import socket
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import uvloop

from sidelane_egress import EgressClient, EgressError, EgressRequest, EgressSettings, resolver


def pytest_asyncio_loop_factories():
    """The services' loop, whose transports are not asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SIDELANE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def start_egress():
    async with contextlib.AsyncExitStack() as cleanup:

        async def start(egress_allow="127.0.0.1", **settings):
            egress = EgressClient(EgressSettings(egress_allow=egress_allow, **settings))
            return await cleanup.enter_async_context(egress)

        yield start


@pytest.fixture
async def egress(start_egress):
    return await start_egress()


@pytest.fixture
def expect_error():
    """Send a request that must fail, and assert that its error leaks nothing."""

    async def fetch_and_capture_error(egress, url, method="GET", headers=(), timeout=20):
        with pytest.raises(EgressError) as caught:
            await egress.fetch_response(EgressRequest(method, url, headers), timeout=timeout)
        error = caught.value
        assert error.__cause__ is None and error.__context__ is None
        assert "hidden" not in f"{error.message} {error!r}"
        return error

    return fetch_and_capture_error


@pytest.fixture
def dns(monkeypatch):
    """A fake resolver: every hostname resolves to `addresses`."""
    state = SimpleNamespace(addresses=["127.0.0.1"], queries=[])

    async def resolve_host(host):
        state.queries.append(host)
        await asyncio.sleep(0)
        if not state.addresses:
            raise socket.gaierror("hidden")
        return [ip_address(address) for address in state.addresses]

    monkeypatch.setattr(resolver, "resolve_host", resolve_host)
    return state


@pytest.fixture
def dead_port():
    """Bind a loopback port without listening, so that connections get ECONNREFUSED."""
    with contextlib.ExitStack() as cleanup:

        def reserve_port(host="127.0.0.1", port=0):
            bound_socket = cleanup.enter_context(socket.socket())
            bound_socket.bind((host, port))
            return bound_socket.getsockname()[1]

        yield reserve_port


@pytest.fixture
async def raw_server():
    """Start a server that runs `responder(head, reader, writer)` and then disconnects."""
    servers, tasks = [], []

    async def start(responder, tls=None):
        heads = []

        async def handle_connection(reader, writer):
            tasks.append(asyncio.current_task())
            connection_errors = (
                ConnectionError,
                asyncio.IncompleteReadError,
                asyncio.CancelledError,
            )
            with contextlib.closing(writer), contextlib.suppress(*connection_errors):
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                if isinstance(responder, bytes):
                    writer.write(responder)
                else:
                    await responder(heads[-1], reader, writer)

        servers.append(await asyncio.start_server(handle_connection, "127.0.0.1", 0, ssl=tls))
        port = servers[-1].sockets[0].getsockname()[1]
        return SimpleNamespace(url=f"http://127.0.0.1:{port}", heads=heads, responder=responder)

    yield start
    for server in servers:
        server.close()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks)
