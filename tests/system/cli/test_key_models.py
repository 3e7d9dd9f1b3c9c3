import json


def test_the_cli_and_the_client_set_policy_models(cli, client):
    options = "--var", "shop=7", "--model", "small-*", "--model", "main", "--json"
    created = json.loads(cli("keys", "create", "kiosk", *options).stdout)
    assert created["policy"]["models"] == ["small-*", "main"]
    assert json.loads(cli("keys", "create", "--json").stdout)["policy"]["models"] is None

    assert client.keys.update("kiosk", {"policy": {"models": None}})["policy"]["models"] is None
