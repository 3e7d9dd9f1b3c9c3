"""The chart against a real kube-apiserver."""

import pytest
import yaml

from tests.harness.deploy_tools import (
    ALL_OPTIONS,
    assert_command_succeeded,
    get_pod_specs,
    render_chart,
    run_binary,
)
from tests.harness.kubernetes_api import start_api_server

pytestmark = pytest.mark.deploy

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
NAMESPACE = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tools", "labels": RESTRICTED}},
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
]
DRY_RUN = "--dry-run=server", "--warnings-as-errors", "--validate=strict"


@pytest.fixture(scope="module")
def apply_manifests(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubernetes")

    def apply(manifests, *options):
        return run_binary(
            "kubectl",
            "apply",
            *server.kubectl_options,
            *("--namespace", "tools", "--filename", "-"),
            *options,
            text=yaml.safe_dump_all(manifests),
        )

    with start_api_server(directory) as server:
        assert_command_succeeded(apply(NAMESPACE))
        yield apply


@pytest.mark.parametrize(
    "values",
    [{}, ALL_OPTIONS | {"mcpConfigSecret": "mcp-servers"}],
    ids=["defaults", "every option"],
)
def test_restricted_namespace_admits_the_chart_and_its_pods(apply_manifests, values):
    manifests = render_chart(**values)
    manifests += [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": service}, "spec": pod}
        for service, pod in get_pod_specs(manifests).items()
    ]
    output = assert_command_succeeded(apply_manifests(manifests, *DRY_RUN))
    assert output.count("(server dry run)") == len(manifests)


def test_dry_run_rejects_a_pod_that_runs_as_root(apply_manifests):
    root = {"podSpec": {"securityContext": {"runAsNonRoot": False, "runAsUser": 0}}}
    process = apply_manifests(render_chart(services={"vault": root}), *DRY_RUN)
    assert process.returncode and 'would violate PodSecurity "restricted' in process.stderr
