"""Listing a toolset of many upstream tools."""

import statistics
from time import perf_counter

from tests.benchmarks import mcp_upstream, toolset
from tests.benchmarks.report import format_table
from tests.harness.mcp_calls import post_mcp_request
from tests.harness.mcp_sdk import LEGACY, MODERN


def run(bench):
    sidelane = bench.start_sidelane()
    rows = []
    for count in 200, 2000, 20_000:
        sidelane.post_record(
            "/toolsets", {"name": "all", "tools": [{"name": "mcp__shop__*", "as": "*"}]}
        )
        upstream = bench.start_upstream(mcp_upstream.handle_request, count)
        started = perf_counter()
        toolset.register_shop(sidelane, upstream)
        refresh_seconds = perf_counter() - started
        first_seconds = _time_listing(sidelane, count, MODERN)
        later_seconds = [
            statistics.median(_time_listing(sidelane, count, revision) for _ in range(15))
            for revision in (MODERN, LEGACY)
        ]
        bench.record_figure(
            f"Listing {count:,} tools",
            f"{1000 * first_seconds:,.0f} ms at first, then {1000 * later_seconds[0]:,.0f} ms",
        )
        rows.append(
            [
                f"{count:,}",
                *(f"{1000 * s:,.1f} ms" for s in (refresh_seconds, first_seconds, *later_seconds)),
            ]
        )
        sidelane.api.delete("/toolsets/all").raise_for_status()
        sidelane.api.delete("/mcp_servers/shop").raise_for_status()
    header = ["Tools", "Register and refresh", "First list", f"Later, {MODERN}", f"Later, {LEGACY}"]
    table = format_table(header, rows)
    yield f"### Listing a toolset\n\nLater lists are the median of 15.\n\n{table}"


def _time_listing(sidelane, count, revision):
    started = perf_counter()
    response = post_mcp_request(sidelane.api, "tools/list", revision=revision)
    seconds = perf_counter() - started
    assert len(response.json()["result"]["tools"]) == count
    return seconds
