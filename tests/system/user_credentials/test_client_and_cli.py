import json

import pytest

from sidelane import Client, ConnectionRequired
from tests.harness.connections import USER_AUTH, FlowBrowser, build_oauth_client
from tests.harness.fakes.authorization_server import CLIENT_ID


def test_client_and_cli_know_the_collections(stack, api, server, alice, cli, tmp_path, provider):
    confirmation = {"type": "issuer", "issuer": "staff", "client_id": CLIENT_ID}
    declarations = {
        "api_connectors": [{"name": "t", "http_url": f"{server.url}/api", "auth": USER_AUTH}],
        "oauth_clients": [
            build_oauth_client(server),
            build_oauth_client(server, name="second", confirmation=confirmation),
        ],
        "issuers": [{"name": "staff", "issuer": provider.url, "audience": "staff"}],
    }
    (tmp_path / "tools.json").write_text(json.dumps(declarations))
    cli("apply", "-f", "tools.json")
    assert "oauth_clients:" in cli("export").stdout

    with Client(stack.url, api.key, end_user="alice") as client:
        with pytest.raises(ConnectionRequired) as caught:
            client.call("api__t")
        assert client.connections.create_link("crm") == caught.value.connect_url
        with FlowBrowser(stack, "alice@crm") as browser:
            ticket = browser.open_link(caught.value.connect_url).rpartition("=")[2]
            browser.get(client.connections.confirm(ticket), follow_redirects=True)
        [connection] = client.connections.list()

    assert connection.id in cli("get", "connections").stdout
    cli("delete", "connections", connection.id)
    assert alice.get("/connections").json()["data"] == []
