"""Start-up time and memory with 1,000,000 stored keys, and the rate of creating keys."""

import contextlib
import time
from itertools import batched

from pymongo import MongoClient

from sidelane_runtime.records import Record
from sidelane_validation.identity import Key
from tests.benchmarks.measure import BenchmarkTarget, read_memory_mb
from tests.benchmarks.report import format_table
from tests.harness.local import SidelaneUpProcess

KEY_COUNT = 1_000_000


def run(bench):
    first_start = bench.start_sidelane()
    headers = {"Authorization": f"Bearer {first_start.key}"}
    target = BenchmarkTarget(
        "Sidelane", first_start.pid, f"{first_start.url}/keys", headers, {}, "sl_"
    )
    yield bench.compare_targets("Creating keys", [target])
    first_start.close()

    data_dir, rows = bench.directory / "stack", []
    with contextlib.closing(SidelaneUpProcess(bench.group, data_dir)):
        pass
    for key_count in 1, KEY_COUNT:
        started_at = time.monotonic()
        with contextlib.closing(SidelaneUpProcess(bench.group, data_dir)) as sidelane:
            start_seconds, memory = time.monotonic() - started_at, read_memory_mb(sidelane.pid)
            service_mb = memory.total() - memory["mongod"] - memory["nats-server"]
            rows.append([f"{key_count:,}", f"{start_seconds:.1f} s", f"{service_mb:.0f} MB"])
            if key_count == 1:
                _insert_keys(sidelane)
    yield format_table(["Stored keys", "Start", "Memory of the services"], rows)


def _insert_keys(sidelane):
    template = Record.from_spec("default", Key(name="key")).to_document(revision=1)
    with MongoClient(sidelane.env["SIDELANE_MONGO_URL"]) as client:
        for numbers in batched(range(KEY_COUNT - 1), 10_000, strict=False):
            client.get_default_database("sidelane").records.insert_many(
                template
                | {"_id": f"key_{number:025}", "name": f"k{number}", "lookup": f"{number:064}"}
                for number in numbers
            )
