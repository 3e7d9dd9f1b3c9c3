"""HashiCorp Vault from conda-forge: a development server on loopback, with a transit key."""

import contextlib
import os
import secrets
import signal
from functools import partial

import httpx

from sidelane_cli.local.binaries import ensure_cached, install_from_conda_forge
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, wait_until_ready

VERSION = "2.0.1"


class KeyService:
    def __init__(self, url, client, child):
        self.url, self._client, self._child = url, client, child

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self._client.get("sys/mounts/secret").is_success
        return False

    def post(self, path, **body):
        """Send a request with the root token."""
        response = self._client.post(path, json=body)
        assert response.is_success, response.text
        return response

    def create_policy(self, *operations):
        """Return the name of a new policy that allows `operations` with the key `sidelane`."""
        name = "-".join(operations)
        rule = 'path "transit/{}/sidelane" {{ capabilities = ["update"] }}'
        self.post(f"sys/policies/acl/{name}", policy="\n".join(map(rule.format, operations)))
        return name

    def create_token(self, *operations):
        policies = [self.create_policy(*operations)]
        response = self.post("auth/token/create", policies=policies, period="24h")
        return response.json()["auth"]["client_token"]

    @contextlib.contextmanager
    def suspend_process(self):
        """Make the server unresponsive. A restart would lose its in-memory storage."""
        self._child.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def start_key_service(directory):
    install = partial(install_from_conda_forge, f"vault=={VERSION}")
    program = ensure_cached(f"vault-{VERSION}", install) / "bin" / "vault"
    address, root_token = f"{LOOPBACK}:{find_free_port()}", secrets.token_hex(16)
    options = [f"-dev-listen-address={address}", f"-dev-root-token-id={root_token}"]
    command = [program, "server", "-dev", "-dev-no-store-token", *options]
    url, headers = f"http://{address}", {"X-Vault-Token": root_token}
    with (
        ProcessGroup() as group,
        httpx.Client(base_url=f"{url}/v1/", headers=headers, trust_env=False, timeout=30) as client,
    ):
        environment = {"PATH": os.defpath, "HOME": str(directory)}
        child = ChildProcess(group, "key-service", command, environment, directory / "transit.log")
        child.start()
        try:
            service = KeyService(url, client, child)
            wait_until_ready("The key service", service.is_ready, [child])
            service.post("sys/mounts/transit", type="transit")
            service.post("transit/keys/sidelane")
            yield service
        finally:
            child.kill()
