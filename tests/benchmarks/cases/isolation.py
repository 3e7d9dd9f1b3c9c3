"""One organisation's calls while another applies each kind of heavy load."""

import asyncio
import contextlib
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
import psutil
from yarl import URL

from sidelane_cli.errors import CommandError
from sidelane_cli.local.ports import find_free_port
from tests.benchmarks import load_client, orders, slow_upstream
from tests.benchmarks.cases.many_tools import seed_tools
from tests.benchmarks.mcp_call import build_mcp_call
from tests.benchmarks.report import format_table
from tests.harness.certificates import write_certificates
from tests.harness.local import get_process_name

_PROBE_INTERVAL_SECONDS = 0.02
_MIN_PROBE_COUNT = 50
_ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(sys.path)}
_ROWS = [{"id": n, "item": "Standing desk, oak " * 4} for n in range(100_000)]
_RESULTS = {b"/large": json.dumps(_ROWS).encode(), b"/medium": json.dumps(_ROWS[:3000]).encode()}


@dataclass(frozen=True)
class Load:
    title: str
    connection_count: int
    # A method and a path. `{run}` is the id of a run that does not end.
    request_line: str
    body: bytes = b"{}"
    headers: dict[str, str] = field(default_factory=dict)
    # Requests without a response are then abandoned.
    max_seconds: int = 8
    # See `load_client`.
    mode: str = "once"
    probe_tool: str = "small"
    prepare: Callable[..., object] | None = None


def handle_result_request(target, headers, body):
    return _RESULTS[target]


def _seed_catalogue(sidelane, name_prefix="t"):
    seed_tools(sidelane, orders.build_connector("http://127.0.0.1:1"), 20_000, name_prefix)


def _seed_toolset(sidelane):
    # Created first, because the response lists its members.
    sidelane.post_record("/toolsets", {"name": "all", "tools": ["api__m*"]})
    _seed_catalogue(sidelane, "m")


def _build_mcp_listing_load():
    headers, body = build_mcp_call("unused", {}, {"Mcp-Method": "tools/list"})
    del headers["Mcp-Name"]
    body |= {"method": "tools/list", "params": {"_meta": body["params"]["_meta"]}}
    return Load(
        "The same over MCP",
        1,
        "POST /toolsets/all/mcp",
        json.dumps(body).encode(),
        headers,
        max_seconds=30,
        prepare=_seed_toolset,
    )


_HANGING_CALL, _LARGE_CALL = "POST /tools/api__hang/call", "POST /tools/api__large/call"
_LOADS = {
    "results": Load("100 results of 10 MB", 100, _LARGE_CALL),
    "medium": Load("The same, and the other's are 300 KB", 100, _LARGE_CALL, probe_tool="medium"),
    "unread": Load("100 such results that are not read", 100, _LARGE_CALL, mode="unread"),
    "workflow": Load("A workflow of 64 such steps", 1, "POST /tools/workflow__large/call"),
    "waits": Load("2,000 waits for a run", 2000, "GET /runs/{run}?wait=20", b""),
    "hanging": Load("1,100 hanging calls to the same origin", 1100, _HANGING_CALL),
    "tls": Load(
        "2,000 clients of a slow TLS origin", 2000, "POST /tools/api__tls/call", mode="repeat"
    ),
    "arguments": Load(
        "15 MB of `{}` as arguments",
        1,
        _HANGING_CALL,
        b'{"arguments":{"a":[%b{}]}}' % (b"{}," * 5_000_000),
    ),
    "scalars": Load(
        "999,000 short strings as arguments, repeatedly",
        1,
        "POST /tools/api__small/call",
        b'{"arguments":{"a":[%b""]}}' % (b'"a",' * 999_000),
        mode="repeat",
    ),
    "listing": Load(
        "The first listing of 20,000 tools",
        1,
        "GET /tools",
        b"",
        max_seconds=30,
        prepare=_seed_catalogue,
    ),
    "mcp-listing": _build_mcp_listing_load(),
    # Last, because its runs continue after their clients have disconnected.
    "idempotent": Load(
        "4,500 hanging calls with `Idempotency-Key`",
        4500,
        _HANGING_CALL,
        headers={"Idempotency-Key": load_client.SERIAL},
    ),
}


def run(bench):
    if unknown_names := set(bench.loads) - _LOADS.keys():
        choices = ", ".join(_LOADS)
        raise CommandError(f"no load {', '.join(sorted(unknown_names))}; choose from {choices}")
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
    sidelane, probe_headers = _start_deployment(bench)
    rows = []
    for name, load in _LOADS.items():
        if bench.loads and name not in bench.loads:
            continue
        if load.prepare:
            load.prepare(sidelane)
        print(f"Load: {name}", file=sys.stderr)
        rows.append(asyncio.run(_measure_load(bench, sidelane, probe_headers, load)))
    header = ["Load", "Its responses", "The other's failed calls", "Median", "p99", "Maximum"]
    yield format_table([*header, "Largest service"], rows)


def _start_deployment(bench):
    """Return the stack, and the headers that authenticate the other organisation."""
    certificates = write_certificates(bench.directory)
    shared_url = _start_slow_upstream(bench)
    tls_url = _start_slow_upstream(bench, certificates.server).replace("http:", "https:")
    # Separate processes, so that the upstream's large writes do not delay the other's results.
    large, medium = (bench.start_upstream(handle_result_request) for _ in range(2))
    sidelane = bench.start_sidelane(
        {
            "SIDELANE_EGRESS_CA_FILE": str(certificates.ca),
            "SIDELANE_COLOCATE": str(bench.layout == "colocated").lower(),
        }
    )
    other_key = sidelane.post_record("/organizations", {"name": "other"})["key"]
    probe_headers = {"Authorization": f"Bearer {other_key}"}
    for name, url, headers in [
        ("small", f"{shared_url}/0/0", probe_headers),
        ("small", f"{shared_url}/0/0", None),
        ("medium", f"{medium.url}/medium", probe_headers),
        ("large", f"{large.url}/large", None),
        ("hang", f"{shared_url}/25/25", None),
        ("tls", f"{tls_url}/0.2/2", None),
    ]:
        connector = {"name": name, "http_url": url, "request": {"method": "GET"}}
        sidelane.api.post("/api_connectors", json=connector, headers=headers).raise_for_status()
    steps = [{"id": f"s{index}", "tool": "api__large"} for index in range(64)]
    sidelane.post_record("/workflows", {"name": "large", "steps": steps})
    return sidelane, probe_headers


def _start_slow_upstream(bench, *arguments):
    port = find_free_port()
    command = [sys.executable, "-m", slow_upstream.__name__, port, *arguments]
    return bench.start_server("slow-upstream", command, port, _ENVIRONMENT).url


async def _measure_load(bench, sidelane, probe_headers, load):
    latencies, failure_count, peak = [], 0, (0, "")
    services = {
        child: name
        for child in psutil.Process(sidelane.pid).children()
        if (name := get_process_name(child)) != "mongod"
    }
    async with aiohttp.ClientSession(sidelane.url, headers=probe_headers) as session:

        async def call_probe_tool():
            async with session.post(f"/tools/api__{load.probe_tool}/call", data=b"{}") as response:
                return b'"is_error":false' in (await response.read())[:100]

        # The other organisation is already using the tool when the load begins.
        assert await call_probe_tool()
        client = await _start_load_client(bench, sidelane, load)
        while client.returncode is None or len(latencies) < _MIN_PROBE_COUNT:
            started_at = time.perf_counter()
            failure_count += not await call_probe_tool()
            latencies.append(time.perf_counter() - started_at)
            if len(latencies) % 20 == 0:
                peak = max(peak, *((_read_tree_mb(p), name) for p, name in services.items()))
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
    status_counts = json.loads(await client.stdout.read())
    responses = ", ".join(f"{count:,} of {status}" for status, count in status_counts.items())
    p99 = statistics.quantiles(latencies, n=100, method="inclusive")[-1]
    durations = statistics.median(latencies), p99, max(latencies)
    return [
        load.title,
        responses or "None",
        f"{failure_count} of {len(latencies)}",
        *(f"{1000 * seconds:.0f} ms" for seconds in durations),
        f"{peak[1]}, {peak[0]:.0f} MB",
    ]


async def _start_load_client(bench, sidelane, load):
    request_line = load.request_line
    if "{run}" in request_line:
        run = sidelane.api.post("/tools/api__hang/call", json={"background": True}).json()
        request_line = request_line.format(run=run["id"])
    headers = load.headers | {
        "Host": URL(sidelane.url).authority,
        "Authorization": f"Bearer {sidelane.key}",
        "Content-Length": len(load.body),
    }
    lines = [f"{request_line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    request_file = bench.directory / "request.http"
    request_file.write_bytes("\r\n".join([*lines, "\r\n"]).encode() + load.body)
    arguments = [
        URL(sidelane.url).port,
        request_file,
        load.connection_count,
        max(bench.seconds, load.max_seconds),
        load.mode,
    ]
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", load_client.__name__, *map(str, arguments)),
        stdout=asyncio.subprocess.PIPE,
        env=_ENVIRONMENT,
    )


def _read_tree_mb(process):
    """Return the memory of `process` and its workers, which share its container."""
    total_bytes = 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total_bytes += member.memory_info().rss
    return total_bytes / 2**20
