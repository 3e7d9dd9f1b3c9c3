"""The wall time, CPU time and peak memory of one operation, over all of a stack's processes."""

import contextlib
import os
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Measurement(NamedTuple):
    wall_ms: float
    cpu_ms: float
    memory_mb: float


def measure_operation(operation, stack_pid, round_count):
    """Return the median times after one warm-up round, and the highest memory of all rounds.

    CPU includes the caller's. Memory is the growth of the services and their workers, each from
    the first round that it starts in. The warm-up counts, since later rounds reuse its heap.
    """
    root, initial_rss_mb = psutil.Process(stack_pid), {}
    wall_times, cpu_times, peak_growth_mb = [], [], 0
    for _ in range(round_count + 1):
        pids = [child.pid for child in root.children(recursive=True) if _reset_peak_rss(child)]
        for pid in pids:
            initial_rss_mb.setdefault(pid, _read_peak_rss_mb(pid))
        initial_cpu_seconds = _read_cpu_seconds(root)
        caller_started_at, started_at = _read_caller_cpu_seconds(), time.perf_counter()
        operation()
        wall_times.append(time.perf_counter() - started_at)
        caller_seconds = _read_caller_cpu_seconds() - caller_started_at
        cpu_times.append(
            caller_seconds
            + sum(
                seconds - initial_cpu_seconds.get(pid, 0)
                for pid, seconds in _read_cpu_seconds(root).items()
            )
        )
        growth_mb = sum(max(_read_peak_rss_mb(pid) - initial_rss_mb[pid], 0) for pid in pids)
        peak_growth_mb = max(peak_growth_mb, growth_mb)
    wall_ms, cpu_ms = (1000 * statistics.median(times[1:]) for times in (wall_times, cpu_times))
    return Measurement(wall_ms, cpu_ms, peak_growth_mb)


def _read_caller_cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _read_cpu_seconds(root):
    seconds_by_pid = {}
    for child in root.children(recursive=True):
        with contextlib.suppress(OSError):
            # Linux's id of a process's CPU clock. The counters in /proc advance in steps of 10 ms.
            seconds_by_pid[child.pid] = time.clock_gettime(~child.pid << 3 | 2)
    return seconds_by_pid


def _reset_peak_rss(process):
    """Return False for a process that has exited, and for MongoDB, whose cache has a fixed size."""
    with contextlib.suppress(OSError, psutil.NoSuchProcess):
        if process.name() != "mongod":
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
            return True
    return False


def _read_peak_rss_mb(pid):
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) / 1024
    return 0
