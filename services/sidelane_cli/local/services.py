"""Creates the processes that run services."""

import base64
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sidelane_cli.local.nats import build_user_url
from sidelane_cli.local.ports import get_http_status
from sidelane_cli.local.processes import ChildProcess, ProcessGroup

_SERVICE_BY_SECRET = {
    "SIDELANE_ADMIN_KEY": "gateway",
    "SIDELANE_OIDC_CLIENT_SECRET": "gateway",
    "SIDELANE_ENCRYPTION_KEYS": "vault",
    "SIDELANE_TRANSIT_TOKEN": "vault",
    "SIDELANE_MCP_RUNNER_TOKEN": "mcp-proxy",
}


def generate_admin_key() -> str:
    return f"sl_{secrets.token_urlsafe(32)}"


def generate_encryption_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def create_service_process(
    group: ProcessGroup, services: Sequence[str], env: Mapping[str, str], log: Path | None = None
) -> ChildProcess:
    """Create a process for `services`, removing other services' secrets from `env`.

    It has the name and the NATS user of the first service.
    """
    service = services[0]
    service_env = {
        name: value
        for name, value in env.items()
        if _SERVICE_BY_SECRET.get(name, service) in services
    }
    # A shell that has loaded the stack's `env` file also has the admin key in this variable.
    service_env.pop("SIDELANE_KEY", None)
    if "SIDELANE_NATS_URL" in service_env:
        service_env["SIDELANE_NATS_URL"] = build_user_url(service_env["SIDELANE_NATS_URL"], service)
    return ChildProcess(group, service, build_serve_command(*services), service_env, log)


def build_serve_command(*services: str) -> list[str]:
    # -P: a file in the current directory must not shadow a module.
    return [sys.executable, "-P", "-m", "sidelane_cli", "serve", *services]


def is_responding(url: str) -> bool:
    """Return True if a GET of the local `url` returns 200."""
    return get_http_status(url) == 200
