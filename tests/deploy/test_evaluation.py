"""The evaluation mode: its rendered NATS, MongoDB and services, as local processes."""

import base64
import copy
import json
import sys

import httpx
import pytest

from sidelane_cli.local import binaries
from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ProcessGroup, stop_processes, wait_until_ready
from sidelane_cli.local.services import is_responding
from tests.deploy.release import Pod, Release
from tests.harness.api import TOKEN, VALUES, assert_created, build_orders_connector, call_tool_ok
from tests.harness.deploy_tools import EVALUATION, filter_manifests, get_pod_specs, render_chart
from tests.harness.runs import submit_run, wait_for_run

pytestmark = [
    pytest.mark.timing,
    pytest.mark.deploy,
    pytest.mark.timeout(400),
    pytest.mark.skipif(sys.platform != "linux", reason="Each pod needs its own loopback address."),
]

SERVER_ADDRESSES = {"nats": "127.0.1.1", "mongodb": "127.0.1.2"}
READY_LINES = {"nats": "Server is ready", "mongodb": "MongoDB is ready"}


def read_generated_secret(manifests):
    """Decode the Secret, with each Service's DNS name replaced by the address of its pod."""
    secret = filter_manifests("Secret", manifests)[None]
    text = json.dumps({key: base64.b64decode(v).decode() for key, v in secret["data"].items()})
    for server, address in SERVER_ADDRESSES.items():
        metadata = filter_manifests("Service", manifests)[server]["metadata"]
        text = text.replace(f"@{metadata['name']}.{metadata['namespace']}.svc:", f"@{address}:")
    return {secret["metadata"]["name"]: json.loads(text)}


def start_server(group, server, manifests, secrets, directory):
    """Run the containers of the StatefulSet `server`, and return their processes."""
    stateful_set = filter_manifests("StatefulSet", manifests)[server]["spec"]
    spec = copy.deepcopy(stateful_set["template"]["spec"])
    (claim,) = stateful_set["volumeClaimTemplates"]
    spec["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
    # Each pod has its own file system.
    spec = json.loads(json.dumps(spec).replace("/mounts/", f"/mounts/{server}/"))
    image_path = binaries.find_nats_server().parent, binaries.find_mongod().parent
    directory.mkdir(exist_ok=True)

    def start_container(container):
        pod_spec = spec | {"containers": [container]}
        return Pod(group, pod_spec, SERVER_ADDRESSES[server], secrets, directory, image_path)

    for container in spec.get("initContainers", ()):
        child = start_container(container).child
        assert child.process.wait(60) == 0, child.log.read_text()
    pods = [start_container(container) for container in spec["containers"]]
    children = [pod.child for pod in pods]
    wait_until_ready(server, lambda: READY_LINES[server] in children[-1].log.read_text(), children)
    if server == "nats":
        wait_until_ready(server, lambda: pods[0].is_probe_passing("livenessProbe"), children)
    return children


@pytest.mark.parametrize("worker_count", [0, 2], ids=["separate", "colocated"])
def test_release_serves_calls_and_keeps_its_data(worker_count, upstream, tmp_path, wait_until):
    manifests = render_chart(
        **EVALUATION | {"evaluation": {"enabled": True, "natsMonitorPort": find_free_port()}},
        colocatedWorkers=worker_count,
        listenAddress="",
        ports={"http": find_free_port(), "metrics": find_free_port()},
        networkPolicy={server: {"port": find_free_port()} for server in SERVER_ADDRESSES},
        mountRoot=str(tmp_path / "mounts"),
        defaults={"env": {"SIDELANE_EGRESS_ALLOW": "127.0.0.1"}},
        services={"forms": {"enabled": False}, "turns": {"enabled": False}},
    )
    secrets = read_generated_secret(manifests)
    headers = {"Authorization": f"Bearer {secrets['sidelane-evaluation']['admin-key']}"}

    def start_servers(log_directory):
        return [
            child
            for server in SERVER_ADDRESSES
            for child in start_server(group, server, manifests, secrets, log_directory)
        ]

    with ProcessGroup() as group:
        servers = start_servers(tmp_path / "first-start")
        release = Release(group, manifests, secrets, tmp_path)
        release.start_pods(get_pod_specs(manifests))
        (gateway,) = (pod for pod in release.pods if pod.service == "gateway")
        url = f"http://{gateway.address}:{gateway.ports['http']}"
        with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as api:
            assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
            assert not call_tool_ok(api, "api__orders", variables=VALUES)["is_error"]
            assert upstream.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"
            # The scheduler reaches dispatch over NATS in both layouts.
            run = submit_run(api, "api__orders", variables=VALUES)
            assert wait_for_run(api, run)["status"] == "completed"
            for name in gateway.ports.keys() - {"http"}:
                metrics_url = f"http://{gateway.address}:{gateway.ports[name]}/readyz"
                wait_until(lambda metrics_url=metrics_url: is_responding(metrics_url))

            stop_processes(servers)
            # NATS 2.10 exits with 1 on SIGTERM.
            assert [child.process.returncode for child in servers[1:]] == [0, 0]
            start_servers(tmp_path / "second-start")
            wait_until(lambda: api.get("/usage").json().get("totals", {}).get("calls") == 2, 60)
            assert api.get(f"/runs/{run['id']}").json()["status"] == "completed"
    assert "violation" not in (tmp_path / "first-start/nats-127.0.1.1.log").read_text().lower()
