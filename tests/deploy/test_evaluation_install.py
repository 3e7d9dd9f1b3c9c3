"""`helm install` of the evaluation mode on a real kube-apiserver, which runs no pods."""

import json

import pytest

from tests.harness.deploy_tools import EVALUATION, assert_command_succeeded, run_binary, run_helm
from tests.harness.kubernetes_api import start_api_server

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(400)]


def test_upgrade_and_reinstall_keep_the_generated_keys(tmp_path):
    with start_api_server(tmp_path) as server:
        helm_options = (
            *("--kube-apiserver", server.url, "--kube-token", server.token),
            *("--kube-ca-file", server.ca, "--namespace", "trial"),
        )

        def run_kubectl(*arguments):
            options = (
                *("--server", server.url, "--token", server.token, "--namespace", "trial"),
                *("--certificate-authority", server.ca, "--cache-dir", tmp_path / "cache"),
            )
            return assert_command_succeeded(run_binary("kubectl", *options, *arguments))

        def install_chart(**values):
            """Install or upgrade the release, and return the data of its Secret."""
            arguments = "upgrade", "--install", *helm_options, "sidelane"
            process = run_helm(*arguments, values=EVALUATION | values)
            assert "Print the admin key" in assert_command_succeeded(process)
            assert "PodSecurity" not in process.stderr
            secret = run_kubectl("get", "secret", "sidelane-evaluation", "--output=json")
            return json.loads(secret)["data"]

        run_kubectl("create", "namespace", "trial")
        run_kubectl("label", "namespace", "trial", "pod-security.kubernetes.io/warn=restricted")
        keys = install_chart()
        assert len(run_kubectl("get", "statefulsets", "--output=name").split()) == 2
        assert install_chart(colocatedWorkers=2) == keys
        assert_command_succeeded(run_binary("helm", "uninstall", *helm_options, "sidelane"))
        assert install_chart() == keys
