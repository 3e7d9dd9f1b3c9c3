"""The shared servers as containers, published on loopback only."""

import contextlib
import os

from pymongo.errors import PyMongoError
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from sidelane_cli.local.mongo import REPLICA_SET, become_primary, connect_to_mongo
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from tests.harness.polling import wait_until
from tests.harness.servers import Servers


@contextlib.contextmanager
def start_containers(directory):
    store = directory / "nats"
    store.mkdir(parents=True)
    nats_port, mongo_port = find_free_port(), find_free_port()
    nats = (
        # Run as the current user, so that the leak test can read JetStream's files.
        DockerContainer("nats:2.15", user=str(os.getuid()))
        .with_command("--jetstream --store_dir /data")
        .with_volume_mapping(str(store), "/data", "rw")
        .with_bind_ports(4222, (LOOPBACK, nats_port))
        .waiting_for(LogMessageWaitStrategy("Server is ready"))
    )
    mongo = (
        DockerContainer("mongo:8.0")
        .with_command(f"--replSet {REPLICA_SET} --bind_ip_all")
        .with_bind_ports(27017, (LOOPBACK, mongo_port))
    )

    def database_url(name):
        return f"mongodb://{LOOPBACK}:{mongo_port}/{name}?directConnection=true"

    def is_writable():
        with contextlib.suppress(PyMongoError), connect_to_mongo(database_url("admin")) as client:
            return become_primary(client, "localhost:27017")

    with nats, mongo:
        wait_until(is_writable, timeout=90)
        yield Servers(f"nats://{LOOPBACK}:{nats_port}", store, database_url)
