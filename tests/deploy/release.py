"""A release of the chart as local processes. Simulates the kubelet and the controllers."""

import itertools
import os
import re
import shutil
import sys
from pathlib import Path

from sidelane_cli.local.processes import ChildProcess, wait_until_ready
from sidelane_cli.local.services import is_responding
from tests.harness.deploy_tools import get_pod_specs


class Pod:
    """Runs the rendered command with the rendered environment, on a loopback address of its own."""

    def __init__(self, group, spec, address, secrets, directory, image_path=()):
        (self._container,) = spec["containers"]
        self.service = self._container["name"]
        self.address = address
        self.ports = {
            port["name"]: port["containerPort"] for port in self._container.get("ports", ())
        }
        self._grace_period_seconds = spec["terminationGracePeriodSeconds"]
        self._secrets = secrets
        self._mount_volumes(spec["volumes"])
        # The image provides the executable and a home directory.
        path = os.pathsep.join(map(str, [Path(sys.executable).parent, *image_path, os.defpath]))
        env = {"PATH": path, "HOME": str(directory)}
        env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        env |= {
            variable["name"]: self._resolve_env_value(variable)
            for variable in self._container.get("env", ())
        }
        name = f"{self.service}-{address}"
        command = [
            re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], argument)
            for argument in self._container["command"]
        ]
        self.child = ChildProcess(group, name, command, env, directory / f"{name}.log")
        self.child.start()
        # Lower the priority, so that 16 starting pods do not starve the local NATS and MongoDB.
        os.setpriority(os.PRIO_PROCESS, self.child.process.pid, os.nice(0) + 5)

    def is_probe_passing(self, probe):
        get = self._container[probe]["httpGet"]
        return is_responding(f"http://{self.address}:{self.ports[get['port']]}{get['path']}")

    def wait_for_exit(self):
        return self.child.process.wait(self._grace_period_seconds)

    def _resolve_env_value(self, variable):
        match variable:
            case {"value": value}:
                return value
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                return self.address
        source = variable["valueFrom"]["secretKeyRef"]
        return self._secrets[source["name"]][source["key"]]

    def _mount_volumes(self, volumes):
        paths = {
            mount["name"]: Path(mount["mountPath"]) for mount in self._container["volumeMounts"]
        }
        for volume in volumes:
            path = paths[volume["name"]]
            if path.exists():
                continue
            if "hostPath" in volume:
                shutil.copytree(volume["hostPath"]["path"], path)
                continue
            path.mkdir(parents=True)
            if "emptyDir" in volume:
                continue
            secret = self._secrets[volume["secret"]["secretName"]]
            for item in volume["secret"]["items"]:
                (path / item["path"]).write_text(secret[item["key"]])


class Release:
    def __init__(self, group, manifests, secrets, directory):
        self._specs = get_pod_specs(manifests)
        self._group, self._secrets, self._directory = group, secrets, directory
        self._addresses = (f"127.0.0.{number}" for number in itertools.count(2))
        # The ready pods, excluding terminating ones.
        self.pods = []

    def start_pods(self, services):
        """Start a pod for each of `services` concurrently, and wait for their probes."""
        pods = [
            Pod(
                self._group,
                self._specs[name],
                next(self._addresses),
                self._secrets,
                self._directory,
            )
            for name in services
        ]
        children = [pod.child for pod in pods]
        for probe in "startupProbe", "readinessProbe", "livenessProbe":
            for pod in pods:
                wait_until_ready(pod.child.name, lambda: pod.is_probe_passing(probe), children)  # noqa: B023
        self.pods = self.pods + pods

    def roll_pods(self, before_removal):
        """Replace every pod as `helm upgrade` does: all services at once, a replica at a time."""
        old_pods = list(self.pods)
        while batch := list({pod.service: pod for pod in old_pods}.values()):
            self.start_pods([pod.service for pod in batch])
            for pod in batch:
                pod.child.process.terminate()
                old_pods.remove(pod)
            # Kubernetes signals a pod before every node has taken it out of its Service.
            before_removal(batch)
            self.pods = [pod for pod in self.pods if pod not in batch]
            assert [pod.wait_for_exit() for pod in batch] == [0] * len(batch)

    def list_gateway_addresses(self):
        return [(pod.address, pod.ports["http"]) for pod in self.pods if pod.service == "gateway"]

    def read_logs(self):
        return {path.name: path.read_text() for path in self._directory.glob("*.log")}
