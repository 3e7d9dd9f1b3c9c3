"""Starts the local stack, supervises it and stops it in order."""

import contextlib
import errno
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sidelane_cli.errors import CommandError
from sidelane_cli.local.data_directory import (
    create_private_subdirectory,
    load_secrets,
    lock_data_directory,
)
from sidelane_cli.local.files import write_private_file
from sidelane_cli.local.mcp_runner import LocalMcpRunner
from sidelane_cli.local.mongo import MongoServer
from sidelane_cli.local.nats import EXTERNAL_USER, NatsServer, build_user_url
from sidelane_cli.local.ports import LOOPBACK, check_port
from sidelane_cli.local.processes import (
    ChildProcess,
    ProcessGroup,
    stop_processes,
    wait_until_ready,
)
from sidelane_cli.local.services import create_service_process, is_responding
from sidelane_cli.local.settings import LocalStackSettings
from sidelane_cli.local.workers import build_worker_environments
from sidelane_contracts.services import COLOCATED_SERVICES, SERVICES
from sidelane_runtime.settings import EnvironmentSettings, Settings, StartupError, load_settings

_SHELL_SAFE = re.compile(r"[\w@%+=:,./?\[\]-]*")


@dataclass(frozen=True, repr=False)
class LocalStack:
    url: str
    key: str
    env_file: Path
    children: list[ChildProcess]
    # Shell commands for the user to try.
    suggestions: list[str] = field(default_factory=list)


@contextlib.contextmanager
def run_local_stack(directory: Path, port: int, env: Mapping[str, str]) -> Iterator[LocalStack]:
    """Start the stack, and yield it once ready. Settings in `env` override generated ones."""
    host = env.get("SIDELANE_HOST") or LOOPBACK
    is_colocated = _load_settings(LocalStackSettings).colocate
    with lock_data_directory(directory) as group, contextlib.ExitStack() as exit_stack:
        _require_free_port(host, port)
        local_secrets = load_secrets(directory)
        nats_directory, mongo_directory = (
            create_private_subdirectory(directory, n) for n in ("nats", "mongodb")
        )
        nats = NatsServer(
            group,
            nats_directory,
            local_secrets.nats_port,
            local_secrets.nats_password,
            is_colocated,
        )
        mongo = MongoServer(
            group, mongo_directory, local_secrets.mongo_port, local_secrets.mongo_password
        )
        servers = _start_children([mongo.child, nats.child], exit_stack)
        addresses = {"SIDELANE_NATS_URL": nats.url, "SIDELANE_MONGO_URL": mongo.build_url()}
        # Validated once here; otherwise every service would report the same error.
        os.environ.update(addresses)
        _load_settings(Settings)
        runner_settings: dict[str, str] = {}
        if env.get("SIDELANE_MCP_CONFIG"):
            runner = LocalMcpRunner(group, env)
            servers = servers + _start_children([runner.child], exit_stack)
            runner.wait_until_ready()
            runner_settings = runner.proxy_settings
        nats.wait_until_ready()
        mongo.wait_until_ready()

        url, key = _build_url(host, port), env.get("SIDELANE_ADMIN_KEY") or local_secrets.admin_key
        settings = {
            "SIDELANE_ENCRYPTION_KEYS": local_secrets.encryption_key,
            **env,
            **addresses,
            **runner_settings,
            "SIDELANE_PUBLIC_URL": env.get("SIDELANE_PUBLIC_URL") or url,
            "SIDELANE_ADMIN_KEY": key,
            "SIDELANE_HOST": host,
            "SIDELANE_PORT": str(port),
        }
        client_env = {"SIDELANE_URL": url, "SIDELANE_KEY": key, **addresses}
        client_env["SIDELANE_OUTSIDE_NATS_URL"] = build_user_url(nats.url, EXTERNAL_USER)
        _write_env(directory / "env", client_env)
        children = servers + _start_services(group, settings, is_colocated, exit_stack)
        wait_until_ready("The gateway", lambda: is_responding(f"{url}/readyz"), children)
        yield LocalStack(url, key, directory / "env", children)


def _start_children(
    children: list[ChildProcess], exit_stack: contextlib.ExitStack
) -> list[ChildProcess]:
    exit_stack.callback(stop_processes, children)
    for child in children:
        if child.log and child.log.exists():
            child.log.replace(child.log.with_suffix(".previous.log"))
        child.start()
    return children


def _start_services(
    group: ProcessGroup,
    settings: dict[str, str],
    is_colocated: bool,
    exit_stack: contextlib.ExitStack,
) -> list[ChildProcess]:
    settings = settings | {"SIDELANE_WAIT_FOR": ",".join(SERVICES)}
    gateway_services, gateway_environments = ["gateway"], [settings]
    if is_colocated:
        gateway_services = list(COLOCATED_SERVICES)
        gateway_environments = build_worker_environments(settings, os.process_cpu_count() or 1)
    gateways = [
        create_service_process(group, gateway_services, env) for env in gateway_environments
    ]
    others = [
        create_service_process(group, [name], settings)
        for name in SERVICES
        if name not in gateway_services
    ]
    # The gateway stops first, so that the other services can finish its in-flight calls.
    return _start_children(others, exit_stack) + _start_children(gateways, exit_stack)


def _load_settings[S: EnvironmentSettings](settings: type[S]) -> S:
    try:
        return load_settings(settings)
    except StartupError as error:
        raise CommandError(error) from None


def _write_env(path: Path, values: dict[str, str]) -> None:
    """Write `values` to `path`, quoted only where a shell requires it, to suit simple parsers."""
    lines = [
        f"{name}={value if _SHELL_SAFE.fullmatch(value) else shlex.quote(value)}\n"
        for name, value in values.items()
    ]
    write_private_file(path, "".join(lines))


def _require_free_port(host: str, port: int) -> None:
    try:
        check_port(port, host)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CommandError(f"Port {port} is in use. Choose another with --port.") from error
        raise CommandError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error


def _build_url(host: str, port: int) -> str:
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
