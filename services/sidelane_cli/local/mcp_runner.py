"""The MCP runner of the local stack."""

import secrets
from collections.abc import Mapping

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, wait_until_ready
from sidelane_cli.local.services import build_serve_command, is_responding
from sidelane_contracts.services import MCP_RUNNER

_RUNNER_SETTING_PREFIXES = ("SIDELANE_MCP_", "SIDELANE_LOG_LEVEL", "SIDELANE_DRAIN_SECONDS")
# Variables with these prefixes may contain the credentials of other services. All others are
# inherited, since the configuration file may refer to them as `${NAME}`.
_EXCLUDED_PREFIXES = ("SIDELANE_", "NATS_PASSWORD_", "MONGODB_PASSWORD", "OTEL_")


class LocalMcpRunner:
    """A runner on a free loopback port. Its token is generated for each run, and is not stored."""

    def __init__(self, group: ProcessGroup, env: Mapping[str, str]) -> None:
        port, token = find_free_port(), secrets.token_urlsafe(32)
        self._url = f"http://{LOOPBACK}:{port}"
        self.proxy_settings = {
            "SIDELANE_MCP_RUNNER_URL": self._url,
            "SIDELANE_MCP_RUNNER_TOKEN": token,
        }
        runner_env = {name: value for name, value in env.items() if _is_runner_variable(name)} | {
            "SIDELANE_MCP_RUNNER_HOST": LOOPBACK,
            "SIDELANE_MCP_RUNNER_PORT": str(port),
            "SIDELANE_MCP_RUNNER_TOKEN": token,
        }
        self.child = ChildProcess(group, MCP_RUNNER, build_serve_command(MCP_RUNNER), runner_env)

    def wait_until_ready(self) -> None:
        url = f"{self._url}/readyz"
        wait_until_ready("The MCP runner", lambda: is_responding(url), [self.child])


def _is_runner_variable(name: str) -> bool:
    # Settings are case-insensitive.
    name = name.upper()
    return name.startswith(_RUNNER_SETTING_PREFIXES) or not name.startswith(_EXCLUDED_PREFIXES)
