"""A REST API as a tool, with an account id and a token that differ on every call."""

from tests.benchmarks import orders
from tests.benchmarks.measure import BenchmarkTarget
from tests.benchmarks.peers import fastmcp, toolbox


def run(bench):
    upstream = bench.start_upstream(orders.handle_request)
    sidelane = bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(upstream.url))
    sidelane_target = BenchmarkTarget(
        "Sidelane",
        sidelane.pid,
        f"{sidelane.url}/tools/api__orders/call",
        {"Authorization": f"Bearer {sidelane.key}"},
        {"arguments": orders.ARGUMENTS, "tool_variables": orders.VARIABLES},
        orders.MARKER,
    )
    targets = [
        sidelane_target,
        *bench.start_peers([fastmcp.start_rest_target, toolbox.start_rest_target], upstream),
    ]

    comparison = bench.compare_targets("REST tool, 1 KB result", targets, connections=32)
    _record_figures(bench, comparison)
    yield comparison
    yield comparison.format_process_table(sidelane_target.name)
    yield bench.compare_targets("REST tool, one call at a time", targets, connections=1)


def _record_figures(bench, comparison):
    for name in comparison.rounds:
        rate, median, p99, cpu = (
            comparison.compute_median(name, metric)
            for metric in ("calls_per_second", "median_ms", "p99_ms", "cpu_ms")
        )
        bench.record_figure(
            "`POST /tools/{name}/call`, 32 connections" if name == "Sidelane" else name,
            f"{rate:,.0f}/s, median {median:.1f} ms, p99 {p99:.0f} ms, {cpu:.2f} ms of CPU",
        )
