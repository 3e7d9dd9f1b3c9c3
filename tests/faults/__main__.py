import argparse
import contextlib
import itertools
import math
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.faults import chaos, outages, overload
from tests.faults.invariants import check_invariants
from tests.faults.load import LoadGenerator
from tests.faults.soak import SAMPLE_COUNT, sample_memory_under_load
from tests.harness.cluster import Cluster, get_nats_version

_OUTAGE_GROWTH_MB = 30
_SOAK_GROWTH_MB = 5
_REVOCATION_SECONDS = 2


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|")
    print(flush=True)


@contextlib.contextmanager
def open_cluster_load(options, **cluster_options):
    """Yield a load generator on a new cluster. The logs of a failed round are retained."""
    directory = Path(tempfile.mkdtemp(prefix="sidelane-faults-"))
    options.log_directories.append(directory)
    with (
        contextlib.closing(
            Cluster(directory, is_colocated=options.colocated, **cluster_options)
        ) as cluster,
        contextlib.closing(LoadGenerator(cluster, options.seed)) as load,
    ):
        yield load


def print_report(invariant_report):
    outcomes = defaultdict(list)
    for (kind, outcome), count in sorted(invariant_report.outcome_counts.items()):
        outcomes[kind].append(f"{count} {outcome}")
    print_table(
        ["Request", "Ends"], [(kind, ", ".join(counts)) for kind, counts in outcomes.items()]
    )
    if gaps := invariant_report.unaudited_gap_seconds:
        print(
            f"No audit record: {len(gaps)} calls, up to {max(gaps) * 1000:.0f} ms before a kill\n"
        )
    gaps = invariant_report.lost_grant_gap_seconds
    print(f"{invariant_report.refresh_count} token refreshes. Grants lost to a kill: {len(gaps)}")
    print(f"They were rotated up to {max(gaps) * 1000:.0f} ms before it.\n" if gaps else "")
    return invariant_report.violations


def run_faults(options):
    target_kinds = options.victim or chaos.list_target_kinds(options.colocated)
    faults = chaos.plan_faults(options.seed, options.count, target_kinds)
    with open_cluster_load(options) as load:
        load.start(options.rate or 8)
        deadline = time.monotonic() + (options.seconds or math.inf)
        due_faults = itertools.takewhile(lambda _: time.monotonic() < deadline, faults)
        chaos.inject_faults(load, due_faults, lambda fault: print(fault, file=sys.stderr))
        load.stop()
        faults = [fault for fault in faults if fault.target]
        yield from print_report(check_invariants(load, chaos.list_kills(faults)))
    groups = defaultdict(list)
    for fault in faults:
        target = fault.kind if fault.kind in chaos.SERVERS else "a service"
        groups[target, fault.action].append(fault.recovery_seconds)
        if fault.recovery_seconds > chaos.RECOVERY_SECONDS:
            yield f"slow recovery: {fault}"
    rows = [(*name, len(s), statistics.median(s), max(s)) for name, s in sorted(groups.items())]
    print_table(["Victim", "Fault", "Times", "Median recovery, s", "Longest, s"], rows)


def run_outages(options):
    for kind in "audit", "mongodb":
        with open_cluster_load(options, replicas=1, servers=1) as load:
            outage_result = outages.measure_outage(
                load, kind, options.seconds or 60, options.rate or 50
            )
        name, growth = max(outage_result.growth_mb.items(), key=lambda entry: entry[1])
        header = [
            "Away",
            "Most growth, MB",
            "Last call taken, s",
            "Slowest reply, s",
            "Catch-up, s",
        ]
        figures = (
            outage_result.last_accepted_seconds,
            outage_result.max_latency_seconds,
            outage_result.catch_up_seconds,
        )
        print_table(header, [(kind, f"{growth:.1f} ({name})", *figures)])
        yield from print_report(outage_result.invariant_report)
        if growth > _OUTAGE_GROWTH_MB:
            yield f"{name} grew by {growth:.0f} MB without {kind}"
        if kind == "mongodb" and outage_result.last_accepted_seconds > outages.TRUSTED_SECONDS:
            seconds = outage_result.last_accepted_seconds
            yield f"a key was accepted for {seconds:.1f} s without MongoDB"


def run_revocation(options):
    with open_cluster_load(options, servers=1) as load:
        for name, paused_members in ("NATS runs", []), ("NATS is paused", ["nats.1"]):
            longest = max(outages.measure_revocation_delay(load, paused_members) for _ in range(10))
            print(f"{name}: a revoked key worked for up to {longest * 1000:.0f} ms elsewhere\n")
            if longest > _REVOCATION_SECONDS:
                yield f"a revoked key worked for {longest:.1f} s"


def run_window(options):
    with open_cluster_load(options) as load:
        yield from print_report(outages.measure_audit_loss(load, kills=10))


def run_overload(options):
    for rounds in overload.measure_overload(options.seconds or 10):
        print_table(overload.TABLE_HEADER, [load_round.build_table_row() for load_round in rounds])
        yield from overload.find_violations(*rounds)


def run_soak(options):
    with open_cluster_load(options, replicas=1, servers=1) as load:
        readings = sample_memory_under_load(load, options.seconds or 600, options.rate or 40)
        yield from print_report(check_invariants(load))
    rows = [(name, *(reading[name] for reading in readings)) for name in readings[0]]
    print_table(["MB at each tenth", *range(1, SAMPLE_COUNT + 1)], rows)
    for name, *memory in rows:
        # Caches and pools warm up during the first half.
        if not name.startswith("nats") and memory[-1] - memory[SAMPLE_COUNT // 2] > _SOAK_GROWTH_MB:
            yield f"{name} keeps growing"


def main():
    rounds = {name[4:]: run for name, run in globals().items() if name.startswith("run_")}
    parser = argparse.ArgumentParser(
        "python -m tests.faults",
        description="Tries the promises of docs/operations/reliability.md.",
    )
    parser.add_argument("round", nargs="?", choices=rounds, default="faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100, help="faults (100)")
    victims = chaos.list_target_kinds(is_colocated=False)
    parser.add_argument("--victim", choices=victims, action="append", help="only these faults")
    parser.add_argument("--colocated", action="store_true", help="use the colocated layout")
    parser.add_argument("--seconds", type=int, help="duration of the round, or its limit")
    parser.add_argument("--rate", type=float, help="requests a second in the mixed load")
    options = parser.parse_args(namespace=argparse.Namespace(log_directories=[]))
    if set(options.victim or ()) - set(chaos.list_target_kinds(options.colocated)):
        parser.error("With --colocated, dispatch and mcp-proxy run in --victim gateway.")
    if options.colocated and options.round == "overload":
        parser.error("The overload round does not take --colocated.")
    print(f"{os.cpu_count()} cores, NATS {get_nats_version()}, seed {options.seed}\n", flush=True)
    if problems := list(rounds[options.round](options)):
        sys.exit(
            "\n".join([*problems, *(f"Logs: {directory}" for directory in options.log_directories)])
        )
    for directory in options.log_directories:
        shutil.rmtree(directory)
    print("Every promise held.")


main()
