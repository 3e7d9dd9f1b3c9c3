import asyncio
import os
import time

import pytest

from sidelane_runtime.process_pool import call_in_worker, create_function_pool
from sidelane_runtime.worker_pool import WorkerExitedError


@pytest.fixture
async def pool():
    pool = create_function_pool(max_workers=2)
    yield pool
    await pool.close()


async def call_function(pool, function, *arguments, affinity_key=""):
    async with pool.acquire_worker(affinity_key) as worker:
        return await call_in_worker(worker, function, *arguments)


async def test_full_pool_reassigns_the_least_recently_used_worker(pool):
    pids = [await call_function(pool, os.getpid, affinity_key=key) for key in "abac"]
    assert pids[0] == pids[2] != pids[1] == pids[3]


async def test_concurrent_calls_do_not_exceed_max_workers(pool):
    pids = await asyncio.gather(*(call_function(pool, os.getpid) for _ in range(6)))
    assert len(set(pids)) == pool.worker_count == 2


async def test_worker_is_reused_after_its_function_raises(pool):
    pid = await call_function(pool, os.getpid)
    assert isinstance(await call_function(pool, int, "x"), ValueError)
    assert await call_function(pool, os.getpid) == pid


async def test_cancellation_kills_the_worker(pool):
    pid = await call_function(pool, os.getpid)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call_function(pool, time.sleep, 60), 0.05)
    assert pool.worker_count == 0
    assert await call_function(pool, os.getpid) != pid


async def test_exited_worker_is_reported_and_replaced(pool):
    with pytest.raises(WorkerExitedError) as raised:
        await call_function(pool, os._exit, 3)
    assert raised.value.returncode == 3
    assert await call_function(pool, len, "abc") == 3
