import json

import pytest
import yaml

from sidelane_cli.contracts.settings import render_settings_page
from sidelane_contracts import services as contract
from tests.harness.deploy_tools import (
    ALL_OPTIONS,
    CHART,
    SERVICES,
    assert_command_succeeded,
    filter_manifests,
    get_pod_specs,
    render_chart,
    run_helm,
)

pytestmark = pytest.mark.deploy

RUNNER_VALUES = {"mcpConfigSecret": "mcp-servers"}


@pytest.fixture(scope="module")
def default_manifests():
    return render_chart()


def get_pod_env(pod):
    return {
        variable["name"]: variable.get("value") or variable["valueFrom"]
        for variable in get_container(pod)["env"]
    }


def get_container(pod):
    (pod_container,) = pod["containers"]
    return pod_container


@pytest.mark.parametrize("values", [{}, ALL_OPTIONS | RUNNER_VALUES])
def test_helm_lint_passes(values):
    assert "0 chart(s) failed" in assert_command_succeeded(
        run_helm("lint", "--strict", values=values)
    )


@pytest.mark.parametrize("kind", ["Deployment", "PodDisruptionBudget", "NetworkPolicy"])
def test_every_service_has_a_manifest_that_selects_only_its_pods(default_manifests, kind):
    assert set(filter_manifests(kind, default_manifests)) == set(SERVICES) == set(contract.SERVICES)
    deployments = filter_manifests("Deployment", default_manifests)
    for service, manifest in filter_manifests(kind, default_manifests).items():
        selector_labels = (manifest["spec"].get("selector") or manifest["spec"]["podSelector"])[
            "matchLabels"
        ]
        selected = [
            name
            for name, deployment in deployments.items()
            if selector_labels.items()
            <= deployment["spec"]["template"]["metadata"]["labels"].items()
        ]
        assert selected == [service]


def test_pod_receives_only_its_service_secrets(default_manifests):
    assert not filter_manifests("Secret", default_manifests)
    service_keys = {"gateway": {"admin-key"}, "vault": {"encryption-keys"}}
    for service, pod in get_pod_specs(default_manifests).items():
        keys = {v["secretKeyRef"]["key"] for v in get_pod_env(pod).values() if isinstance(v, dict)}
        assert keys == {"mongodb-url", f"nats-url-{service}", *service_keys.get(service, ())}
        assert not pod["automountServiceAccountToken"] and not pod["enableServiceLinks"]


def test_every_pod_has_limits_probes_and_a_sufficient_grace_period(default_manifests):
    for service, pod in get_pod_specs(default_manifests).items():
        pod_container, env = get_container(pod), get_pod_env(pod)
        assert pod_container["securityContext"]["readOnlyRootFilesystem"]
        assert (
            pod_container["resources"]["requests"]["cpu"]
            and pod_container["resources"]["limits"]["memory"]
        )
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= pod_container.keys()
        assert pod_container["image"].endswith("-forms:0.1.0") == (service == "forms")
        drain_seconds = int(env.get("SIDELANE_LAME_DUCK_SECONDS", 0))
        drain_seconds += 2 * int(env["SIDELANE_DRAIN_SECONDS"])
        assert pod["terminationGracePeriodSeconds"] > drain_seconds


def test_the_chart_sets_only_settings_that_exist():
    page = render_settings_page()
    names = {
        name
        for pod in get_pod_specs(render_chart(**ALL_OPTIONS | RUNNER_VALUES)).values()
        for name in get_pod_env(pod)
    }
    assert [name for name in names if f"`{name}`" not in page] == ["OTEL_EXPORTER_OTLP_HEADERS"]


def test_network_policies_restrict_ingress_and_egress(default_manifests):
    for service, policy in filter_manifests("NetworkPolicy", default_manifests).items():
        open_ports = [port["port"] for rule in policy["spec"]["ingress"] for port in rule["ports"]]
        assert open_ports == ([9464, 8080] if service == "gateway" else [9464])
        has_open_egress = any("ports" not in rule for rule in policy["spec"]["egress"])
        assert has_open_egress == (service in ("dispatch", "mcp-proxy", "turns", "forms"))


def test_a_service_overrides_the_defaults():
    manifests = render_chart(
        defaults={
            "autoscaling": {"enabled": True},
            "env": {"A": 1073741824, "B": True, "C": 'a: "b" #c\n'},
        },
        services={
            "vault": {"autoscaling": {"enabled": False}, "replicas": 3, "env": {"B": False}},
            "forms": {"enabled": False},
        },
        secrets={"encryptionKeys": {"name": "apart"}},
    )
    deployments, env = (
        filter_manifests("Deployment", manifests),
        get_pod_env(get_pod_specs(manifests)["vault"]),
    )
    assert set(deployments) == set(SERVICES) - {"forms"}
    assert set(filter_manifests("HorizontalPodAutoscaler", manifests)) == set(deployments) - {
        "vault"
    }
    assert deployments["vault"]["spec"]["replicas"] == 3
    assert "replicas" not in deployments["audit"]["spec"]
    assert (env["A"], env["B"], env["C"]) == ("1073741824", "false", 'a: "b" #c\n')
    assert env["SIDELANE_ENCRYPTION_KEYS"]["secretKeyRef"]["name"] == "apart"


def test_the_gateway_trusts_only_the_configured_proxies(default_manifests):
    def get_trusted_proxies(manifests):
        return get_pod_env(get_pod_specs(manifests)["gateway"]).get("SIDELANE_TRUSTED_PROXIES")

    assert get_trusted_proxies(default_manifests) is None
    assert get_trusted_proxies(render_chart(**ALL_OPTIONS)) == "10.1.0.0/24,fd00::1"
    defaults = {"env": {"SIDELANE_TRUSTED_PROXIES": "10.2.0.1"}}
    manifests = render_chart(ingress=ALL_OPTIONS["ingress"], defaults=defaults)
    assert get_trusted_proxies(manifests) == "10.2.0.1"


def test_gateway_does_not_wait_for_a_disabled_service():
    gateway = get_pod_specs(render_chart(services={"dispatch": {"enabled": False}}))["gateway"]
    assert get_pod_env(gateway)["SIDELANE_WAIT_FOR"] == "audit,gateway,vault"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"existingSecret": ""}, "Set existingSecret"),
        ({"image": {}}, "Set image.repository"),
        (ALL_OPTIONS | {"ingress": {"enabled": True, "host": "a"}}, "Set ingress.tlsSecret"),
        (ALL_OPTIONS | {"trustedProxies": []}, "Set trustedProxies"),
        ({"trustedProxies": ["ingress"]}, "trustedProxies"),
        ({"defaults": {"env": {"SIDELANE_ENCRYPTION_KEYS": "k"}}}, "ENCRYPTION_KEYS cannot be set"),
        ({"defaults": {"secretEnv": {"SIDELANE_NATS_URL": {"key": "k"}}}}, "URL cannot be set"),
        (RUNNER_VALUES | {"services": {"mcp-runner": {"replicas": 2}}}, "must have one replica"),
        ({"services": {"gatway": {}}}, "gatway"),
        ({"defaults": {"replica": 3}}, "replica"),
    ],
)
def test_invalid_value_is_named_in_the_error(values, cause):
    process = run_helm("template", "sidelane", values=values)
    assert process.returncode and cause in process.stderr


def test_long_release_name_yields_unique_deployment_names():
    names = {
        deployment["metadata"]["name"]
        for deployment in filter_manifests("Deployment", render_chart("r" * 53)).values()
    }
    assert len(names) == len(SERVICES) and max(map(len, names)) <= 63


def test_dashboard_and_alerts_are_rendered_unchanged():
    monitoring = {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "p"}}
    manifests_by_kind = {
        manifest["kind"]: manifest for manifest in render_chart(monitoring=monitoring)
    }
    alerts, dashboard = CHART / "files/alerts.yaml", CHART / "files/dashboard.json"
    assert manifests_by_kind["PrometheusRule"]["spec"] == yaml.safe_load(alerts.read_text())
    assert json.loads(manifests_by_kind["ConfigMap"]["data"]["sidelane.json"]) == json.loads(
        dashboard.read_text()
    )
    assert manifests_by_kind["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert manifests_by_kind["PodMonitor"]["metadata"]["labels"]["release"] == "p"


@pytest.fixture(scope="module")
def runner_manifests():
    defaults = ALL_OPTIONS["defaults"] | {
        "podSpec": {"nodeSelector": {"pool": "tools"}, "serviceAccountName": "cloud-role"}
    }
    image = {"repository": "registry.example/sidelane", "mcpRunnerRepository": "example/servers"}
    return render_chart(**ALL_OPTIONS | RUNNER_VALUES | {"defaults": defaults, "image": image})


def test_runner_is_absent_unless_configured(default_manifests):
    assert "runner" not in json.dumps(default_manifests).lower()
    disabled = render_chart(**RUNNER_VALUES, services={"mcp-runner": {"enabled": False}})
    assert disabled == default_manifests


def test_runner_pod_has_only_its_token_and_configuration(runner_manifests):
    pod = get_pod_specs(runner_manifests)["mcp-runner"]
    container = get_container(pod)
    assert get_pod_env(pod) == {
        "SIDELANE_DRAIN_SECONDS": "120",
        "SIDELANE_MCP_CONFIG": "/etc/sidelane/mcp/mcp.json",
        "SIDELANE_MCP_RUNNER_HOST": "0.0.0.0",
        "SIDELANE_MCP_RUNNER_PORT": "8090",
        "SIDELANE_MCP_RUNNER_TOKEN": {"secretKeyRef": {"name": "keys", "key": "mcp-runner-token"}},
    }
    assert [volume["name"] for volume in pod["volumes"]] == ["tmp", "mcp-config"]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == [
        "/tmp",
        "/etc/sidelane/mcp",
    ]
    assert pod["volumes"][1]["secret"]["secretName"] == "mcp-servers"
    assert pod["automountServiceAccountToken"] is False and "serviceAccountName" not in pod
    assert pod["nodeSelector"] == {"pool": "tools"}
    assert container["image"] == "example/servers:0.1.0"
    assert container["command"] == ["sidelane", "serve", "mcp-runner"]
    assert container["ports"] == [{"name": "http", "containerPort": 8090}]
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert container[probe]["httpGet"]["port"] == "http"
    assert filter_manifests("Deployment", runner_manifests)["mcp-runner"]["spec"]["replicas"] == 1
    assert "mcp-runner" not in filter_manifests("HorizontalPodAutoscaler", runner_manifests)


def test_only_the_proxy_can_reach_the_runner(runner_manifests):
    envs = {name: get_pod_env(pod) for name, pod in get_pod_specs(runner_manifests).items()}
    token_holders = {name for name, env in envs.items() if "SIDELANE_MCP_RUNNER_TOKEN" in env}
    assert token_holders == {"mcp-proxy", "mcp-runner"}
    service = filter_manifests("Service", runner_manifests)["mcp-runner"]
    expected_url = f"http://{service['metadata']['name']}.tools.svc:8090"
    assert envs["mcp-proxy"]["SIDELANE_MCP_RUNNER_URL"] == expected_url
    policies = filter_manifests("NetworkPolicy", runner_manifests)
    proxy, runner = (policies[name]["spec"] for name in ("mcp-proxy", "mcp-runner"))
    assert service["spec"]["selector"] == runner["podSelector"]["matchLabels"]
    ports = [{"port": 8090}]
    assert runner["ingress"] == [{"ports": ports, "from": [{"podSelector": proxy["podSelector"]}]}]
    assert {"ports": ports, "to": [{"podSelector": runner["podSelector"]}]} in proxy["egress"]
    assert {port["port"] for rule in runner["egress"] for port in rule.get("ports", [])} == {53}


def test_runner_service_name_fits_with_a_long_release_name():
    service = filter_manifests("Service", render_chart("r" * 53, **RUNNER_VALUES))["mcp-runner"]
    assert len(service["metadata"]["name"]) <= 63
