import re
import socket

import httpx
import pytest

from sidelane_runtime.metrics import Counter, Histogram, families, register_gauge
from tests.harness import wait_until
from tests.harness.api import STRING, build_object_schema, call_tool_ok, create_connector, post_call


@pytest.fixture
def scrape(monkeypatch):
    monkeypatch.setattr(families, "_collectors", {})
    return lambda: families.render_metrics("s")


def request_metrics_port(stack, service, path, method="GET"):
    port = stack.replicas[f"{service}.1"].env["SIDELANE_METRICS_PORT"]
    return httpx.request(method, f"http://127.0.0.1:{port}{path}", verify=False, trust_env=False)


def test_histogram_buckets_are_cumulative(scrape):
    histogram = Histogram("h", "Help.", "kind")
    for seconds in 0.5, 0.75, 1000:
        histogram.observe(("a",), seconds)
    buckets = dict(re.findall(r'h_bucket{kind="a",le="(.*)",service="s"} (.*)\.0', scrape()))
    assert [buckets[bound] for bound in ("0.25", "0.5", "1", "600", "+Inf")] == list("01223")
    assert 'h_sum{kind="a",service="s"} 1001.25\n' in scrape()
    assert 'h_count{kind="a",service="s"} 3.0\n' in scrape()
    assert "_created" not in scrape()


def test_callback_metric_type_follows_the_name(scrape):
    register_gauge("g", "Help.", lambda: True)
    register_gauge("c_total", "Help.", lambda: 2)
    assert '# TYPE g gauge\ng{service="s"} 1.0\n' in scrape()
    assert '# TYPE c_total counter\nc_total{service="s"} 2.0\n' in scrape()


def test_counter_ignores_a_negative_amount(scrape):
    counter = Counter("c_total", "Help.")
    counter.add((), 2)
    counter.add((), -1)
    assert 'c_total{service="s"} 2.0' in scrape()


def test_series_over_the_limit_are_aggregated(scrape):
    counter = Counter("c_total", "Help.", "word")
    for number in [*range(families.MAX_SERIES + 7), 0]:
        counter.add((number,))
    assert scrape().count("c_total{") == families.MAX_SERIES + 1
    assert 'word="other"} 7.0' in scrape() and 'word="0"} 2.0' in scrape()


def test_user_supplied_values_never_become_labels(stack, api, upstream, leaks):
    value, text = leaks.create_canary(), leaks.create_canary("text")
    create_connector(
        api, upstream.url + "/{@id}", "private", call_variables=build_object_schema(id=STRING)
    )
    count_pattern = (
        r'sidelane_tool_call_seconds_count{entrance="rest",kind="api",outcome="ok",.*} (.*)'
    )

    def count_calls():
        return sum(map(float, re.findall(count_pattern, stack.scrape_metrics("gateway"))))

    before = count_calls()
    call_tool_ok(api, "api__private", variables={"id": value})
    post_call(api, f"{text}__{text}")
    api.get(f"/{text}")
    api.get(f"/api_connectors/{text}")
    wait_until(lambda: count_calls() > before)

    scraped = "".join(stack.scrape_metrics(name) for name in stack.replicas)
    assert 'route="/tools/{name}/call",service="gateway",status="404"' in scraped
    assert "private" not in scraped and api.organization["name"] not in scraped
    leaks.assert_no_leaks()


def test_metrics_server_survives_malformed_requests(stack):
    port = int(stack.replicas["vault.1"].env["SIDELANE_METRICS_PORT"])
    for request_bytes in b"", b"GET /healthz", b"\x16\x03\x01\r\n\r\n", b"GET /" + b"a" * 20_000:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(request_bytes)
    assert request_metrics_port(stack, "vault", "/").status_code == 404
    assert request_metrics_port(stack, "vault", "/metrics", "POST").status_code == 501
    assert request_metrics_port(stack, "vault", "/readyz?verbose", "HEAD").status_code == 200
    assert '"logger": "asyncio"' not in stack.read_log("vault")


def test_service_without_nats_is_live_but_not_ready(start_stack):
    stack = start_stack(["vault"])
    stack.stop("nats")
    wait_until(lambda: request_metrics_port(stack, "vault", "/readyz").status_code == 503)
    assert request_metrics_port(stack, "vault", "/healthz").status_code == 200
    assert 'sidelane_ready{service="vault"} 0.0' in stack.scrape_metrics("vault")
    stack.start("nats")
    wait_until(lambda: request_metrics_port(stack, "vault", "/readyz").status_code == 200)
