"""A NATS server with JetStream, on loopback."""

import hmac
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

from sidelane_cli.local import binaries
from sidelane_cli.local.files import write_private_file
from sidelane_cli.local.ports import LOOPBACK, find_free_port, get_http_status
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, wait_until_ready
from sidelane_cli.nats_config import (
    OPERATOR_USER,
    get_external_username,
    get_password_variable,
    render_accounts,
)
from sidelane_contracts.services import SERVICES

# Every deployment has this organisation.
_ORGANIZATION = "default"
EXTERNAL_USER = get_external_username(_ORGANIZATION)

_MIN_FAILED_HEALTH_CHECKS = 2
_MIN_FREE_BYTES = 16 * 2**20

# The passwords are in a file because any user can read a command line.
# By default `max_file_store` follows the free space, so a start on a full disk loses the stream.
_CONFIG = """\
listen: "{host}:{port}"
http: "{host}:{monitor_port}"
jetstream {{ max_file_store: 1TB }}
{passwords}
{accounts}"""


def build_user_url(url: str, user: str) -> str:
    """Convert the operator's `url` to that of `user`. Any other URL is returned unchanged."""
    parts = urlsplit(url)
    if parts.username != OPERATOR_USER or not parts.password:
        return url
    address = parts.netloc.rpartition("@")[2]
    return f"nats://{user}:{_derive_password(user, parts.password)}@{address}"


def _derive_password(user: str, operator_password: str) -> str:
    derived = hmac.digest(operator_password.encode(), user.encode(), "sha256").hex()
    return operator_password if user == OPERATOR_USER else derived


def _render_config(port: int, monitor_port: int, password: str, is_colocated: bool) -> str:
    services = list(SERVICES)
    users = OPERATOR_USER, EXTERNAL_USER, *services
    return _CONFIG.format(
        host=LOOPBACK,
        port=port,
        monitor_port=monitor_port,
        passwords="\n".join(
            f'{get_password_variable(u)}: "{_derive_password(u, password)}"' for u in users
        ),
        accounts=render_accounts(
            services, [_ORGANIZATION], operator=True, is_colocated=is_colocated
        ),
    )


class NatsServer:
    def __init__(
        self,
        group: ProcessGroup,
        directory: Path,
        port: int,
        password: str,
        is_colocated: bool = False,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.url = f"nats://{OPERATOR_USER}:{password}@{LOOPBACK}:{port}"
        self.config = directory / "nats.conf"
        self.store = directory / "data"
        self._port = port
        monitor_port = find_free_port()
        self.health_url = f"http://{LOOPBACK}:{monitor_port}/healthz"
        self._failed_check_count = 0
        write_private_file(self.config, _render_config(port, monitor_port, password, is_colocated))
        command: list[str | Path] = [
            binaries.find_nats_server(),
            "-c",
            self.config,
            "-sd",
            self.store,
        ]
        # One core is enough for a local stack; more cores add 25% CPU for thread wake-ups.
        env = {"GOMAXPROCS": "1"}
        self.child = ChildProcess(
            group, "nats", command, env, directory / "nats.log", needs_restart=self._needs_restart
        )

    def wait_until_ready(self) -> None:
        wait_until_ready("NATS", self._is_ready, [self.child])

    def _needs_restart(self) -> bool:
        """After a failed write, a stream rejects every write until its server restarts."""
        # The check also fails until the streams are loaded, and while one is being created.
        is_failing = get_http_status(self.health_url) not in (None, 200) and self._is_ready()
        self._failed_check_count = self._failed_check_count + 1 if is_failing else 0
        return (
            self._failed_check_count >= _MIN_FAILED_HEALTH_CHECKS
            # On a full disk, a restart would only interrupt the calls that still work.
            and shutil.disk_usage(self.config.parent).free >= _MIN_FREE_BYTES
        )

    def _is_ready(self) -> bool:
        try:
            with socket.create_connection((LOOPBACK, self._port), timeout=1) as connection:
                return connection.recv(4) == b"INFO"
        except OSError:
            return False
