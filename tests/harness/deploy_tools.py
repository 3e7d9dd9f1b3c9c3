"""Deployment binaries (helm, kubectl and others), and the rendered Helm chart."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from sidelane_cli.local import binaries

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm/sidelane"
SERVICES = ("audit", "dispatch", "forms", "gateway", "mcp-proxy", "scheduler", "turns", "vault")
REQUIRED_VALUES = {"image": {"repository": "registry.example/sidelane"}, "existingSecret": "keys"}
EVALUATION = {"evaluation": {"enabled": True}, "existingSecret": ""}
HTTP_ROUTE = {
    "httpRoute": {
        "enabled": True,
        "parentRefs": [{"name": "public", "namespace": "gateways", "sectionName": "https"}],
        "hostnames": ["tools.example"],
    },
    "trustedProxies": ["10.1.0.0/24"],
}
ALL_OPTIONS = {
    "caSecrets": {"nats": "nats-ca", "mongodb": "mongodb-ca", "egress": "company-ca"},
    "formsVolume": {"persistentVolumeClaim": {"claimName": "forms"}},
    "ingress": {"enabled": True, "className": "a", "host": "tools.example", "tlsSecret": "tls"},
    "trustedProxies": ["10.1.0.0/24", "fd00::1"],
    "monitoring": {"dashboard": True},
    "networkPolicy": {"extraEgress": [{"ports": [{"port": 4318}]}]},
    "defaults": {
        "autoscaling": {"enabled": True},
        "secretEnv": {"OTEL_EXPORTER_OTLP_HEADERS": {"name": "telemetry", "key": "headers"}},
        "podAnnotations": {"team": "platform"},
        "podSpec": {"nodeSelector": {"pool": "tools"}},
        "volumes": [{"name": "more", "configMap": {"name": "more"}}],
        "volumeMounts": [{"name": "more", "mountPath": "/more"}],
    },
}

_PACKAGES = {
    "etcd": "etcd",
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "mongodump": "mongo-tools",
    "mongorestore": "mongo-tools",
    "prometheus": "prometheus",
}


def install_binary(name):
    package = _PACKAGES[name]
    directory = binaries.ensure_cached(
        package, lambda to: binaries.install_from_conda_forge(package, to)
    )
    return directory / "bin" / name


def run_binary(name, *arguments, text=None):
    # Omit the developer's environment, so that their cluster and proxy are never used.
    env = {"KUBECONFIG": os.devnull, "HOME": str(binaries.get_cache_directory())}
    command = [install_binary(name), *arguments]
    return subprocess.run(command, input=text, env=env, capture_output=True, text=True)


def assert_command_succeeded(process):
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_helm(*arguments, values):
    return run_binary(
        "helm", *arguments, CHART, "--values", "-", text=json.dumps(REQUIRED_VALUES | values)
    )


def render_chart(release="sidelane", **values):
    text = assert_command_succeeded(
        run_helm("template", "--namespace", "tools", release, values=values)
    )
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def filter_manifests(kind, manifests):
    """Return the `manifests` of `kind`, keyed by service name."""
    return {
        manifest["metadata"]["labels"].get("app.kubernetes.io/component"): manifest
        for manifest in manifests
        if manifest["kind"] == kind
    }


def get_pod_specs(manifests):
    deployments = filter_manifests("Deployment", manifests).items()
    return {service: manifest["spec"]["template"]["spec"] for service, manifest in deployments}


def generate_secrets():
    lines = subprocess.check_output([DEPLOY / "new-secrets"], text=True).splitlines()
    return dict(line.split("=", 1) for line in lines)
