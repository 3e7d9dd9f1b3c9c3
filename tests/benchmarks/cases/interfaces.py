"""The same call through each interface, with small and large results, and the memory they take."""

import contextlib
import json
import re
import statistics
import time
from pathlib import Path

import nats
import psutil

from sidelane import Client
from tests.benchmarks.cases import results
from tests.benchmarks.report import format_table
from tests.harness import local
from tests.harness.api import call_tool_ok
from tests.harness.loop_thread import EventLoopThread
from tests.harness.mcp_calls import call_toolset_tool

_TOOL, _VALUES = "api__with1", {"s0": "token-0-0123456789"}
# A reply contains the result twice, and must not exceed the NATS message size limit.
_MAX_NATS_RESULT_BYTES = 400_000


def run(bench):
    upstream, up = bench.start_upstream(results.handle_request), bench.start_sidelane()
    up.post_record("/api_connectors", results.build_connector(upstream.url, 1))
    up.post_record("/toolsets", {"name": "all", "tools": ["*"]})
    yield _measure_peak_memory(up)

    loop = bench.cleanup.enter_context(contextlib.closing(EventLoopThread()))
    bus = loop.run(nats.connect(up.env["SIDELANE_OUTSIDE_NATS_URL"]))
    bench.cleanup.callback(lambda: loop.run(bus.close()))
    client = bench.cleanup.enter_context(Client(up.url, up.key))

    def call_over_nats(arguments):
        data = {"tool": _TOOL, "arguments": arguments, "tool_variables": _VALUES}
        event = {"specversion": "1.0", "id": "1", "source": "/bench", "type": "call", "data": data}
        key = {"Authorization": f"Bearer {up.key}"}
        request = bus.request("sidelane.in.tool_call", json.dumps(event).encode(), 30, headers=key)
        return json.loads(loop.run(request).data)["structured_content"]

    def call_over_cli(arguments):
        cli_arguments = _TOOL, f"size={arguments['size']}", "--var", f"s0={_VALUES['s0']}"
        return json.loads(local.run_sidelane("call", *cli_arguments, env=up.env).stdout)

    interfaces = {
        "REST": lambda arguments: call_tool_ok(up.api, _TOOL, arguments, _VALUES)[
            "structured_content"
        ],
        "MCP": lambda arguments: call_toolset_tool(up.api, _TOOL, arguments, _VALUES)["result"][
            "structuredContent"
        ],
        "NATS": call_over_nats,
        "Python client": lambda arguments: (
            client.call(_TOOL, arguments, variables=_VALUES).structured_content
        ),
        "Command line": call_over_cli,
    }
    rows = [
        [name, *(_measure_median(name, call_interface, size) for size in results.SIZES.values())]
        for name, call_interface in interfaces.items()
    ]
    title = "### One call at a time\n\nMedians of 7 in ms, with the caller's parsing."
    yield f"{title}\n\n{format_table(['Interface', *results.SIZES], rows)}"


def _measure_median(name, call_interface, size):
    if name == "NATS" and size > _MAX_NATS_RESULT_BYTES:
        return "Too large for a reply"
    times = []
    for _ in range(7):
        started_at = time.perf_counter()
        assert call_interface({"size": str(size)})["rows"]
        times.append(1000 * (time.perf_counter() - started_at))
    return f"{statistics.median(times):,.1f}"


def _measure_peak_memory(up):
    def measure_peak_mb(size):
        call_tool_ok(up.api, _TOOL, {"size": str(size)}, _VALUES)
        services = [
            process
            for process in psutil.Process(up.pid).children()
            if local.get_process_name(process) in ("gateway", "dispatch")
        ]
        workers = [worker for service in services for worker in service.children()]
        return sum(map(_read_peak_mb, services + workers))

    base = measure_peak_mb(1000)
    growth = [f"{measure_peak_mb(size) - base:.0f} MB" for size in (10**6, 10**7)]
    return f"Results of 1 MB and 10 MB raise the services' peak memory by {' and '.join(growth)}."


def _read_peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
