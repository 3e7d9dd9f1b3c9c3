"""A real kube-apiserver, which has no nodes and listens on loopback."""

import contextlib
import secrets
import ssl
from types import SimpleNamespace

import httpx

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import ChildProcess, ProcessGroup, wait_until_ready
from tests.harness.certificates import write_certificates
from tests.harness.deploy_tools import install_binary


def _start_process(group, directory, name, options):
    command = [install_binary(name), *(f"--{option}={value}" for option, value in options.items())]
    child = ChildProcess(group, name, command, {}, directory / f"{name}.log")
    child.start()
    return child


@contextlib.contextmanager
def start_api_server(directory, has_rbac=False):
    """Yield the server's `.url`, an administrator's `.token`, and the path of its `.ca`."""
    token, port = secrets.token_hex(), find_free_port()
    client_url, peer_url = (f"http://{LOOPBACK}:{find_free_port()}" for _ in range(2))
    url, tls = f"https://{LOOPBACK}:{port}", write_certificates(directory)
    (directory / "tokens").write_text(f"{token},admin,1,system:masters\n")
    etcd = {
        "data-dir": directory / "etcd",
        "listen-client-urls": client_url,
        "advertise-client-urls": client_url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
    }
    options = {
        "etcd-servers": client_url,
        "bind-address": LOOPBACK,
        "advertise-address": LOOPBACK,
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": tls.server,
        "tls-private-key-file": tls.server,
        "authorization-mode": "RBAC" if has_rbac else "AlwaysAllow",
        "token-auth-file": directory / "tokens",
        "service-account-issuer": url,
        "service-account-key-file": tls.server,
        "service-account-signing-key-file": tls.server,
    }
    client = httpx.Client(
        verify=ssl.create_default_context(cafile=tls.ca),
        headers={"Authorization": f"Bearer {token}"},
        trust_env=False,
    )

    def is_ready():
        try:
            return client.get(f"{url}/readyz").status_code == 200
        except httpx.TransportError:
            return False

    with ProcessGroup() as group, client:
        children = [
            _start_process(group, directory, "etcd", etcd),
            _start_process(group, directory, "kube-apiserver", options),
        ]
        wait_until_ready("Kubernetes", is_ready, children)
        kubectl_options = "--server", url, "--token", token, "--certificate-authority", tls.ca
        kubectl_options += "--cache-dir", directory / "cache"
        yield SimpleNamespace(url=url, token=token, ca=tls.ca, kubectl_options=kubectl_options)
