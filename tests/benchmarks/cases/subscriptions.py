"""The cost of idle `subscriptions/listen` streams, each with its own upstream stream."""

import json
import resource
import socket
import time
from urllib.parse import urlsplit

from tests.benchmarks import mcp_upstream, toolset
from tests.benchmarks.measure import read_cpu_seconds, read_memory_mb
from tests.benchmarks.report import format_table
from tests.harness.mcp_calls import VARIABLES_META_KEY
from tests.harness.mcp_sdk import MODERN

_STREAM_COUNT = 2000
# One interval of the gateway's keepalives.
_IDLE_SECONDS = 25
_BASELINE_SECONDS = 10
_SETTLE_SECONDS = 3
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_FILTER = {"toolsListChanged": True, "resourceSubscriptions": ["orders://open"]}


def handle_request(target, headers, body):
    request = json.loads(body)
    if request["method"] == "server/discover":
        result = {"supportedVersions": [MODERN], "capabilities": {"resources": {"subscribe": True}}}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
    if request["method"] != "subscriptions/listen":
        return mcp_upstream.handle_request(target, headers, body)
    message = json.dumps({"method": _ACKNOWLEDGED, "params": request["params"]}).encode()
    return b"HTTP/1.1 200 -\r\nContent-Type: text/event-stream\r\n\r\ndata: %b\n\n" % message


def run(bench):
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    sidelane = bench.start_sidelane({"SIDELANE_EGRESS_MAX_CALLS_PER_ORIGIN": "4096"})
    toolset.register_shop(sidelane, bench.start_upstream(handle_request))
    sidelane.post_record("/toolsets", {"name": "all", "tools": ["*"], "servers": ["shop"]})
    time.sleep(_SETTLE_SECONDS)
    initial_memory_mb = read_memory_mb(sidelane.pid).total()
    initial_percent = _measure_cpu_percent(sidelane, _BASELINE_SECONDS)
    for index in range(_STREAM_COUNT):
        bench.cleanup.enter_context(_open_stream(sidelane, f"customer-token-{index}"))
    time.sleep(_SETTLE_SECONDS)
    percent = _measure_cpu_percent(sidelane, _IDLE_SECONDS)
    memory_mb = read_memory_mb(sidelane.pid).total()
    bench.record_figure(
        f"{_STREAM_COUNT:,} idle MCP subscriptions, each with its own upstream stream",
        f"{percent - initial_percent:.1f}% of a core and {memory_mb - initial_memory_mb:,.0f} MB",
    )
    rows = [
        [0, f"{initial_percent:.1f}", f"{initial_memory_mb:,.0f} MB"],
        [f"{_STREAM_COUNT:,}", f"{percent:.1f}", f"{memory_mb:,.0f} MB"],
    ]
    table = format_table(["Streams", "CPU of all processes, % of a core", "Memory"], rows)
    yield f"### Idle subscriptions\n\n{table}"


def _measure_cpu_percent(sidelane, seconds):
    initial_seconds = read_cpu_seconds(sidelane.pid).total()
    time.sleep(seconds)
    return 100 * (read_cpu_seconds(sidelane.pid).total() - initial_seconds) / seconds


def _open_stream(sidelane, token):
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
        VARIABLES_META_KEY: {"customer_token": token},
    }
    method, params = "subscriptions/listen", {"notifications": _FILTER, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    url = urlsplit(sidelane.url)
    connection = socket.create_connection((url.hostname, url.port), timeout=30)
    connection.sendall(
        f"POST /toolsets/all/mcp HTTP/1.1\r\nHost: {url.netloc}\r\n"
        f"Authorization: Bearer {sidelane.key}\r\nMcp-Protocol-Version: {MODERN}\r\n"
        f"Mcp-Method: {method}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    with connection.makefile("rb") as lines:
        acknowledgement = next(line for line in lines if b"jsonrpc" in line)
    assert b"orders://open" in acknowledgement, acknowledgement
    return connection
