"""Runs whose leases expire while MongoDB is down."""

import asyncio
import contextlib
import time

import nats
import pytest

from sidelane_cli.local.data_directory import generate_password
from sidelane_cli.local.mongo import MongoServer
from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ProcessGroup
from sidelane_contracts.audit import AUDIT_STREAM
from tests.harness.api import create_connector
from tests.harness.runs import BlockingHandler, submit_run, wait_for_run
from tests.harness.servers import Servers
from tests.harness.stack import Stack

pytestmark = pytest.mark.timing

# Longer than both the lease and the driver's timeout.
OUTAGE_SECONDS = 14


@pytest.fixture
def mongo(tmp_path):
    with ProcessGroup() as group:
        server = MongoServer(group, tmp_path / "mongodb", find_free_port(), generate_password())
        server.child.start()
        server.wait_until_ready()
        yield server


@pytest.fixture
def stack(mongo, tmp_path):
    servers = Servers("", tmp_path, mongo.build_url)
    services = ["gateway", "scheduler", "dispatch", "vault"]
    env = {"SIDELANE_RUN_LEASE_SECONDS": 8}
    with contextlib.closing(Stack(servers, tmp_path, services, env)) as stack:
        yield stack


async def set_stream_limit(stack, max_message_bytes):
    """Make JetStream reject every event with a limit of 1, or accept them with -1."""
    bus = await nats.connect(stack.nats_url)
    config = (await bus.jsm().stream_info(AUDIT_STREAM)).config
    await bus.jsm().update_stream(config, max_msg_size=max_message_bytes)
    await bus.close()


def test_sent_and_unsent_calls_both_complete_after_an_outage(mongo, stack, upstream, wait_until):
    api = stack.create_organization_client()
    gate = upstream.default = BlockingHandler()
    create_connector(api, upstream.url, request={"method": "POST"}, timeout_seconds=120)
    sent_run = submit_run(api)
    wait_until(lambda: gate.blocked_count)
    asyncio.run(set_stream_limit(stack, 1))
    # The event of this call, which times out, shows the scheduler that JetStream is not writable.
    create_connector(api, upstream.url, "slow", timeout_seconds=0.1)
    wait_for_run(api, submit_run(api, "api__slow"))
    wait_until(lambda: "JetStream write failed" in stack.read_log("scheduler"))
    # This run saves its checkpoint, and then waits 5 s for JetStream before it is rejected.
    unsent_run = submit_run(api)
    wait_until(lambda: stack.db.runs.find_one(unsent_run["id"]).get("progress"))

    mongo.child.kill()
    gate.unblock()
    time.sleep(OUTAGE_SECONDS)
    wait_until(lambda: api.get("/readyz").status_code == 503, timeout=30, interval=0.5)
    mongo.child.start()
    mongo.wait_until_ready()
    wait_until(lambda: api.get("/runs").status_code == 200)
    # MongoDB is back, but JetStream has now failed for over 30 s.
    wait_until(lambda: "audit log" in api.get("/readyz").text)
    asyncio.run(set_stream_limit(stack, -1))

    wait_until(lambda: api.get("/readyz").status_code == 200)
    assert [wait_for_run(api, run)["error"] for run in (sent_run, unsent_run)] == [None, None]
    assert sum(request.method == "POST" for request in upstream.requests) == 2
