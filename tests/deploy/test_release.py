"""The services as the chart starts them, on NATS and MongoDB with TLS and least privilege."""

import contextlib
import json
import re
import sys
from types import SimpleNamespace

import pytest
from aiohttp import web

from sidelane_cli.local.ports import find_free_port
from sidelane_cli.local.processes import ProcessGroup
from tests.deploy.backing_services import start_backing_services
from tests.deploy.prometheus import Prometheus, iter_dashboard_queries, load_alert_rules
from tests.deploy.release import Release
from tests.deploy.traffic import MCP_TOOLS, LoadBalancer, TrafficGenerator
from tests.harness import Upstream, wait_until
from tests.harness.api import (
    TOKEN,
    VALUES,
    assert_created,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.deploy_tools import SERVICES, render_chart
from tests.harness.mcp_sdk import SdkServer

pytestmark = [
    pytest.mark.timing,
    pytest.mark.deploy,
    pytest.mark.timeout(400),
    pytest.mark.skipif(sys.platform != "linux", reason="Each pod needs its own loopback address."),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two replicas of every service, started concurrently on empty MongoDB and NATS."""
    directory, forms = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("forms")
    manifests = render_chart(
        listenAddress="",
        ports={"http": find_free_port(), "metrics": find_free_port()},
        mountRoot=str(directory / "mounts"),
        caSecrets={"nats": "ca", "mongodb": "ca"},
        formsVolume={"hostPath": {"path": str(forms)}},
        lameDuckSeconds=3,
        defaults={"env": {"SIDELANE_EGRESS_ALLOW": "127.0.0.1"}},
    )
    with ProcessGroup() as group, contextlib.ExitStack() as cleanup:

        def close_on_exit(resource):
            return cleanup.enter_context(contextlib.closing(resource))

        secrets = start_backing_services(group, tmp_path_factory.mktemp("backing"))
        release = Release(group, manifests, secrets, directory)
        release.start_pods(SERVICES * 2)
        url, upstream = (
            close_on_exit(LoadBalancer(release.list_gateway_addresses)).url,
            close_on_exit(Upstream()),
        )
        mcp_url = close_on_exit(SdkServer(MCP_TOOLS)).url
        traffic = close_on_exit(
            TrafficGenerator(url, secrets["keys"]["admin-key"], upstream, mcp_url)
        )
        yield SimpleNamespace(group=group, release=release, traffic=traffic, upstream=upstream)


@pytest.fixture
def api(cluster):
    with cluster.traffic.create_client() as client:
        yield client


def list_logged_errors(release):
    lines = [json.loads(line) for log in release.read_logs().values() for line in log.splitlines()]
    return [line for line in lines if line["level"] == "ERROR"]


def test_replicas_started_concurrently_on_an_empty_database_serve_a_call(cluster, api):
    assert not call_tool_ok(api, "api__orders", variables=VALUES)["is_error"]
    assert cluster.upstream.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"
    assert [organization["name"] for organization in api.get("/organizations").json()["data"]] == [
        "default"
    ]
    assert len(api.get("/keys").json()["data"]) == 1
    assert list_logged_errors(cluster.release) == []


def test_no_request_fails_while_every_service_is_replaced(cluster, api):
    release, traffic = cluster.release, cluster.traffic
    before = set(release.pods)

    def wait_until_unready(pods):
        wait_until(lambda: not any(pod.is_probe_passing("readinessProbe") for pod in pods))

    with traffic.send_continuously():
        traffic.wait_for_each_request_type()
        release.roll_pods(wait_until_unready)
        traffic.wait_for_each_request_type()

    print(f"{traffic.success_counts.total()} requests: {dict(traffic.success_counts)}")
    assert traffic.failures == []
    assert len(release.pods) == 2 * len(SERVICES) and not before & set(release.pods)
    assert list_logged_errors(release) == []
    # No call ran twice, and no stopping process dropped an event.
    call_count = sum(request.path.endswith("/orders") for request in cluster.upstream.requests)
    wait_until(lambda: api.get("/usage?tool=api__orders").json()["totals"]["calls"] == call_count)


def test_prometheus_finds_the_series_of_every_panel_and_alert(cluster, api, tmp_path):
    pods, upstream = cluster.release.pods, cluster.upstream
    upstream.on("/broken", lambda _: web.Response(status=500))
    create_connector(api, upstream.url + "/broken", "broken")
    model = {"name": "broken", "provider": "openai-chat", "base_url": upstream.url + "/broken"}
    upstream.on("/broken/chat/completions", lambda _: web.Response(status=401))
    assert_created(api.post("/models", json=model))
    targets = [f"{pod.address}:{pod.ports['metrics']}" for pod in pods]
    prometheus = Prometheus(cluster.group, tmp_path, targets)
    rules = load_alert_rules()
    # Without its threshold, an alert expression also returns series on a healthy system.
    queries = [
        (re.sub(r"[<>] [\d.]+\s*$", "", rule["expr"]), rule["annotations"]["summary"])
        for rule in rules.values()
    ]

    def has_all_series():
        call_tool_ok(api, "api__broken")
        post_call(api, "api__orders")
        api.post("/responses", json={"model": "broken", "input": "Hello"})
        api.get("/responses/resp_none")
        assert len(prometheus.query_series("up == 1")) == len(pods)
        for query, text in [*iter_dashboard_queries(), *queries]:
            label_names = set(re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", text))
            assert any(
                label_names <= series["metric"].keys() for series in prometheus.query_series(query)
            ), query
        return True

    with cluster.traffic.send_continuously():
        wait_until(has_all_series, timeout=60, interval=0.5)

    (group,) = prometheus.fetch_api_data("rules")["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(rules, "ok")

    def list_down_services():
        return [
            s["metric"]["service"]
            for s in prometheus.query_series(rules["SidelaneServiceDown"]["expr"])
        ]

    assert list_down_services() == []
    for pod in pods:
        if pod.service == "forms":
            pod.child.kill()
    wait_until(lambda: list_down_services() == ["forms"])
