"""One round of load on one benchmark target."""

import json
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from sidelane_cli.errors import CommandError
from sidelane_cli.local.binaries import ensure_cached, install_from_conda_forge
from tests.harness.local import get_process_name

# Replaced in each request by eight unique digits, which defeats any cache.
SERIAL = "~SERIAL~"
# Work after the last response, such as storing audit records, counts towards the round.
DRAIN_SECONDS = 0.5


@dataclass(frozen=True)
class BenchmarkTarget:
    """A POST to repeat. A response succeeds if it has `expected_text` and is no tool error."""

    name: str
    pid: int  # Resource usage is summed over this process and its descendants.
    url: str
    headers: dict
    body: dict
    expected_text: str


@dataclass(frozen=True)
class RoundResult:
    calls_per_second: float
    median_ms: float
    p99_ms: float
    failed: int
    cpu_ms_by_process: dict
    memory_mb_by_process: dict

    @property
    def cpu_ms(self):
        return sum(self.cpu_ms_by_process.values())

    @property
    def memory_mb(self):
        return sum(self.memory_mb_by_process.values())


def measure_round(target, directory, seconds, connections):
    request = directory / "request"
    request.write_bytes(_encode_request(target))
    command = [_find_wrk(), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    command += ["-s", Path(__file__).with_name("load.lua"), target.url]
    before = read_cpu_seconds(target.pid)
    output = subprocess.check_output(
        [*command, "--", request, target.expected_text], errors="replace"
    )
    memory = read_memory_mb(target.pid)
    time.sleep(DRAIN_SECONDS)
    cpu_delta = read_cpu_seconds(target.pid) - before

    *numbers, failure = output.partition("RESULT\t")[2].split("\t", 5)
    success_count, failed, microseconds, median, p99 = map(float, numbers)
    if not success_count:
        raise CommandError(f"No call to {target.name} succeeded. Last response: {failure}")
    cpu = {name: 1000 * used / success_count for name, used in cpu_delta.items()}
    return RoundResult(
        1e6 * success_count / microseconds, median / 1000, p99 / 1000, int(failed), cpu, memory
    )


def read_cpu_seconds(pid):
    """Return the user and system time of `pid` and its descendants, by process name."""
    return _sum_by_process(pid, lambda process: sum(process.cpu_times()[:4]))


def read_memory_mb(pid):
    return _sum_by_process(pid, lambda process: process.memory_info().rss / 2**20)


def _sum_by_process(pid, read):
    root, totals = psutil.Process(pid), Counter()
    for process in [root, *root.children(recursive=True)]:
        try:
            totals[get_process_name(process)] += read(process)
        except psutil.NoSuchProcess:
            continue
    return totals


def _encode_request(target):
    url, body = urlsplit(target.url), json.dumps(target.body, separators=(",", ":"))
    headers = {"Host": url.netloc, "Content-Type": "application/json", "Content-Length": len(body)}
    lines = [f"{name}: {value}" for name, value in (headers | target.headers).items()]
    request_target = url._replace(scheme="", netloc="").geturl()
    return "\r\n".join([f"POST {request_target} HTTP/1.1", *lines, "", body]).encode()


def _find_wrk():
    if path := shutil.which("wrk"):
        return path
    return (
        ensure_cached("wrk", lambda directory: install_from_conda_forge("wrk", directory))
        / "bin/wrk"
    )
