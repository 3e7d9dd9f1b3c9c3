import asyncio
import gc

import pytest

from sidelane_core.single_flight import LazyValue, SingleFlight


class FakeLoader:
    def __init__(self, *results):
        self.results = list(results)
        self.call_count = 0

    async def __call__(self):
        self.call_count += 1
        result = self.results.pop(0)
        await asyncio.sleep(0.01)
        if isinstance(result, Exception):
            raise result
        return result


async def test_concurrent_callers_share_one_load_for_each_key():
    single_flight, load = SingleFlight(), FakeLoader(1, 2, 3)
    assert await asyncio.gather(*(single_flight.run(key, load) for key in "aab")) == [1, 1, 2]
    assert await single_flight.run("a", load) == 3


async def test_cancelling_one_caller_does_not_affect_the_others():
    single_flight, load = SingleFlight(), FakeLoader(1)
    first, second = (asyncio.create_task(single_flight.run("a", load)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == 1


async def test_exception_without_a_caller_is_not_logged(caplog):
    load = FakeLoader(ValueError())
    caller = asyncio.create_task(SingleFlight().run("a", load))
    await asyncio.sleep(0)
    caller.cancel()
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
    del caller
    gc.collect()
    assert load.call_count == 1
    assert not caplog.records


async def test_lazy_value_caches_a_result_but_not_an_exception():
    load = FakeLoader(ValueError(), None)
    value = LazyValue(load)
    with pytest.raises(ValueError):
        await value.get()
    assert [await value.get(), await value.get()] == [None, None]
    assert load.call_count == 2
