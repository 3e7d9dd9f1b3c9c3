import asyncio
from contextlib import ExitStack

import pytest

from sidelane_runtime.mongo.batching import WriteBatcher
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_turns import write_coalescing as module
from sidelane_turns.write_coalescing import WriteCoalescer


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(module, "monotonic", lambda: 1.0)


async def measure_batch_sizes(coalescer, turn_count, write_count):
    """Return the size of each batch when `write_count` writes arrive one at a time."""
    batch_sizes = []

    async def record_batch(items):
        batch_sizes.append(len(items))
        return items

    async def write_item():
        await coalescer.wait_for_batch()
        await batcher.add_item(None)

    batcher, writes = WriteBatcher(BackgroundTasks(), record_batch), []
    with ExitStack() as turns:
        for _ in range(turn_count):
            turns.enter_context(coalescer.track_active_turn())
        for _ in range(write_count):
            writes.append(asyncio.create_task(write_item()))
            for _ in range(10):
                await asyncio.sleep(0)
        await asyncio.wait_for(asyncio.gather(*writes), 20)
    return batch_sizes


async def test_single_turn_never_waits():
    assert await measure_batch_sizes(
        WriteCoalescer(max_delay_seconds=600), turn_count=1, write_count=3
    ) == [1, 1, 1]


async def test_first_write_is_immediate_and_later_writes_wait_for_all_turns():
    assert await measure_batch_sizes(
        WriteCoalescer(max_delay_seconds=600), turn_count=4, write_count=9
    ) == [1, 4, 4]


async def test_slow_turn_does_not_block_writes_indefinitely():
    assert sum(await measure_batch_sizes(WriteCoalescer(), turn_count=9, write_count=3)) == 3
