"""The procedures of the operator's manual, step by step."""

import pytest

from sidelane_cli.local.services import generate_encryption_key
from tests.deploy.traffic import BEARER
from tests.harness import wait_until
from tests.harness.api import assert_rejected, call_tool_ok, create_connector, post_call
from tests.harness.deploy_tools import assert_command_succeeded, run_binary

CORE = ["gateway", "dispatch", "vault", "audit"]


@pytest.mark.deploy
def test_dump_and_encryption_key_restore_a_deployment(start_stack, upstream, tmp_path):
    lost = start_stack(CORE)
    api = lost.create_organization_client()
    create_connector(api, upstream.url, auth=BEARER)
    call_tool_ok(api)
    wait_until(lambda: api.get("/audit?type=tool.called").json()["data"])
    archive = f"--archive={tmp_path / 'sidelane.archive'}"
    assert_command_succeeded(run_binary("mongodump", "--uri", lost.mongo_url, archive))
    assert BEARER["token"].encode() not in (tmp_path / "sidelane.archive").read_bytes()
    indexes = lost.db.records.index_information()
    lost.close()

    # NATS, the database, the admin key and, initially, the encryption key all differ.
    restored = start_stack([])
    server = restored.mongo_url.replace(f"/{restored.db.name}?", "/?")
    rename = f"--nsFrom={lost.db.name}.*", f"--nsTo={restored.db.name}.*"
    assert_command_succeeded(run_binary("mongorestore", "--uri", server, archive, *rename))
    assert restored.db.records.index_information() == indexes
    for service in reversed(CORE):
        restored.add_replica(service)
    api = restored.create_client(api.key)
    assert "SIDELANE_ENCRYPTION_KEYS" in assert_rejected(post_call(api), 503)[1]
    assert 'sidelane_vault_unreadable_keys{service="vault"} 2.0' in restored.scrape_metrics("vault")

    restored.stop("vault")
    restored.start("vault", {"SIDELANE_ENCRYPTION_KEYS": lost.env["SIDELANE_ENCRYPTION_KEYS"]})
    assert not call_tool_ok(api)["is_error"]
    assert upstream.requests[-1].headers["Authorization"] == f"Bearer {BEARER['token']}"
    wait_until(lambda: len(api.get("/audit?type=tool.called&outcome=ok").json()["data"]) == 2)
    assert restored.create_client().get("/organizations").status_code == 200
    assert restored.create_client(lost.admin_key).get("/organizations").status_code == 401


def test_the_encryption_key_is_replaced_while_secrets_are_in_use(start_stack, upstream):
    stack = start_stack([*CORE, "vault"])
    api, names = stack.create_client(), (f"t{number}" for number in range(1000))
    old, new = stack.env["SIDELANE_ENCRYPTION_KEYS"], generate_encryption_key()

    def use_secrets():
        for _ in range(4):
            name = create_connector(api, upstream.url, next(names), auth=BEARER)["name"]
            assert not call_tool_ok(api, f"api__{name}")["is_error"]

    def restart_vault_replicas(keys):
        for replica in "vault.1", "vault.2":
            stack.stop(replica)
            stack.start(replica, {"SIDELANE_ENCRYPTION_KEYS": keys})
            use_secrets()

    create_connector(api, upstream.url, "unused", auth=BEARER)
    restart_vault_replicas(f"{new},{old}")
    assert api.post("/vault/rotate").json()["unreadable"] == 0
    use_secrets()
    restart_vault_replicas(new)
    assert not call_tool_ok(api, "api__unused")["is_error"]

    # The key is lost: rotate with a new key, and set the secrets again.
    stack.stop("vault")
    stack.start("vault.1", {"SIDELANE_ENCRYPTION_KEYS": generate_encryption_key()})
    assert api.post("/vault/rotate").json()["unreadable"] == 2
    assert api.patch("/api_connectors/unused", json={"auth": BEARER}).status_code == 200
    assert not call_tool_ok(api, "api__unused")["is_error"]
