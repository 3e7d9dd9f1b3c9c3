"""Background tool calls with a secret, from the first accepted to the last finished."""

import statistics
import time

from pymongo import MongoClient

from sidelane_cli.errors import CommandError
from tests.benchmarks import orders
from tests.benchmarks.measure import BenchmarkTarget, measure_round, read_cpu_seconds
from tests.benchmarks.report import format_table


def run(bench):
    upstream, sidelane = bench.start_upstream(orders.handle_request), bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(upstream.url))
    target = BenchmarkTarget(
        "Sidelane",
        sidelane.pid,
        f"{sidelane.url}/tools/api__orders/call",
        {"Authorization": f"Bearer {sidelane.key}"},
        {"arguments": orders.ARGUMENTS, "tool_variables": orders.VARIABLES, "background": True},
        "queued",
    )
    with MongoClient(sidelane.env["SIDELANE_MONGO_URL"]) as client:
        runs = client.get_default_database("sidelane").runs
        _measure_round(bench, target, runs, 1)
        rounds = [_measure_round(bench, target, runs, bench.seconds) for _ in range(bench.rounds)]
    accepted, finished, cpu = zip(*rounds, strict=True)
    by_process = {
        name: statistics.median(round_cpu[name] for round_cpu in cpu) for name in sorted(cpu[0])
    }
    row = [f"{statistics.median(rates):,.0f}" for rates in (accepted, finished)]
    bench.record_figure("Background calls, accepted to finished", f"{row[1]}/s")
    yield "### Background tool calls\n\n" + format_table(
        ["Accepted/s", "Accepted to finished/s", "CPU per run"],
        [[*row, f"{sum(by_process.values()):.2f} ms"]],
    )
    yield format_table(
        ["Process", "CPU per run"], [[n, f"{ms:.3f} ms"] for n, ms in by_process.items()]
    )


def _measure_round(bench, target, runs, seconds):
    newest = runs.find_one(sort=[("_id", -1)])
    new_runs_filter, before = (
        {"_id": {"$gt": newest["_id"] if newest else ""}},
        read_cpu_seconds(target.pid),
    )
    accepted = measure_round(target, bench.directory, seconds, 32).calls_per_second
    while runs.find_one({"org": "default", "ready_at": {"$exists": True}}):
        time.sleep(0.2)
    cpu_delta = read_cpu_seconds(target.pid) - before
    finished_runs = list(runs.find(new_runs_filter, ["status", "created_at", "ended_at"]))
    if any(run["status"] != "completed" for run in finished_runs):
        raise CommandError("Some background calls failed.")
    duration = max(run["ended_at"] for run in finished_runs) - min(
        run["created_at"] for run in finished_runs
    )
    cpu = {name: 1000 * cpu_delta[name] / len(finished_runs) for name in before}
    return accepted, len(finished_runs) / duration.total_seconds(), cpu
