"""A REST API as a tool, called over MCP, with values that differ on every call."""

from tests.benchmarks import orders, toolset
from tests.benchmarks.peers import fastmcp, toolbox


def run(bench):
    upstream = bench.start_upstream(orders.handle_request)
    targets = [
        *toolset.start_both_layouts(
            bench, lambda stack: toolset.create_orders_target(stack, upstream)
        ),
        *bench.start_peers([fastmcp.start_rest_target, toolbox.start_rest_target], upstream),
    ]

    comparison = bench.compare_targets("REST tool over MCP, 1 KB result", targets, connections=32)
    yield comparison
    yield comparison.format_process_table("Sidelane")
    yield bench.compare_targets("REST tool over MCP, one call at a time", targets, connections=1)
