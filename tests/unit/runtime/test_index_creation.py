"""Index creation at startup, while MongoDB changes its primary."""

from unittest.mock import AsyncMock

import pytest
from pymongo.errors import AutoReconnect, OperationFailure, WriteConcernError

from sidelane_runtime.mongo import database


@pytest.fixture
def collection(monkeypatch):
    monkeypatch.setattr(database, "_RETRY_DELAY_SECONDS", 0)
    return AsyncMock()


async def test_index_creation_is_retried_after_a_failover(collection):
    collection.create_indexes.side_effect = [AutoReconnect(), WriteConcernError("", 189), ["org_1"]]
    await database.ensure_index(collection, "org")
    assert collection.create_indexes.await_count == 3


@pytest.mark.parametrize(
    ("error", "expected_attempts"), [(AutoReconnect(), 5), (OperationFailure("", 85), 1)]
)
async def test_persistent_error_is_raised(collection, error, expected_attempts):
    collection.create_indexes.side_effect = error
    with pytest.raises(type(error)):
        await database.ensure_index(collection, "org")
    assert collection.create_indexes.await_count == expected_attempts
