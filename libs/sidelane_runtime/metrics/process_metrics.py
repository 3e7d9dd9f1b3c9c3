"""Metrics of the process itself."""

import asyncio
import mmap
import sys
import time
from pathlib import Path

from sidelane_runtime.metrics.families import Counter, register_gauge

_STATM_PATH = Path("/proc/self/statm")
_LAG_PROBE_INTERVAL_SECONDS = 0.25


async def measure_process() -> None:
    """Register the process metrics, and measure event loop lag until cancelled."""
    started_at = time.time()
    register_gauge("process_start_time_seconds", "When the process started.", lambda: started_at)
    register_gauge("process_cpu_seconds_total", "Processor time used.", time.process_time)
    if sys.platform == "linux":
        register_gauge("process_resident_memory_bytes", "Memory in use.", _read_resident_bytes)
    lag = Counter("sidelane_loop_lag_seconds_total", "How late a recurring timer has been.")
    while True:
        due_at = time.monotonic() + _LAG_PROBE_INTERVAL_SECONDS
        await asyncio.sleep(_LAG_PROBE_INTERVAL_SECONDS)
        lag.add((), max(0, time.monotonic() - due_at))


def _read_resident_bytes() -> int:
    return int(_STATM_PATH.read_text().split()[1]) * mmap.PAGESIZE
