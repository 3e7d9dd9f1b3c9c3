"""A write to an approval that is stored, although its acknowledgement is lost."""

import secrets
from datetime import timedelta

import pytest
from pymongo.errors import NetworkTimeout

from sidelane_runtime.mongo.database import Store, get_utc_now
from sidelane_runtime.settings import Settings
from sidelane_tools.approvals.repository import ApprovalRepository


@pytest.fixture
async def repository(servers):
    settings = Settings(nats_url="unused", mongo_url=servers.database_url(secrets.token_hex(4)))
    async with Store.connect(settings) as store:
        repository = ApprovalRepository(store)
        expires_at = get_utc_now() + timedelta(hours=1)
        approval = {"_id": "a", "org": "o", "status": "approved", "expires_at": expires_at}
        await repository._approvals.insert_one(approval)
        yield repository


def lose_next_acknowledgement(repository, concurrent_write=None):
    collection = repository._approvals

    class UnreliableCollection:
        async def update_one(self, query, update):
            repository._approvals = collection
            await collection.update_one(query, update)
            if concurrent_write:
                assert await concurrent_write()
            raise NetworkTimeout

    repository._approvals = UnreliableCollection()


async def test_consumption_is_recognised_only_by_its_own_call(repository):
    lose_next_acknowledgement(repository)
    assert await repository.consume_approval("a", None, "first")
    assert not await repository.consume_approval("a", None, "second")


async def test_repeated_restore_does_not_undo_another_calls_consumption(repository):
    assert await repository.consume_approval("a", None, "first")
    lose_next_acknowledgement(repository, lambda: repository.consume_approval("a", None, "second"))
    await repository.restore_approval("a", "first", {})
    assert (await repository.find_by_id("o", "a"))["status"] == "used"
