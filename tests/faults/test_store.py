"""Transactions, when another process or MongoDB itself fails."""

import asyncio

import pytest
from pymongo.errors import PyMongoError

from sidelane_runtime.errors import to_service_error
from sidelane_runtime.mongo.database import Store
from sidelane_runtime.settings import Settings
from tests.harness.forms import make_unique_name

pytestmark = pytest.mark.timing


@pytest.fixture
async def store(servers):
    settings = Settings(
        nats_url="unused", mongo_url=servers.database_url(make_unique_name("store"))
    )
    async with Store.connect(settings) as store:
        await store.collection("counter").insert_one({"n": 0})
        yield store


def increment_counter(store, session):
    return store.collection("counter").update_one({}, {"$inc": {"n": 1}}, session=session)


async def test_stalled_transaction_blocks_no_other_writer_and_commits_once(store):
    has_lock, resumed = asyncio.Event(), asyncio.Event()

    async def write_and_stall(session):
        await increment_counter(store, session)
        has_lock.set()
        await resumed.wait()

    async def write_concurrently(session):
        await increment_counter(store, session)

    stalled = asyncio.create_task(store.run_transaction(write_and_stall))
    await has_lock.wait()
    # MongoDB itself would abort the stalled transaction only after 60 s.
    await asyncio.wait_for(store.run_transaction(write_concurrently), 40)
    resumed.set()
    await stalled
    assert (await store.collection("counter").find_one())["n"] == 2


async def test_a_transaction_that_keeps_failing_ends_as_unavailable(store):
    async def fail(_):
        raise PyMongoError("again", error_labels=["TransientTransactionError"])

    with pytest.raises(PyMongoError) as failure:
        await asyncio.wait_for(store.run_transaction(fail, seconds=0.2), 40)
    assert to_service_error(failure.value).code == "unavailable"
