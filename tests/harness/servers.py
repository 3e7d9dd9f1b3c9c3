"""The NATS and MongoDB that a test session shares."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sidelane_cli.local.data_directory import generate_password
from sidelane_cli.local.mongo import MongoServer
from sidelane_cli.local.nats import NatsServer
from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ProcessGroup

# The layout of the stack that all tests share.
IS_COLOCATED = os.environ.get("TEST_LAYOUT") == "colocated"


@dataclass(frozen=True)
class Servers:
    nats_url: str
    nats_store: Path
    database_url: Callable[[str], str]

    @property
    def mongo_url(self):
        """The URL of a database that no stack uses."""
        return self.database_url("scratch")


def start_servers(directory):
    """Start NATS and MongoDB as local processes, or as containers if TEST_SERVERS=containers."""
    if os.environ.get("TEST_SERVERS") == "containers":
        from tests.harness import containers

        return containers.start_containers(directory)
    return start_local_servers(directory)


@contextlib.contextmanager
def start_local_servers(directory):
    with ProcessGroup() as group:
        mongo = MongoServer(group, directory / "mongodb", find_free_port(), generate_password())
        mongo.child.start()
        nats = start_nats(group, directory / "nats", IS_COLOCATED)
        mongo.wait_until_ready()
        try:
            yield Servers(nats.url, nats.store, mongo.build_url)
        finally:
            mongo.child.kill()
            nats.child.kill()


def start_nats(group, directory, is_colocated=False):
    nats = NatsServer(group, directory, find_free_port(), generate_password(), is_colocated)
    nats.child.start()
    nats.wait_until_ready()
    return nats
