"""The manifests of the HTTPRoute, the colocated layout and the evaluation mode."""

import pytest

from sidelane_contracts.services import COLOCATED_SERVICES
from tests.harness.deploy_tools import (
    EVALUATION,
    HTTP_ROUTE,
    SERVICES,
    assert_command_succeeded,
    filter_manifests,
    get_pod_specs,
    render_chart,
    run_helm,
)

pytestmark = pytest.mark.deploy

COLOCATED = {"colocatedWorkers": 3}


def get_gateway_container(manifests):
    return get_pod_specs(manifests)["gateway"]["containers"][0]


def list_peer_components(rules, direction):
    return [
        peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"]
        for rule in rules
        for peer in rule.get(direction, ())
        if "podSelector" in peer
    ]


def test_helm_lint_passes():
    values = EVALUATION | HTTP_ROUTE | COLOCATED
    assert "0 chart(s) failed" in assert_command_succeeded(
        run_helm("lint", "--strict", values=values)
    )


def test_http_route_sends_the_whole_host_to_the_gateway_without_a_timeout():
    manifests = render_chart(**HTTP_ROUTE)
    spec = filter_manifests("HTTPRoute", manifests)[None]["spec"]
    service = filter_manifests("Service", manifests)[None]
    assert spec["parentRefs"] == HTTP_ROUTE["httpRoute"]["parentRefs"]
    assert spec["hostnames"] == ["tools.example"]
    assert spec["rules"] == [
        {
            "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
            "timeouts": {"request": "0s"},
            "backendRefs": [
                {"name": service["metadata"]["name"], "port": service["spec"]["ports"][0]["port"]}
            ],
        }
    ]


def test_colocated_gateway_has_the_secrets_ports_and_policies_of_its_services():
    manifests = render_chart(**COLOCATED, mcpConfigSecret="mcp", monitoring={"podMonitor": True})
    expected_components = {*SERVICES, "mcp-runner"} - {"dispatch", "mcp-proxy"}
    for kind in "Deployment", "PodDisruptionBudget", "NetworkPolicy":
        assert set(filter_manifests(kind, manifests)) == expected_components

    container = get_gateway_container(manifests)
    assert container["command"] == ["sidelane", "serve", *COLOCATED_SERVICES, "--workers", "3"]
    env = {variable["name"]: variable for variable in container["env"]}
    assert {v["valueFrom"]["secretKeyRef"]["key"] for v in env.values() if "valueFrom" in v} == {
        "admin-key",
        "mcp-runner-token",
        "mongodb-url",
        "nats-url-gateway",
    }
    assert "SIDELANE_MCP_RUNNER_URL" in env and "dispatch" in env["SIDELANE_WAIT_FOR"]["value"]

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    endpoints = filter_manifests("PodMonitor", manifests)[None]["spec"]["podMetricsEndpoints"]
    assert [ports[endpoint["port"]] for endpoint in endpoints] == [9464, 9465, 9466]
    policies = filter_manifests("NetworkPolicy", manifests)
    gateway, runner = policies["gateway"]["spec"], policies["mcp-runner"]["spec"]
    assert [port["port"] for port in gateway["ingress"][0]["ports"]] == [9464, 9465, 9466]
    assert any("ports" not in rule for rule in gateway["egress"])
    assert list_peer_components(gateway["egress"], "to") == ["mcp-runner"]
    assert list_peer_components(runner["ingress"], "from") == ["gateway"]


def test_default_resources_are_multiplied_by_the_workers():
    manifests = render_chart(
        **COLOCATED,
        defaults={"resources": {"limits": {"cpu": 0.5}}},
        services={"gateway": {"resources": {"requests": {"memory": "1Gi"}}}},
    )
    assert get_gateway_container(manifests)["resources"] == {
        "requests": {"cpu": "750m", "memory": "1Gi"},
        "limits": {"cpu": "1.5", "memory": "3Gi"},
    }
    assert get_pod_specs(manifests)["vault"]["containers"][0]["resources"]["limits"] == {
        "cpu": 0.5,
        "memory": "1Gi",
    }


def test_disabled_service_is_not_colocated():
    manifests = render_chart(**COLOCATED, services={"mcp-proxy": {"enabled": False}})
    assert get_gateway_container(manifests)["command"][2:-2] == ["gateway", "dispatch"]


def test_evaluation_servers_admit_only_the_services():
    policies = filter_manifests("NetworkPolicy", render_chart(**EVALUATION))
    for server, port in ("nats", 4222), ("mongodb", 27017):
        (rule,) = policies[server]["spec"]["ingress"]
        (peer,) = rule["from"]
        assert rule["ports"] == [{"port": port}]
        assert peer["podSelector"]["matchExpressions"][0]["values"] == list(SERVICES)


def test_each_evaluation_release_has_new_keys():
    first, second = (
        filter_manifests("Secret", render_chart(**EVALUATION))[None]["data"] for _ in range(2)
    )
    assert len({*first.values(), *second.values()}) == 2 * len(first)


@pytest.mark.parametrize(
    ("values", "expected_text"),
    [
        (HTTP_ROUTE | {"trustedProxies": []}, "Set trustedProxies"),
        (HTTP_ROUTE | {"httpRoute": {"enabled": True}}, "Set httpRoute.parentRefs"),
        (
            HTTP_ROUTE | {"httpRoute": HTTP_ROUTE["httpRoute"] | {"parentRefs": [{"name": "a"}]}},
            "sectionName or port of an HTTPS listener",
        ),
        (COLOCATED | {"services": {"dispatch": {"replicas": 3}}}, "services.dispatch.replicas"),
        (COLOCATED | {"services": {"gateway": {"enabled": False}}}, "services.gateway.enabled"),
        (COLOCATED | {"ports": {"http": 9466}}, "ports.http is among"),
        (EVALUATION | {"existingSecret": "keys"}, "unset existingSecret"),
        (EVALUATION | {"caSecrets": {"nats": "ca"}}, "have no TLS"),
    ],
)
def test_inconsistent_values_are_rejected(values, expected_text):
    process = run_helm("template", values=values)
    assert process.returncode and expected_text in process.stderr
