import asyncio
import random
from types import SimpleNamespace

import pytest

from sidelane_core.deferred_writes import DeferredWriter


def create_transport(written):
    return SimpleNamespace(write=written.append, is_closing=lambda: False)


@pytest.mark.parametrize("seed", range(10))
async def test_writes_keep_their_order_and_end_with_the_iteration(seed):
    generator, written, expected = random.Random(seed), [], []
    writer, transport = DeferredWriter(asyncio.get_running_loop()), create_transport(written)
    for _ in range(200):
        for _ in range(generator.choice([0, 1, 1, 1, 1, 1, 2, 5])):
            expected.append(b"%d" % len(expected))
            writer.write_soon(transport, expected[-1])
        if generator.random() < 0.1:
            writer.flush()
        await asyncio.sleep(0)
        assert written == expected


async def test_write_is_immediate_only_without_recent_concurrency():
    written = []
    writer, transport = DeferredWriter(asyncio.get_running_loop()), create_transport(written)

    async def count_immediate_writes(write_count):
        written.clear()
        for _ in range(write_count):
            writer.write_soon(transport, b"")
        immediate_count = len(written)
        await asyncio.sleep(0)
        return immediate_count

    counts = [await count_immediate_writes(count) for count in (1, 1, 1, 1, 1, 3, 1)]
    assert counts == [0, 0, 0, 0, 1, 1, 0]
