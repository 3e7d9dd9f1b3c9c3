"""The time of a `result_filter` for results that differ tenfold in size."""

import asyncio
import json
import statistics
import time
from itertools import pairwise

from sidelane_runtime.result_filters.pool import FilterPool
from tests.benchmarks.report import format_table

FILTER = 'map(select(any(.labels[]; .name == "bug")) | {number, title})'
ROW_COUNTS = 100, 1_000, 10_000
MAX_RATIO = 12
_ROUND_COUNT = 15


def _encode_issues(count):
    issues = [
        {
            "number": number,
            "title": f"Issue {number}",
            "body": "Steps to reproduce. " * 20,
            "labels": [{"id": number % 7, "name": "docs" if number % 7 else "bug"}],
            "user": {f"field_{index}": f"value {index}" for index in range(20)},
        }
        for number in range(count)
    ]
    return json.dumps(issues).encode()


async def _measure_medians(documents):
    """Time the round trip to a worker. Sizes alternate, so that noise affects all equally."""
    pool, samples = FilterPool(), [[] for _ in documents]
    try:
        await pool.check_filter("org", FILTER)
        for _ in range(_ROUND_COUNT):
            for document, durations in zip(documents, samples, strict=True):
                started_at = time.perf_counter()
                await pool.apply_filter("org", FILTER, document)
                durations.append(1000 * (time.perf_counter() - started_at))
    finally:
        await pool.workers.close()
    return list(map(statistics.median, samples))


def run(bench):
    documents = list(map(_encode_issues, ROW_COUNTS))
    medians = asyncio.run(_measure_medians(documents))
    ratios = [larger / smaller for smaller, larger in pairwise(medians)]
    rows = [
        [f"{len(document) / 1000:,.0f} KB", f"{median:.1f} ms", ratio and f"{ratio:.1f}x"]
        for document, median, ratio in zip(documents, medians, ["", *ratios], strict=True)
    ]
    table = format_table(["Result", "Filter time", "Against a tenth of it"], rows)
    verdict = "is met" if max(ratios) <= MAX_RATIO else "is **missed**"
    summary = f"Medians of {_ROUND_COUNT}. At most {MAX_RATIO}x {verdict}."
    yield f"### Filter time\n\n{table}\n\n{summary}"
