"""Gitea from conda-forge, on loopback, with SQLite and no outbound connections."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx

from sidelane_cli.local.binaries import ensure_cached, install_from_conda_forge
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import (
    ChildProcess,
    ProcessGroup,
    stop_processes,
    wait_until_ready,
)

VERSION = "1.25.5"

_NOBODY_UID = 65534
_ADMIN_NAME, _PASSWORD = "site-admin", "a-test-password"
_CONFIGURATION = """
[server]
HTTP_ADDR = {host}
HTTP_PORT = {port}
ROOT_URL = http://{host}:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = warn
"""


@dataclass
class GiteaUser:
    name: str
    token: str
    # Sends `token`. Its base URL is the API's.
    client: httpx.Client


class Gitea:
    def __init__(self, url, cleanup):
        self.url = url
        self.api_url = f"{url}/api/v1"
        self._cleanup = cleanup
        self._admin = self._create_client(auth=(_ADMIN_NAME, _PASSWORD))

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self._admin.get("/version").is_success
        return False

    def fetch_document(self):
        """Return the text of the Swagger 2.0 document that Gitea serves."""
        return self._admin.get(f"{self.url}/swagger.v1.json").raise_for_status().text

    def create_user(self, name):
        account = {"username": name, "email": f"{name}@example.com", "password": _PASSWORD}
        self._admin.post(
            "/admin/users", json=account | {"must_change_password": False}
        ).raise_for_status()
        response = self._admin.post(
            f"/users/{name}/tokens", json={"name": "test", "scopes": ["all"]}
        )
        token = response.raise_for_status().json()["sha1"]
        client = self._create_client(headers={"Authorization": f"token {token}"})
        return GiteaUser(name, token, client)

    def _create_client(self, **options):
        client = httpx.Client(base_url=self.api_url, trust_env=False, timeout=60, **options)
        return self._cleanup.enter_context(client)


@contextlib.contextmanager
def start_gitea():
    """Start an empty Gitea, and yield its `Gitea`."""
    install = partial(install_from_conda_forge, f"gitea=={VERSION}")
    programs = ensure_cached(f"gitea-{VERSION}", install) / "bin"
    with contextlib.ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        port, configuration = find_free_port(), directory / "app.ini"
        configuration.write_text(_CONFIGURATION.format(host=LOOPBACK, port=port))
        command = [programs / "gitea"]
        if os.getuid() == 0:
            # Gitea does not run as root, and no other user can read root's cache.
            as_nobody = [f"--reuid={_NOBODY_UID}", f"--regid={_NOBODY_UID}", "--clear-groups"]
            command = ["setpriv", *as_nobody, shutil.copy(programs / "gitea", directory)]
            for path in directory, configuration:
                os.chown(path, _NOBODY_UID, _NOBODY_UID)
        command += ["--work-path", directory, "--config", configuration]
        environment = {"PATH": f"{os.defpath}:{programs}", "HOME": str(directory), "USER": "gitea"}
        account = ["--username", _ADMIN_NAME, "--password", _PASSWORD, "--email", "a@example.com"]
        for arguments in ["migrate"], ["admin", "user", "create", "--admin", *account]:
            result = subprocess.run(
                [*command, *arguments], cwd=directory, env=environment, capture_output=True
            )
            assert result.returncode == 0, result.stdout + result.stderr
        group = cleanup.enter_context(ProcessGroup())
        child = ChildProcess(group, "gitea", [*command, "web"], environment, directory / "log.txt")
        child.start()
        cleanup.callback(stop_processes, [child])
        gitea = Gitea(f"http://{LOOPBACK}:{port}", cleanup)
        wait_until_ready("gitea", gitea.is_ready, [child])
        yield gitea
