"""Google's MCP Toolbox, in Go."""

import platform
import sys

from sidelane_cli.local.ports import LOOPBACK, find_free_port
from tests.benchmarks import orders
from tests.benchmarks.mcp_call import build_mcp_call
from tests.benchmarks.measure import BenchmarkTarget
from tests.benchmarks.peers import issuer
from tests.harness.packages import install_from_npm

VERSION = "1.12.0"
NAME = f"MCP Toolbox {VERSION}"

_CONFIG = """\
kind: authService
name: callers
type: generic
mcpEnabled: true
authorizationServer: ${ISSUER}
audience: ${AUDIENCE}
---
kind: source
name: api
type: http
baseUrl: ${UPSTREAM}
allowPrivateNetworks: true
---
kind: tool
name: orders
type: http
source: api
method: GET
path: /v1/accounts/{{pathEscape .account_id}}/orders
description: Open orders of this customer.
pathParams: [{name: account_id, type: string, description: account, secure: true}]
queryParams: [{name: status, type: string, description: status}]
headerParams: [{name: X-Customer-Token, type: string, description: token, secure: true}]
"""


def start_rest_target(bench, upstream):
    architecture = "x64" if platform.machine() == "x86_64" else "arm64"
    package = install_from_npm(f"@toolbox-sdk/server-{sys.platform}-{architecture}", VERSION)
    config, port = bench.directory / "tools.yaml", find_free_port()
    config.write_text(_CONFIG)
    issuer_url, token = issuer.start_issuer(bench)
    env = {"UPSTREAM": upstream.url, "ISSUER": issuer_url, "AUDIENCE": issuer.AUDIENCE}
    command = [package / "bin/toolbox", "--config", config, "-a", LOOPBACK, "-p", port]
    command += ["--log-level", "ERROR", "--allowed-hosts", LOOPBACK]
    command += ["--disable-reload", "--disable-version-check"]
    command += ["--toolbox-url", f"http://{LOOPBACK}:{port}"]
    server = bench.start_server("toolbox", command, port, env)
    call = build_mcp_call(
        "orders",
        orders.ARGUMENTS,
        {"Authorization": f"Bearer {token}"},
        capabilities={"extensions": {"com.google.cloud/toolbox.v1": {}}},
        secureArguments={"account_id": orders.ACCOUNT, "X-Customer-Token": orders.TOKEN},
    )
    return BenchmarkTarget(NAME, server.pid, f"{server.url}/mcp", *call, orders.MARKER)
