import json

import pytest

from sidelane import Client, UsageError
from tests.harness.api import create_connector
from tests.harness.fakes.issuer import AUDIENCE


def test_cli_and_client_name_end_users(cli, client, stack, api, upstream):
    create_connector(api, upstream.url)
    with Client(stack.url, api.key, end_user="zoë") as customer:
        customer.call("api__t")
        digest = customer.status()["end_user"]
    cli("call", "api__t", "--end-user", "zoë")
    key = json.loads(cli("keys", "create", "--end-user", "zoë", "--json").stdout)["key"]
    with Client(stack.url, key) as customer:
        customer.call("api__t")
    client.call("api__t")

    assert [event["end_user"] for event in client.audit(end_user="zoë")] == [digest] * 3
    [row] = client.usage(by="end_user").data
    assert (row["end_user"], row["calls"]) == (digest, 3)


def test_cli_and_client_manage_issuers(cli, client, stack, issuer):
    client.issuers.create({"name": "customers", "issuer": issuer.url, "audience": AUDIENCE})
    assert AUDIENCE in cli("get", "issuers").stdout
    with Client(stack.url, issuer.issue_user_token()) as customer:
        assert customer.status()["key_name"] == "customers"
    cli("delete", "issuers", "customers")
    assert not list(client.issuers.list())


@pytest.mark.parametrize("end_user", ["", " ada", "a\nb"])
def test_client_rejects_an_id_that_a_header_cannot_carry(end_user):
    with pytest.raises(UsageError, match="end_user"):
        Client("http://127.0.0.1:1", "key", end_user=end_user)
