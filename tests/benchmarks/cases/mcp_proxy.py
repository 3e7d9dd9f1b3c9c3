"""A tool of an upstream MCP server, with a token that differs on every call."""

import secrets
import ssl
from functools import partial
from pathlib import Path

import certifi

from tests.benchmarks import mcp_upstream, orders, toolset
from tests.benchmarks.mcp_call import VERSION, build_mcp_call
from tests.benchmarks.measure import BenchmarkTarget
from tests.benchmarks.peers import fastmcp


def run(bench):
    upstream = bench.start_upstream(mcp_upstream.handle_request)

    def create_target(sidelane):
        toolset.register_shop(sidelane, upstream)
        variables = {"customer_token": orders.TOKEN}
        return toolset.create_tool_target(sidelane, "mcp__shop__orders", variables)

    targets = toolset.start_both_layouts(bench, create_target)
    proxies = [partial(start_fastmcp_proxy, mode=mode) for mode in ("legacy", VERSION)]

    comparison = bench.compare_targets(
        "Upstream MCP tool, 1 KB result", [*targets, *bench.start_peers(proxies, upstream)]
    )
    yield comparison
    yield comparison.format_process_table("Sidelane")


def start_fastmcp_proxy(bench, upstream, mode):
    # FastMCP parses its CA bundle on every call, so a one-certificate bundle is its best case.
    first, footer, _ = Path(certifi.where()).read_text().partition(ssl.PEM_FOOTER)
    bundle, key = bench.directory / "one-authority.pem", secrets.token_hex(16)
    bundle.write_text(f"{first}{footer}\n")
    env = {
        "KEY": key,
        "UPSTREAM": f"{upstream.url}/mcp",
        "MODE": mode,
        "SSL_CERT_FILE": str(bundle),
    }
    server = fastmcp.start_script(bench, Path(fastmcp.__file__).with_name("fastmcp_proxy.py"), env)
    headers = {"Authorization": f"Bearer {key}", "X-Customer-Token": orders.TOKEN}
    call = build_mcp_call("orders", orders.ARGUMENTS, headers)
    name = f"{fastmcp.NAME}, upstream in {mode} mode"
    return BenchmarkTarget(name, server.pid, f"{server.url}/mcp", *call, orders.MARKER)
