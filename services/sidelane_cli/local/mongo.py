"""A one-member MongoDB replica set, on loopback."""

import os
from pathlib import Path
from typing import Any

from pymongo import MongoClient
from pymongo.errors import OperationFailure, PyMongoError

from sidelane_cli.errors import CommandError
from sidelane_cli.local import binaries
from sidelane_cli.local.files import write_private_file
from sidelane_cli.local.ports import LOOPBACK
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, wait_until_ready

REPLICA_SET = "sidelane"

_UNAUTHORIZED = 13
_AUTHENTICATION_FAILED = 18
_ALREADY_INITIALIZED = 23

_OPTIONS = [
    *("--replSet", REPLICA_SET, "--bind_ip", LOOPBACK, "--nounixsocket", "--quiet"),
    # By default mongod uses half of the memory and 5% of the disk.
    *("--wiredTigerCacheSizeGB", "0.25", "--oplogSize", "512"),
    *("--setParameter", "diagnosticDataCollectionEnabled=false"),
    # Clients have no other member to fail over to, so shutdown does not wait for them.
    *("--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"),
]

Client = MongoClient[dict[str, Any]]


class MongoServer:
    def __init__(self, group: ProcessGroup, directory: Path, port: int, password: str) -> None:
        """`password` is alphanumeric, since it is also the replica set's key."""
        self._data_directory, key = directory / "data", directory / "replica.key"
        self._data_directory.mkdir(parents=True, exist_ok=True)
        write_private_file(key, password)
        self._setup = MongoSetup(port, password, str(self._data_directory))
        command: list[str | Path] = [binaries.find_mongod(), *_OPTIONS, "--port", str(port)]
        command += ["--dbpath", self._data_directory, "--keyFile", key]
        env = {name: value for name, value in os.environ.items() if "SIDELANE_" not in name}
        self.child = ChildProcess(group, "mongodb", command, env, directory / "mongodb.log")

    def build_url(self, database: str = "sidelane") -> str:
        return self._setup.build_url(database)

    def wait_until_ready(self) -> None:
        wait_until_ready("MongoDB", self._setup.advance_setup, [self.child])


class MongoSetup:
    """Initiates the replica set of the mongod on loopback `port`, and creates its user."""

    def __init__(self, port: int, password: str, location: str) -> None:
        """`location` names the data directory in an error message."""
        self._address = f"{LOOPBACK}:{port}"
        self._password = password
        self._location = location

    def build_url(self, database: str = "sidelane") -> str:
        # No `&`, so that a shell can load the URL from the `env` file unquoted.
        return f"mongodb://sidelane:{self._password}@{self._address}/{database}?authSource=admin"

    def advance_setup(self) -> bool:
        """Run the next setup step, resuming an interrupted setup. Return True once writable."""
        try:
            with connect_to_mongo(self.build_url()) as client:
                return become_primary(client, self._address)
        except OperationFailure as error:
            if error.code == _AUTHENTICATION_FAILED:
                self._create_user()
        except PyMongoError:
            pass
        return False

    def _create_user(self) -> None:
        # Until a user exists, MongoDB's localhost exception allows unauthenticated setup.
        try:
            with connect_to_mongo(f"mongodb://{self._address}") as client:
                if become_primary(client, self._address):
                    client.admin.command(
                        "createUser", "sidelane", pwd=self._password, roles=["root"]
                    )
        except PyMongoError as error:
            if isinstance(error, OperationFailure) and error.code == _UNAUTHORIZED:
                raise CommandError(
                    f"MongoDB in {self._location} has another password than the stored one."
                ) from error


def connect_to_mongo(url: str) -> Client:
    # The driver polls an unreachable server only every 500 ms; callers retry more often.
    return MongoClient(url, directConnection=True, serverSelectionTimeoutMS=100)


def become_primary(client: Client, address: str) -> bool:
    """Make `address` the only member, even after a port change. Return True once it is primary."""
    state = client.admin.command("hello")
    if "setName" in state:
        return bool(state["isWritablePrimary"])
    config = {"_id": REPLICA_SET, "version": 1, "members": [{"_id": 0, "host": address}]}
    try:
        client.admin.command("replSetInitiate", config)
    except OperationFailure as error:
        if error.code != _ALREADY_INITIALIZED:
            raise
        client.admin.command("replSetReconfig", config, force=True)
    return False
