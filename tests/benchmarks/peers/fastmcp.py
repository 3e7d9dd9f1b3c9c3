import json
import secrets
from pathlib import Path

from sidelane_cli.local.ports import find_free_port
from tests.benchmarks import orders
from tests.benchmarks.mcp_call import build_mcp_call
from tests.benchmarks.measure import BenchmarkTarget
from tests.harness.packages import install_from_pypi

VERSION = "4.2.12"
NAME = f"FastMCP {VERSION}"


def start_script(bench, script, env):
    """Run `script` in FastMCP's virtual environment. It listens on the port in `PORT`."""
    port = find_free_port()
    env = {"PORT": str(port), "FASTMCP_CHECK_FOR_UPDATES": "off", **env}
    # With uvloop and httptools, uvicorn serves FastMCP as fast as it serves Sidelane.
    bin_directory = install_from_pypi("fastmcp", VERSION, extra_packages=["uvloop", "httptools"])
    command = [bin_directory / "python", "-I", script]
    return bench.start_server("fastmcp", command, port, env)


def start_rest_target(bench, upstream):
    key = secrets.token_hex(16)
    env = {
        "KEY": key,
        "UPSTREAM": upstream.url,
        "OPENAPI": json.dumps(orders.build_openapi_document()),
    }
    server = start_script(bench, Path(__file__).with_name("fastmcp_rest.py"), env)
    headers = {"Authorization": f"Bearer {key}", "X-Customer-Token": orders.TOKEN}
    call = build_mcp_call("orders", orders.ARGUMENTS | {"account_id": orders.ACCOUNT}, headers)
    return BenchmarkTarget(NAME, server.pid, f"{server.url}/mcp", *call, orders.MARKER)
