"""A stack with a dedicated NATS cluster and MongoDB replica set, all on loopback."""

import contextlib
import signal

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from sidelane_cli.local import binaries
from sidelane_cli.local.data_directory import generate_password
from sidelane_cli.local.mongo import MongoServer, connect_to_mongo
from sidelane_cli.local.nats import NatsServer, build_user_url
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.services import is_responding
from sidelane_contracts.services import SERVICES
from tests.harness import Stack, wait_until
from tests.harness.connections import PUBLIC_URL
from tests.harness.servers import Servers

# The server settings that docs/operations/reliability.md requires. All others are defaults.
NATS_PINGS = 'ping_interval: "1s"\nping_max: 4\n'
MONGO_PARAMETER = "oplogFetcherSteadyStateMaxFetcherRestarts=0"
MONGO_SETTINGS = {
    "electionTimeoutMillis": 4000,
    "catchUpTimeoutMillis": 500,
    "heartbeatIntervalMillis": 100,
}

_NATS = 'server_name: "n{route}"\n' + NATS_PINGS
_ROUTES = 'cluster {{ name: "faults", listen: "{host}:{route}", routes: [{routes}] }}\n'
_START_SECONDS = 90


def get_nats_version():
    return ".".join(map(str, binaries.get_nats_version(binaries.find_nats_server())))


def can_nats_detect_unresponsive_peers():
    """Return False before NATS 2.10: 2.9.10 treats outbound traffic as liveness and skips pings."""
    return tuple(map(int, get_nats_version().split("."))) >= (2, 10)


class Cluster(Stack):
    """`members` maps names to processes: "gateway.1", "nats.2", "mongodb.3"."""

    def __init__(self, directory, replicas=2, servers=3, services=None, *, is_colocated=False):
        self._server_count = servers
        self._servers = {}
        self._health_checks = {}
        self.forms_dir = directory / "forms"
        self.forms_dir.mkdir()
        env = {
            "SIDELANE_LOG_LEVEL": "INFO",
            "SIDELANE_FORMS_DIR": self.forms_dir,
            "SIDELANE_PUBLIC_URL": PUBLIC_URL,
            # The load leaves some approvals pending.
            "SIDELANE_MAX_PENDING_APPROVALS": 50_000,
            "OTEL_EXPORTER_OTLP_ENDPOINT": None,
        }
        services = list(services or SERVICES)
        super().__init__(
            None,
            directory,
            services * replicas,
            env,
            dedicated_nats=False,
            is_colocated=is_colocated,
        )
        self.members = self.replicas | self._servers

    def list_member_names(self, kind):
        return [name for name in self.members if name.startswith(f"{kind}.")]

    def signal_member(self, name, number):
        self.members[name].process.send_signal(number)
        if number == signal.SIGKILL:
            self.members[name].process.wait()

    def restore_member(self, name):
        """Resume or restart the member `name`, without waiting for readiness."""
        if self.members[name].is_running:
            self.signal_member(name, signal.SIGCONT)
        else:
            self.members[name].start()

    def is_member_ready(self, name):
        child = self.members[name]
        assert child.is_running, child.describe_exit()
        if name in self._health_checks:
            return self._health_checks[name]()
        port = child.env.get("SIDELANE_PORT", child.env["SIDELANE_METRICS_PORT"])
        return is_responding(f"http://{LOOPBACK}:{port}/readyz")

    def wait_for_members(self, *names):
        wait_until(lambda: all(map(self.is_member_ready, names)), _START_SECONDS, interval=0.2)

    def get_mongo_primary(self):
        _, port = wait_until(lambda: self.db.client.primary)
        return self._mongo_by_port[port]

    def _connect(self, _, dedicated_nats, is_colocated):
        password = generate_password()
        self._nats_urls = self._start_nats(password, is_colocated)
        hosts = ",".join(self._start_mongo(password))
        url = f"mongodb://sidelane:{password}@{hosts}/{{}}?authSource=admin"
        super()._connect(
            Servers(self._nats_urls[0], None, url.format), dedicated_nats, is_colocated
        )

    def _create_replica(self, service, env):
        urls = ",".join(build_user_url(url, service) for url in self._nats_urls)
        return super()._create_replica(service, env | {"SIDELANE_NATS_URL": urls})

    def _add_server(self, kind, number, child, check):
        child.name = f"{kind}.{number}"
        self._servers[child.name], self._health_checks[child.name] = child, check
        self._cleanup.callback(child.kill)
        child.start()

    def _start_nats(self, password, is_colocated):
        ports, urls = [find_free_port() for _ in range(self._server_count)], []
        routes = ", ".join(f'"nats://{LOOPBACK}:{port}"' for port in ports)
        for number, route in enumerate(ports, 1):
            server = NatsServer(
                self._group,
                self.directory / f"nats.{number}",
                find_free_port(),
                password,
                is_colocated,
            )
            config_template = _NATS + (_ROUTES if self._server_count > 1 else "")
            with server.config.open("a") as config:
                config.write(config_template.format(host=LOOPBACK, route=route, routes=routes))
            self._add_server(
                "nats", number, server.child, lambda url=server.health_url: is_responding(url)
            )
            urls.append(server.url)
        return urls

    def _start_mongo(self, password):
        ports = [find_free_port() for _ in range(self._server_count)]
        self._mongo_by_port = {port: f"mongodb.{n}" for n, port in enumerate(ports, 1)}
        servers = [
            MongoServer(self._group, self.directory / name, port, password)
            for port, name in self._mongo_by_port.items()
        ]
        for number, server in enumerate(servers, 1):
            server.child.command += ["--setParameter", MONGO_PARAMETER]
            self._add_server("mongodb", number, server.child, lambda s=server: _is_member(s))
        servers[0].wait_until_ready()
        hosts = [f"{LOOPBACK}:{port}" for port in ports]
        with MongoClient(servers[0].build_url(), directConnection=True) as client:
            for host in hosts[1:]:
                wait_until(
                    lambda host=host: _add_replica_set_member(client, host),
                    _START_SECONDS,
                    interval=0.2,
                )
        wait_until(
            lambda: all(check() for check in self._health_checks.values()), _START_SECONDS, 0.2
        )
        return hosts


def _add_replica_set_member(client, host):
    with contextlib.suppress(PyMongoError):
        config = client.admin.command("replSetGetConfig")["config"]
        config["members"].append({"_id": len(config["members"]), "host": host})
        config["settings"] |= MONGO_SETTINGS
        return client.admin.command("replSetReconfig", config | {"version": config["version"] + 1})


def _is_member(server):
    with contextlib.suppress(PyMongoError), connect_to_mongo(server.build_url()) as client:
        state = client.admin.command("hello")
        return state.get("isWritablePrimary") or state.get("secondary")
