import asyncio
import json
import random
from types import SimpleNamespace

import pytest

from sidelane_core import cooperative, fair_share, memory_budget, parsing
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG, FairCounter, FairPacer, FairSemaphore
from sidelane_core.memory_budget import MEDIUM_BYTES, MemoryBudget, unsent_responses
from sidelane_core.parsing import MAX_JSON_CONTAINERS, MAX_JSON_SEPARATORS, parse_json
from sidelane_runtime.bus.channel import Channel

MIB = 1024**2


@pytest.mark.parametrize("seed", range(20))
def test_counter_admits_a_light_organisation_and_never_exceeds_twice_the_limit(seed):
    generator, counter, limit = random.Random(seed), FairCounter(), 40
    heavy_orgs = [f"heavy{index}" for index in range(generator.randint(1, 5))]
    for org in generator.choices(heavy_orgs, k=500):
        if counter.has_capacity(org, limit):
            counter.increment(org)

    assert limit <= counter.total < 2 * limit
    assert counter.has_capacity("light", limit)
    if len(heavy_orgs) == 1:
        assert counter.total == limit


async def test_semaphore_keeps_a_slot_for_another_organisation_and_survives_cancellation():
    semaphore = FairSemaphore(3, max_per_org=2)
    heavy = [asyncio.create_task(semaphore.acquire("heavy")) for _ in range(5)]
    await asyncio.sleep(0)
    await semaphore.acquire("light")
    assert [task.done() for task in heavy] == [True, True, False, False, False]

    heavy[2].cancel()
    semaphore.release("light")
    semaphore.release("heavy")
    # This waiter has been given the slot, and must pass it on.
    heavy[3].cancel()
    await heavy[4]


@pytest.mark.parametrize("heavy_count", [1, 2, 5])
async def test_semaphore_keeps_capacity_free_among_busy_organisations(heavy_count):
    semaphore = FairSemaphore(32, max_per_org=24)
    orgs = [f"heavy{index}" for index in range(heavy_count)] * 32
    heavy = [asyncio.create_task(semaphore.acquire(org)) for org in orgs]
    await asyncio.sleep(0)
    assert 24 <= sum(task.done() for task in heavy) < 32

    await asyncio.wait_for(semaphore.acquire("light"), 1)
    for task in heavy:
        task.cancel()


async def test_pacer_starts_a_burst_in_order_and_lets_another_organisation_pass(monkeypatch):
    monkeypatch.setattr(fair_share, "thread_time", lambda: 0)
    pacer, started = FairPacer(max_batch_size=4), []

    async def start_task(org, name):
        await pacer.wait_to_start(org)
        started.append(name)

    heavy = [asyncio.create_task(start_task("heavy", index)) for index in range(100)]
    await start_task("light", "first")
    await asyncio.sleep(0)
    await start_task("light", "second")
    for task in heavy[50:60]:
        task.cancel()
    await pacer.wait_for_backlog()

    assert started == ["first", 0, 1, 2, 3, "second", *range(4, 50), *range(60, 100)]


@pytest.mark.parametrize(("task_seconds", "expected_sizes"), [(0.0001, {16}), (0.0015, {1, 2})])
async def test_pacer_adapts_its_batches_to_their_cpu_time(
    monkeypatch, task_seconds, expected_sizes
):
    pacer, started, batch_sizes = FairPacer(max_batch_size=16), [], []
    monkeypatch.setattr(fair_share, "thread_time", lambda: len(started) * task_seconds)

    async def start_task():
        started.append(await pacer.wait_to_start("heavy"))

    tasks = asyncio.gather(*(start_task() for _ in range(1000)))
    for _ in range(40):
        previous_count = len(started)
        await asyncio.sleep(0)
        batch_sizes.append(len(started) - previous_count)
    await tasks

    assert set(batch_sizes[20:]) == expected_sizes


async def test_concurrent_loops_of_an_organisation_share_a_time_slice(monkeypatch):
    monkeypatch.setattr(cooperative, "_TIME_SLICE_SECONDS", -1)
    items, slice_counts = [], []
    loops = asyncio.gather(
        *(cooperative.map_cooperatively(items.append, range(10)) for _ in range(20))
    )
    await asyncio.sleep(0)
    while not loops.done():
        items.clear()
        await asyncio.sleep(0)
        slice_counts.append(len(items))

    assert sum(slice_counts) == 20 * 9
    assert max(slice_counts) <= 2


async def test_unsent_responses_pause_only_the_readers_of_their_organisation():
    budget = MemoryBudget(64 * MIB)

    async def read_message(org):
        CURRENT_ORG.set(org)
        await budget.reserve_bytes(10 * MIB)

    CURRENT_ORG.set("slow")
    with unsent_responses.count_response(100 * MIB):
        readers = [asyncio.create_task(read_message("slow")) for _ in range(5)]
        await asyncio.wait_for(asyncio.create_task(read_message("other")), 1)
        assert not any(reader.done() for reader in readers)
        readers.pop().cancel()
    await asyncio.wait_for(asyncio.gather(*readers), 1)


async def test_bus_message_that_waits_for_the_budget_times_out():
    budget = MemoryBudget(1)
    await budget.reserve_bytes(MIB)
    nats = SimpleNamespace(publish_nowait=lambda *_: None)
    channel = Channel(nats, b"inbox", b"peer", timeout=0.01)
    channel.deliver_frame(b"M0\n" + bytes(MIB), b"peer")

    with pytest.raises(ServiceError, match="in time"):
        await asyncio.wait_for(asyncio.create_task(channel.receive_message(budget)), 1)


async def test_failed_read_releases_its_reservation_before_its_task_ends():
    budget = MemoryBudget(1)
    await budget.reserve_bytes(10 * MIB)
    next_reader = asyncio.create_task(budget.reserve_bytes(10 * MIB))
    await asyncio.sleep(0)
    assert not next_reader.done()

    budget.discard_message()
    await asyncio.wait_for(next_reader, 1)


@pytest.mark.parametrize("seed", range(5))
async def test_budget_bounds_the_bytes_held_and_completes_every_reader(seed):
    generator, budget = random.Random(seed), MemoryBudget(64 * MIB)
    held_sizes, peak_bytes = {}, 0

    async def read_message(index, size):
        nonlocal peak_bytes
        CURRENT_ORG.set(f"org{index % 3}")
        for received_bytes in [*range(MIB // 2, size, MIB // 2), size]:
            await budget.reserve_bytes(received_bytes)
            held_sizes[index] = received_bytes
            peak_bytes = max(peak_bytes, sum(held_sizes.values()))
            await asyncio.sleep(0)
        budget.complete_message(size)
        for _ in range(generator.randrange(50)):
            await asyncio.sleep(0)
        del held_sizes[index]

    sizes = [generator.choice([300_000, MEDIUM_BYTES, 10 * MIB]) for _ in range(100)]
    await asyncio.gather(*map(read_message, range(100), sizes, strict=True))

    assert 10 * MIB <= peak_bytes <= 64 * MIB


async def test_long_task_gives_up_its_reservation(monkeypatch):
    monkeypatch.setattr(memory_budget, "_MAX_HOLD_SECONDS", 0.01)
    budget, readers = MemoryBudget(1), []

    async def read_and_block(index):
        await budget.reserve_bytes(10 * MIB)
        readers.append(index)
        while len(readers) < 3:
            await asyncio.sleep(0.001)

    await asyncio.gather(*map(read_and_block, range(3)))
    assert readers == [0, 1, 2]


def test_container_limit_counts_structure_and_not_text():
    count = MAX_JSON_CONTAINERS
    assert len(parse_json(b'["\\"' + b"{[" * count + b'"]')[0]) == 2 * count + 1
    with pytest.raises(ServiceError, match="objects and arrays"):
        parse_json(b'["\\\\",' + b"{}," * count + b"0]")


def test_separator_limit_counts_structure_and_not_text():
    values = b"0," * MAX_JSON_SEPARATORS
    assert len(parse_json(b'[%b",,"]' % values)) == MAX_JSON_SEPARATORS + 1
    with pytest.raises(ServiceError, match="commas between values"):
        parse_json(b"[%b0,0]" % values)


@pytest.mark.parametrize("seed", range(20))
def test_container_limit_is_exact_across_scanned_parts(monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(parsing, "_SCAN_BYTES", generator.randint(1, 20))
    monkeypatch.setattr(parsing, "MAX_JSON_CONTAINERS", 30)
    items = [["".join(generator.choices('{["\\a', k=8))] for _ in range(30)]

    assert parse_json(json.dumps(items[1:]).encode()) == items[1:]
    with pytest.raises(ServiceError, match="objects and arrays"):
        parse_json(json.dumps(items).encode())
