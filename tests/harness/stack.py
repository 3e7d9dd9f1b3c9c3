"""Runs Sidelane's services as separate processes, and records everything that they emit."""

import contextlib
import os
import secrets

import httpx
import pymongo
from pymongo import MongoClient
from pymongo.errors import PyMongoError

from sidelane_cli.local import processes
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.services import (
    create_service_process,
    generate_admin_key,
    generate_encryption_key,
    is_responding,
)
from sidelane_contracts.services import COLOCATED_SERVICES, SERVICES
from tests.harness.collector import OtlpCollector
from tests.harness.listener import NatsRecorder
from tests.harness.servers import start_nats


def build_clean_environment():
    """Return this process's environment without Sidelane, OpenTelemetry and proxy settings."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SIDELANE_", "OTEL_")) and not name.lower().endswith("_proxy")
    }


class Stack:
    """Name a service twice in `services` for two replicas. In `env`, None unsets a variable.

    `stop`, `kill`, `start` and `read_log` take a service ("dispatch": all its replicas) or one
    replica ("dispatch.2"). With dedicated NATS, `stop`, `kill` and `start` also take "nats".
    With `is_colocated`, each gateway's process also runs dispatch and mcp-proxy.
    """

    def __init__(
        self,
        servers,
        directory,
        services=None,
        env=None,
        *,
        dedicated_nats=True,
        is_colocated=False,
    ):
        self.directory = directory
        self.is_colocated = is_colocated
        self._gateway_services = COLOCATED_SERVICES if is_colocated else ("gateway",)
        self.replicas = {}
        self.urls = []  # One for each gateway.
        with contextlib.ExitStack() as self._cleanup:
            self._group = self._cleanup.enter_context(processes.ProcessGroup())
            self._connect(servers, dedicated_nats, is_colocated)
            services = list(SERVICES if services is None else services)
            self.env = self._build_environment(services) | (env or {})
            self.admin_key = self.env["SIDELANE_ADMIN_KEY"]
            self._cleanup.callback(lambda: [child.kill() for child in self.replicas.values()])
            services = [
                service for service in services if service not in self._gateway_services[1:]
            ]
            self._start_replicas([self._create_replica(service, {}) for service in services])
            self._cleanup = self._cleanup.pop_all()

    @property
    def url(self):
        return self.urls[0]

    def close(self):
        self._cleanup.close()

    def create_client(self, key=None, **options):
        """Return an httpx client with `key` (default: admin). It is closed with the stack."""
        client = httpx.Client(**self._build_client_options(key) | options)
        client.key = key or self.admin_key
        self._cleanup.callback(client.close)
        return client

    def create_async_client(self, key=None, **options):
        """Return an async client with no connection limit. Use it in `async with`."""
        limits = httpx.Limits(max_connections=None)
        return httpx.AsyncClient(**self._build_client_options(key) | {"limits": limits} | options)

    def create_organization_client(self):
        """Create an organisation (`.organization`); return a client with its key (`.key`)."""
        body = {"name": f"org_{secrets.token_hex(6)}", "allowed_issuers": [{"issuer": "*"}]}
        with self.create_client() as admin:
            response = admin.post("/organizations", json=body)
        assert response.status_code == 201, response.text
        client = self.create_client(response.json()["key"])
        client.organization = response.json()
        return client

    def add_replica(self, service, env=None):
        """Start an additional replica of `service` and return its name."""
        child = self._create_replica(service, env or {})
        self._start_replicas([child])
        return child.name

    def start(self, name, env=None):
        """Start the stopped processes of `name`, persist `env`, and wait for readiness."""
        stopped = [child for child in self._find_processes(name) if not child.is_running]
        for child in stopped:
            child.env = _drop_unset(child.env | (env or {}))
        if name != "nats":
            self._start_replicas(stopped)
        elif stopped:
            self.nats.child.start()
            self.nats.wait_until_ready()
            self.listener.wait_connected()

    def stop(self, name):
        processes.stop_processes(self._find_processes(name))

    def kill(self, name):
        for child in self._find_processes(name):
            child.kill()

    def get_pid(self, name):
        return self._find_processes(name)[0].process.pid

    def read_log(self, name):
        return "".join(
            child.log.read_text(errors="replace") for child in self._find_processes(name)
        )

    def scrape_metrics(self, name):
        """Return the Prometheus metrics of the running replica `name`."""
        port = self._find_processes(name)[0].env["SIDELANE_METRICS_PORT"]
        return httpx.get(f"http://{LOOPBACK}:{port}/metrics", verify=False, trust_env=False).text

    def list_spans(self, trace_id=None):
        """Return the spans exported so far. Export is batched, so poll with `wait_until`."""
        return [
            span
            for span in self.collector.list_exported_spans()
            if trace_id in (None, span.trace_id)
        ]

    def list_events(self):
        """Return the CloudEvents published so far, of every organisation."""
        return self.listener.list_published_events()

    def _connect(self, servers, dedicated_nats, is_colocated):
        self.nats = (
            start_nats(self._group, self.directory / "nats", is_colocated)
            if dedicated_nats
            else None
        )
        if self.nats:
            self._cleanup.callback(self.nats.child.kill)
        self.nats_url = self.nats.url if self.nats else servers.nats_url
        self.nats_store = self.nats.store if self.nats else servers.nats_store
        self.mongo_url = servers.database_url(f"stack_{secrets.token_hex(6)}")
        self.db = self._cleanup.enter_context(MongoClient(self.mongo_url)).get_default_database()
        self._cleanup.callback(self._drop_database)
        self.collector = self._cleanup.enter_context(contextlib.closing(OtlpCollector()))
        self.listener = self._cleanup.enter_context(contextlib.closing(NatsRecorder(self.nats_url)))

    def _drop_database(self):
        # A killed process's transaction blocks the drop for over a minute. The name is not reused.
        with contextlib.suppress(PyMongoError), pymongo.timeout(5):
            self.db.client.drop_database(self.db.name)

    def _build_environment(self, services):
        return build_clean_environment() | {
            "SIDELANE_NATS_URL": self.nats_url,
            "SIDELANE_MONGO_URL": self.mongo_url,
            "SIDELANE_HOST": LOOPBACK,
            "SIDELANE_ADMIN_KEY": generate_admin_key(),
            "SIDELANE_ENCRYPTION_KEYS": generate_encryption_key(),
            "SIDELANE_EGRESS_ALLOW": f"{LOOPBACK}/32,localhost",
            "SIDELANE_LOG_LEVEL": "DEBUG",
            "SIDELANE_WAIT_FOR": ",".join(dict.fromkeys(services)),
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }

    def _create_replica(self, service, env):
        number = sum(name.startswith(f"{service}.") for name in self.replicas) + 1
        name = f"{service}.{number}"
        env = self.env | {"SIDELANE_METRICS_PORT": find_free_port()} | env
        if service == "gateway":
            env["SIDELANE_PORT"] = str(find_free_port())
            self.urls.append(_get_gateway_url(env))
        log = self.directory / f"{name}.log"
        services = self._gateway_services if service == "gateway" else [service]
        child = create_service_process(self._group, services, _drop_unset(env), log)
        child.name = name
        self.replicas[name] = child
        return child

    def _start_replicas(self, children):
        checks = [self._launch_replica(child) for child in children]
        try:
            processes.wait_until_ready("The stack", lambda: all(c() for c in checks), children)
        except Exception as error:
            for child in children:
                error.add_note(f"--- {child.name}\n{self.read_log(child.name)[-2000:]}")
            raise
        self.listener.subscribe_to_streams()

    def _launch_replica(self, child):
        """Start `child`, and return its readiness check."""
        log_offset = child.log.stat().st_size if child.log.exists() else 0
        child.start()
        if child.name.startswith("gateway."):
            return lambda: is_responding(f"{_get_gateway_url(child.env)}/readyz")
        is_ready_log_disabled = child.env.get("SIDELANE_LOG_LEVEL") in ("WARNING", "ERROR")
        return lambda: (
            is_ready_log_disabled or b'"message": "ready"' in child.log.read_bytes()[log_offset:]
        )

    def _find_processes(self, name):
        if name == "nats":
            assert self.nats, "Only a private stack's NATS can be stopped: use start_stack."
            return [self.nats.child]
        if name in self._gateway_services:
            name = "gateway"
        children = [
            child for key, child in self.replicas.items() if name in (key, key.split(".")[0])
        ]
        assert children, f"This stack has no {name}, only {', '.join(self.replicas)}"
        return children

    def _build_client_options(self, key):
        headers = {"Authorization": f"Bearer {key or self.admin_key}"}
        # Plain HTTP on loopback: loading the CA bundle would only slow each test down.
        http_options = {"verify": False, "trust_env": False}
        return {"base_url": self.url, "headers": headers, "timeout": 60} | http_options


def _get_gateway_url(env):
    return f"http://{LOOPBACK}:{env['SIDELANE_PORT']}"


def _drop_unset(env):
    return {name: str(value) for name, value in env.items() if value is not None}
