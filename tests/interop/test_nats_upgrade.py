"""Events that NATS 2.9 stored, read by the server that `sidelane up` now runs."""

import nats
import pytest

from sidelane_cli.local import binaries
from sidelane_cli.local.data_directory import generate_password
from sidelane_cli.local.nats import NatsServer
from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ProcessGroup, stop_processes
from sidelane_contracts.audit import AUDIT_BATCH_SUBJECT, AUDIT_STREAM

pytestmark = pytest.mark.slow


@pytest.fixture
def old_binary():
    try:
        directory = binaries.ensure_cached("nats-server", binaries.unpack_distribution_nats_server)
    except binaries.FetchError:
        pytest.skip("The distribution has no nats-server package.")
    if binaries.get_nats_version(directory / "bin/nats-server") >= binaries.MIN_NATS_VERSION:
        pytest.skip("Needs the nats-server package of Debian 12.")
    return directory / "bin/nats-server"


async def test_stream_and_consumer_survive_the_upgrade(old_binary, tmp_path):
    payloads = [b"[%d]" % number for number in range(100)]
    with ProcessGroup() as group:
        server = NatsServer(group, tmp_path, find_free_port(), generate_password())
        new_binary, *arguments = server.child.command
        assert binaries.get_nats_version(new_binary) >= binaries.MIN_NATS_VERSION

        async def start_server(binary):
            server.child.command = [binary, *arguments]
            server.child.start()
            server.wait_until_ready()
            return await nats.connect(server.url)

        async def consume_messages(connection, count):
            consumer = await connection.jetstream().pull_subscribe(AUDIT_BATCH_SUBJECT, "audit")
            messages = await consumer.fetch(count)
            for message in messages:
                await message.ack_sync()
            await connection.close()
            return [message.data for message in messages]

        connection = await start_server(old_binary)
        await connection.jsm().add_stream(name=AUDIT_STREAM, subjects=[AUDIT_BATCH_SUBJECT])
        for payload in payloads:
            await connection.jetstream().publish(AUDIT_BATCH_SUBJECT, payload)
        assert await consume_messages(connection, 40) == payloads[:40]
        stop_processes([server.child])

        assert await consume_messages(await start_server(new_binary), 60) == payloads[40:]
