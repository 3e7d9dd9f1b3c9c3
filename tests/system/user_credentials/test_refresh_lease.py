"""The lease of a token refresh, when its holder or the database is slow."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import wait_until
from tests.harness.api import call_tool_ok
from tests.harness.connections import connect_account, create_user_connector

pytestmark = pytest.mark.timing

PAST = datetime(2020, 1, 1, tzinfo=UTC)
ACCOUNT = "alice@crm"
DATABASE_TIMEOUT_SECONDS = 10


@pytest.fixture
def connection_filter(stack, api, server, alice):
    create_user_connector(api, server)
    connect_account(stack, alice, ACCOUNT)
    return {"_id": alice.get("/connections").json()["data"][0]["id"]}


def get_account(user):
    return call_tool_ok(user)["structured_content"]["account"]


def test_valid_token_is_used_while_another_replica_has_the_lease(
    stack, server, alice, connection_filter
):
    fields = {"renew_at": PAST, "lease_until": datetime.now(UTC) + timedelta(hours=1)}
    stack.db.connections.update_one(connection_filter, {"$set": fields})

    assert get_account(alice) == ACCOUNT
    assert server.list_token_requests("refresh_token") == []
    stack.db.connections.delete_one(connection_filter)


def test_holder_of_an_expired_lease_can_still_store_its_tokens(
    stack, server, alice, connection_filter
):
    connections = stack.db.connections
    fields = {"renew_at": PAST, "expires_at": PAST, "lease_until": PAST, "lease_id": "holder"}
    connections.update_one(connection_filter, {"$set": fields})

    with ThreadPoolExecutor() as pool:
        account = pool.submit(get_account, alice)
        wait_until(lambda: connections.find_one(connection_filter)["lease_id"] != "holder")
        # The holder's write, which a database outage has delayed.
        fields = {"renew_at": None, "expires_at": None, "lease_until": None}
        connections.update_one(connection_filter, {"$set": fields, "$inc": {"generation": 1}})
        assert account.result() == ACCOUNT
    assert server.list_token_requests("refresh_token") == []


def test_lease_is_requested_again_after_a_database_timeout(stack, server, alice, connection_filter):
    connections = stack.db.connections
    connections.update_one(connection_filter, {"$set": {"renew_at": PAST, "expires_at": PAST}})

    with ThreadPoolExecutor() as pool:
        # An open transaction blocks other writes to the document.
        with stack.db.client.start_session() as session, session.start_transaction():
            connections.update_one(connection_filter, {"$set": {"scope": "x"}}, session=session)
            account = pool.submit(get_account, alice)
            time.sleep(DATABASE_TIMEOUT_SECONDS + 2)
        assert account.result() == ACCOUNT
    assert len(server.list_token_requests("refresh_token")) == 1
