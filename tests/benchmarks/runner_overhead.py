"""Compares a warm call through the MCP runner with the same call on the server's own pipes."""

import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.harness.mcp_runner import build_headers, start_runner

CALL_COUNT = 3000
SERVER_PATH = str(Path(__file__).parents[1] / "system/mcp_runner/scripted_server.py")
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
PARAMS = {"name": "echo", "arguments": {"text": "x" * 200}, "_meta": META}
BODY = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": PARAMS}).encode()


def print_latency(label, send_call):
    durations = []
    for _ in range(CALL_COUNT + 100):
        start = time.perf_counter()
        response = send_call()
        durations.append((time.perf_counter() - start) * 1000)
        assert "result" in json.loads(response)
    percentiles = statistics.quantiles(durations[100:], n=100)
    print(f"{label}: p50 {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms")


def measure_direct_calls():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, SERVER_PATH], **pipes) as process:

        def send_call():
            process.stdin.write(BODY + b"\n")
            process.stdin.flush()
            return process.stdout.readline()

        process.stdout.readline()  # The banner.
        print_latency("direct", send_call)


def measure_runner_calls():
    servers = {"echo": {"command": sys.executable, "args": [SERVER_PATH], "env": {"A": "{@a}"}}}
    with (
        tempfile.TemporaryDirectory() as directory,
        start_runner(Path(directory), servers) as runner,
    ):
        connection = http.client.HTTPConnection(runner.url.removeprefix("http://"))

        def send_call():
            connection.request("POST", "/servers/echo/mcp", BODY, build_headers(a="value"))
            return connection.getresponse().read()

        print_latency("runner", send_call)


if __name__ == "__main__":
    measure_direct_calls()
    measure_runner_calls()
