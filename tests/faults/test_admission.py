"""Admission control (load shedding), with a fake clock."""

import asyncio
import contextlib

import pytest

from sidelane_core.errors import ServiceError
from sidelane_gateway.limits import admission
from sidelane_gateway.limits.admission import AdmissionController
from sidelane_runtime.tasks import BackgroundTasks

pytestmark = pytest.mark.timing

HIGH_LATENCY_SECONDS, LOW_LATENCY_SECONDS = 0.5, 0.001


class AdmissionDriver:
    """Drives `Admission` with a fake clock. A ping takes `ping_seconds`."""

    def __init__(self):
        self.now, self.ping_seconds, self.ping_error = 100.0, HIGH_LATENCY_SECONDS, None
        self.ping_count = self.in_flight_count = 0
        self.rule = AdmissionController(BackgroundTasks(), self._ping, 0.1, 4096)

    async def _ping(self):
        self.now += self.ping_seconds
        self.ping_count += 1
        if self.ping_error:
            raise self.ping_error

    async def submit_calls(self, count):
        admitted_count = sum(self.rule.try_acquire() for _ in range(count))
        self.in_flight_count += admitted_count
        await asyncio.sleep(0)
        return admitted_count

    def finish_calls(self, remaining=0):
        while self.in_flight_count > remaining:
            self.rule.release()
            self.in_flight_count -= 1


@pytest.fixture
def driver(monkeypatch):
    driver = AdmissionDriver()
    monkeypatch.setattr(admission, "monotonic", lambda: driver.now)
    return driver


async def trigger_overload(driver):
    assert [await driver.submit_calls(1000) for _ in range(4)] == [1000, 1000, 1000, 0]


async def test_bursts_of_two_thousand_are_fully_admitted(driver):
    for _ in range(5):
        assert [await driver.submit_calls(500) for _ in range(4)] == [500] * 4
        driver.finish_calls()
        driver.now += 2


@pytest.mark.parametrize("ping_error", [None, TimeoutError()])
async def test_overload_lowers_the_concurrency_limit(driver, ping_error):
    driver.ping_error = ping_error
    await trigger_overload(driver)
    for _ in range(25):
        driver.finish_calls()
        admitted_count = await driver.submit_calls(1000)
    assert admitted_count == 32


async def test_slow_upstream_calls_are_still_admitted_during_overload(driver):
    await trigger_overload(driver)
    driver.ping_seconds = LOW_LATENCY_SECONDS
    driver.finish_calls(remaining=1000)
    await driver.submit_calls(1)
    assert await driver.submit_calls(1000) > 90


async def test_overload_ends_once_few_calls_are_rejected(driver):
    await trigger_overload(driver)
    driver.ping_seconds = LOW_LATENCY_SECONDS
    for _ in range(40):
        driver.finish_calls()
        assert await driver.submit_calls(20) == 20
        driver.now += 0.1
    assert await driver.submit_calls(1000) == 1000


async def test_light_bursty_load_does_not_prolong_overload(driver):
    await trigger_overload(driver)
    driver.ping_seconds = LOW_LATENCY_SECONDS
    for _ in range(10):
        driver.finish_calls()
        admitted_count = await driver.submit_calls(200)
        driver.now += 0.5
    assert admitted_count == 200


async def test_streams_do_not_prolong_overload_when_ping_latency_stays_high(driver):
    await trigger_overload(driver)
    driver.ping_seconds = 0.02
    for _ in range(40):
        driver.finish_calls(remaining=50)
        admitted_count = await driver.submit_calls(1)
        driver.now += 0.1
    assert admitted_count == 1


async def test_overload_persists_while_demand_exceeds_throughput(driver):
    await trigger_overload(driver)
    driver.ping_seconds = 0.02
    admitted_count = []
    for _ in range(300):
        driver.finish_calls()
        admitted_count.append(await driver.submit_calls(320))
    assert set(admitted_count[20:]) == {32}


async def test_overload_ends_after_an_idle_period(driver):
    await trigger_overload(driver)
    driver.finish_calls()
    driver.now += 60
    assert await driver.submit_calls(1000) == 1000


@pytest.mark.parametrize(
    ("ping_seconds", "ping_error"),
    [(LOW_LATENCY_SECONDS, None), (HIGH_LATENCY_SECONDS, ServiceError("unavailable", "Away."))],
)
async def test_slow_upstream_or_unavailable_service_sheds_no_load(driver, ping_seconds, ping_error):
    driver.ping_seconds, driver.ping_error = ping_seconds, ping_error
    assert [await driver.submit_calls(1000) for _ in range(5)] == [1000] * 4 + [96]


async def test_light_load_sends_no_ping(driver):
    for _ in range(100):
        assert await driver.submit_calls(32) == 32
        driver.finish_calls()
    assert driver.ping_count == 0


async def test_rejection_delay_grows_with_the_rejection_count(driver, monkeypatch):
    delays, sleep = [], asyncio.sleep

    async def record_delay(seconds):
        delays.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record_delay)
    await asyncio.gather(*(driver.rule.delay_rejection() for _ in range(3000)))
    await driver.rule.delay_rejection()
    assert [delays[n] for n in (0, 500, 1000, 2999, 3000)] == [0.25, 0.25, 0.5, 1, 0.25]


async def test_idle_streams_hold_neither_the_reserve_nor_a_share():
    controller = AdmissionController(BackgroundTasks(), lambda: asyncio.sleep(0), 0.1, 8)
    async with contextlib.AsyncExitStack() as requests:

        async def admit_request(org):
            request = controller.admit_request(org, delays_rejection=False)
            await requests.enter_async_context(request)

        for _ in range(8):
            await admit_request("heavy")
        for _ in range(200):
            await admit_request("light")
            requests.enter_context(controller.exclude_request("light", is_from_reserve=True))
        with pytest.raises(ServiceError, match="overloaded"):
            await admit_request("heavy")

    assert controller.org_requests.total == 0
    assert sum(controller.try_acquire() for _ in range(20)) == 8


async def test_ping_is_sent_after_the_paced_requests(driver):
    backlog = [asyncio.create_task(driver.rule.pacer.wait_to_start("heavy")) for _ in range(100)]
    await driver.submit_calls(100)
    while not driver.ping_count:
        await asyncio.sleep(0)
    assert all(task.done() for task in backlog)
