"""Connections under `sidelane up`, and under the NATS accounts of release 0.1.0."""

import httpx

from sidelane_contracts import nats_permissions
from tests.harness import wait_until
from tests.harness.api import call_tool_ok, post_call
from tests.harness.connections import (
    PUBLIC_URL,
    connect_account,
    create_end_user_client,
    create_user_connector,
    get_connect_url,
)


def test_local_stack_needs_no_public_url(start_up, server):
    up = start_up(env={"SIDELANE_EGRESS_ALLOW": server.url.removeprefix("http://")})
    create_user_connector(up.api, server)
    up.api.headers["Sidelane-End-User"] = "alice"
    connect_url = get_connect_url(up.api)
    assert connect_url.startswith(f"{up.url}/connect/")
    connect_account(up, up.api, "alice@crm", connect_url)
    assert call_tool_ok(up.api)["structured_content"]["account"] == "alice@crm"

    up.post_record("/issuers", {"name": "customers", "issuer": server.url, "audience": "tools"})
    up.post_record("/toolsets", {"name": "all", "tools": ["*"]})
    host = f"localhost:{httpx.URL(up.url).port}"
    path = "/.well-known/oauth-protected-resource/toolsets/all/mcp"
    metadata = up.api.get(path, headers={"Host": host}).json()
    assert metadata["resource"] == f"http://{host}/toolsets/all/mcp"


def test_revocation_works_if_the_vault_may_not_broadcast(start_stack, server, monkeypatch):
    monkeypatch.delitem(nats_permissions._EXTRA_PUBLISH_SUBJECTS, "vault")
    stack = start_stack(["gateway", "dispatch", "vault"], env={"SIDELANE_PUBLIC_URL": PUBLIC_URL})
    api = stack.create_organization_client()
    create_user_connector(api, server)
    alice = create_end_user_client(stack, api, "alice")
    for account in "alice@crm", "alice@other":
        connect_account(stack, alice, account)
        assert call_tool_ok(alice)["structured_content"]["account"] == account
        [connection] = alice.get("/connections").json()["data"]
        alice.delete(f"/connections/{connection['id']}").raise_for_status()
        wait_until(lambda: post_call(alice).status_code == 403)
