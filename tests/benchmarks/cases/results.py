"""Results from 1 KB to 10 MB with secrets to mask, and a large result's effect on small calls."""

import json
import statistics
import threading
import time
from functools import cache

import httpx

from tests.benchmarks.report import format_series, format_table
from tests.harness.api import SECRET, STRING, build_object_schema

SIZES = {"1 KB": 1_000, "100 KB": 100_000, "1 MB": 1_000_000, "10 MB": 10_000_000}


@cache
def _encode_rows(size):
    row = {"id": "ord-000000", "item": 'Desk, "oak"', "note": "Café 50% & more", "total": 449.5}
    count = size // len(json.dumps(row))
    return json.dumps([row | {"id": f"ord-{n:06}"} for n in range(count)]).encode()


def handle_request(target, headers, body):
    size, _, echo = target[1:].partition(b"?")
    return b'{"rows": %b, "seen": "%b"}' % (
        _encode_rows(int(size)),
        headers[b"x-s0"] if echo else b"",
    )


def run(bench):
    upstream, sidelane = bench.start_upstream(handle_request), bench.start_sidelane()
    for secrets in 1, 32:
        sidelane.post_record("/api_connectors", build_connector(upstream.url, secrets))

    def time_call(client, size, secrets=1, echo=False):
        values = {f"s{n}": f"token-{n}-{time.time_ns()}" for n in range(secrets)}
        arguments = {"size": str(size)} | ({"echo": "1"} if echo else {})
        started_at = time.perf_counter()
        response = client.post(
            f"/tools/api__with{secrets}/call",
            json={"arguments": arguments, "tool_variables": values},
        )
        elapsed_ms = 1000 * (time.perf_counter() - started_at)
        assert len(response.content) > size and (b"[secret]" in response.content) == echo
        return elapsed_ms

    def measure_median(*call):
        return statistics.median(time_call(sidelane.api, *call) for _ in range(7))

    rows = []
    for label, *options in [
        ("A JSON result of 1 KB, 100 KB, 1 MB and 10 MB, with 1 secret", 1),
        ("With 32 secrets", 32),
        ("With one of them echoed", 32, True),
    ]:
        medians = [measure_median(size, *options) for size in SIZES.values()]
        bench.record_figure(label, format_series(medians, "ms"))
        rows.append([label, *(f"{median:,.1f} ms" for median in medians)])
    header = ["", *SIZES]
    yield f"### Results, one call at a time\n\nMedians of 7.\n\n{format_table(header, rows)}"

    large_call_thread = threading.Thread(
        target=lambda: [measure_median(SIZES["10 MB"], 32) for _ in range(2)]
    )
    large_call_thread.start()
    with httpx.Client(base_url=sidelane.url, headers=sidelane.api.headers) as second_client:
        small_call_ms = []
        while large_call_thread.is_alive():
            small_call_ms.append(time_call(second_client, SIZES["1 KB"]))
    percentiles = statistics.quantiles(small_call_ms, n=100)
    p50_ms, p99_ms = percentiles[49], percentiles[98]
    bench.record_figure(
        "A 1 KB call concurrent with 10 MB results", f"{p50_ms:.1f} ms, p99 {p99_ms:.0f} ms"
    )
    yield f"Beside 10 MB results, a 1 KB call took {p50_ms:.1f} ms (p99: {p99_ms:.1f} ms)."


def build_connector(url, secrets):
    return {
        "name": f"with{secrets}",
        "http_url": url + "/{size}",
        "parameters": build_object_schema(size=STRING, echo=STRING),
        "request": {"headers": {f"X-S{n}": f"{{@s{n}}}" for n in range(secrets)}},
        "call_variables": build_object_schema(**{f"s{n}": SECRET for n in range(secrets)}),
    }
