"""Benchmark targets that call Sidelane as an MCP server."""

from dataclasses import replace

from tests.benchmarks import mcp_upstream, orders
from tests.benchmarks.mcp_call import build_mcp_call
from tests.benchmarks.measure import BenchmarkTarget

COLOCATED = "Sidelane, colocated"


def start_both_layouts(bench, create_target):
    """Return `create_target(sidelane)` for the separate layout, and for the colocated one."""
    colocated = bench.start_sidelane({"SIDELANE_COLOCATE": "true"})
    return [
        create_target(bench.start_sidelane({"SIDELANE_COLOCATE": "false"})),
        replace(create_target(colocated), name=COLOCATED),
    ]


def register_shop(sidelane, upstream):
    sidelane.post_record("/mcp_servers", mcp_upstream.build_server_declaration(upstream.url))
    record = sidelane.api.post("/mcp_servers/shop/refresh").json()
    assert record["status"] == "ready", record["last_error"]


def create_tool_target(sidelane, tool, variables):
    """Return a target that calls `tool` through a toolset of every tool."""
    path = sidelane.post_record("/toolsets", {"name": "all", "tools": ["*"]})["mcp_path"]
    headers = {"Authorization": f"Bearer {sidelane.key}"}
    call = build_mcp_call(
        tool, orders.ARGUMENTS, headers, meta={"artific/tool_variables": variables}
    )
    return BenchmarkTarget("Sidelane", sidelane.pid, sidelane.url + path, *call, orders.MARKER)


def create_orders_target(sidelane, upstream):
    sidelane.post_record("/api_connectors", orders.build_connector(upstream.url))
    return create_tool_target(sidelane, "api__orders", orders.VARIABLES)
