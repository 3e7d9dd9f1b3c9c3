"""Constant mixed load, with periodic samples of each process's memory."""

import time

from tests.faults.load import MIX
from tests.faults.outages import read_member_memory_mb

SAMPLE_COUNT = 10
# Declarations are excluded: by design, every process caches all of them.
_MIX = {kind: weight for kind, weight in MIX.items() if kind != "declaration"} | {"call": 20}


def sample_memory_under_load(load, seconds, per_second):
    load.start(per_second, _MIX)
    samples = []
    for _ in range(SAMPLE_COUNT):
        time.sleep(seconds / SAMPLE_COUNT)
        samples.append(read_member_memory_mb(load.cluster))
    load.stop()
    return samples
