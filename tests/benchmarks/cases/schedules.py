"""With 10,000 schedules stored: the idle scheduler's CPU, and a due schedule's start delay."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from tests.benchmarks import orders
from tests.benchmarks.measure import read_cpu_seconds
from tests.benchmarks.report import format_table
from tests.harness.runs import make_future_time, wait_for_run, wait_for_schedule_runs

SCHEDULE_COUNT = 10_000
PROBE_COUNT = 20


def run(bench):
    upstream, sidelane = bench.start_upstream(orders.handle_request), bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(upstream.url))
    request = {"tool": "api__orders", "arguments": orders.ARGUMENTS}

    def create_schedule(**timing):
        values = {"tool_variables": orders.VARIABLES}
        return sidelane.post_record("/schedules", {"request": request | values, **timing})

    with ThreadPoolExecutor(16) as pool:
        list(
            pool.map(
                lambda n: create_schedule(cron=f"{n % 60} {n % 24} 29 2 *"), range(SCHEDULE_COUNT)
            )
        )

    idle_seconds = bench.seconds * bench.rounds
    before = read_cpu_seconds(sidelane.pid)["scheduler"]
    time.sleep(idle_seconds)
    idle_cpu_fraction = (read_cpu_seconds(sidelane.pid)["scheduler"] - before) / idle_seconds

    delays_ms = []
    for probe in [
        create_schedule(run_at=make_future_time(3 + n / 7).isoformat()) for n in range(PROBE_COUNT)
    ]:
        started = wait_for_run(sidelane.api, wait_for_schedule_runs(sidelane.api, probe, 1)[0])[
            "started_at"
        ]
        delay = datetime.fromisoformat(started) - datetime.fromisoformat(probe["run_at"])
        delays_ms.append(1000 * delay.total_seconds())
    bench.record_figure(
        f"With {SCHEDULE_COUNT:,} stored: from due to started; the idle scheduler",
        f"{statistics.median(delays_ms):.0f} ms; {idle_cpu_fraction:.1%} of a core",
    )
    yield f"### {SCHEDULE_COUNT:,} schedules\n\n" + format_table(
        ["Idle scheduler", "Due to started, median", f"Worst of {PROBE_COUNT}"],
        [
            [
                f"{idle_cpu_fraction:.2%} of a core",
                f"{statistics.median(delays_ms):.0f} ms",
                f"{max(delays_ms):.0f} ms",
            ]
        ],
    )
