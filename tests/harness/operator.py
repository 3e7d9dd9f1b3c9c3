"""The operator, on a real kube-apiserver with the chart's CRDs and RBAC rules."""

import contextlib
import json
import ssl
import sys

import httpx
import yaml

from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ChildProcess, ProcessGroup
from sidelane_operator.kinds import GROUP, KINDS, VERSION
from tests.harness.deploy_tools import assert_command_succeeded, render_chart, run_binary
from tests.harness.kubernetes_api import start_api_server
from tests.harness.polling import wait_until
from tests.harness.stack import build_clean_environment

PLURALS = {kind.name: kind.plural for kind in KINDS}


class Namespace:
    """An administrator's client for one namespace, and `api` for its organisation."""

    def __init__(self, http, name, api):
        self.http, self.name, self.api = http, name, api

    def build_path(self, kind, name=""):
        group = "api/v1" if kind == "Secret" else f"apis/{GROUP}/{VERSION}"
        return f"/{group}/namespaces/{self.name}/{PLURALS.get(kind, 'secrets')}/{name}".rstrip("/")

    def send_manifest(self, kind, name, **fields):
        """Create or replace an object with server-side apply, and return the response."""
        api_version = "v1" if kind == "Secret" else f"{GROUP}/{VERSION}"
        return self.http.patch(
            self.build_path(kind, name),
            params={"fieldManager": "test", "force": "true"},
            json={"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields},
            headers={"content-type": "application/apply-patch+yaml"},
        )

    def apply_resource(self, kind, name, /, **spec):
        response = self.send_manifest(kind, name, spec=spec)
        assert response.is_success, response.text

    def apply_secret(self, name, **values):
        self.send_manifest("Secret", name, stringData=values).raise_for_status()

    def delete_resource(self, kind, name):
        self.http.delete(self.build_path(kind, name)).raise_for_status()

    def read_resource(self, kind, name):
        response = self.http.get(self.build_path(kind, name))
        return None if response.status_code == 404 else response.json()

    def wait_for_reason(self, kind, name, reason="Applied"):
        """Return the `Ready` condition, once it has `reason` for the current generation."""
        resource = {}

        def find_condition():
            resource.update(self.read_resource(kind, name))
            status = resource.get("status", {})
            if status.get("observedGeneration") == resource["metadata"]["generation"]:
                [condition] = status["conditions"]
                return condition["reason"] == reason and condition
            return None

        try:
            return wait_until(find_condition)
        except AssertionError:
            raise AssertionError(f"{kind}/{name} has {resource.get('status')}") from None


class OperatorCluster:
    def __init__(self, directory, server, http, namespaces):
        self.directory, self.server, self.http = directory, server, http
        self.namespaces = namespaces
        self.keys_directory, self.log_path = directory / "keys", directory / "operator.log"
        self.process = None

    def run_kubectl(self, *arguments, text=None):
        options = self.server.kubectl_options
        return assert_command_succeeded(run_binary("kubectl", *options, *arguments, text=text))

    def install_chart(self):
        """Return the operator's environment, as the chart's Deployment sets it."""
        mapping = {item.name: item.api.organization["name"] for item in self.namespaces}
        chart = render_chart(operator={"enabled": True, "keysSecret": "k", "namespaces": mapping})
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        manifests = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
            for name in ("tools", *mapping)
        ]
        text = yaml.safe_dump_all(manifests + chart)
        self.run_kubectl("create", "--warnings-as-errors", "--filename", "-", text=text)
        self.run_kubectl("wait", "--for=condition=Established", "crd", "--all")
        deployment = self.http.get("/apis/apps/v1/namespaces/tools/deployments/sidelane-operator")
        [container] = deployment.json()["spec"]["template"]["spec"]["containers"]
        return {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}

    def write_credentials(self):
        self.keys_directory.mkdir()
        for item in self.namespaces:
            (self.keys_directory / item.api.organization["name"]).write_text(item.api.key)
        token = self.run_kubectl("create", "token", "sidelane-operator", "--namespace", "tools")
        cluster = {"server": self.server.url, "certificate-authority": str(self.server.ca)}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token.strip()}}],
        }
        (self.directory / "kubeconfig").write_text(json.dumps(config))

    def stop_operator(self):
        self.process.process.terminate()
        assert self.process.process.wait(30) == 0, self.log_path.read_text()


@contextlib.contextmanager
def start_operator_cluster(directory, stack, namespace_names, **env):
    """Yield an `OperatorCluster`, with a new organisation of `stack` for each namespace."""
    with contextlib.ExitStack() as resources:
        server = resources.enter_context(start_api_server(directory, has_rbac=True))
        http = httpx.Client(
            base_url=server.url,
            verify=ssl.create_default_context(cafile=server.ca),
            headers={"Authorization": f"Bearer {server.token}"},
            timeout=60,
            trust_env=False,
        )
        resources.enter_context(http)
        namespaces = [
            Namespace(http, name, stack.create_organization_client()) for name in namespace_names
        ]
        cluster = OperatorCluster(directory, server, http, namespaces)
        env = build_clean_environment() | cluster.install_chart() | env
        cluster.write_credentials()
        port = find_free_port()
        env |= {
            "KUBECONFIG": str(directory / "kubeconfig"),
            "SIDELANE_URL": stack.url,
            "SIDELANE_LOG_LEVEL": "DEBUG",
            "SIDELANE_OPERATOR_KEYS_DIR": str(cluster.keys_directory),
            "SIDELANE_OPERATOR_PORT": str(port),
        }
        command = [sys.executable, "-m", "sidelane_cli", "serve", "operator"]
        group = resources.enter_context(ProcessGroup())
        cluster.process = ChildProcess(group, "operator", command, env, cluster.log_path)
        cluster.process.start()

        def is_healthy():
            assert cluster.process.is_running, cluster.log_path.read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success

        wait_until(is_healthy, timeout=60)
        yield cluster
