"""A connection's tokens: refresh, revocation, and where they may go."""

import asyncio
import time
from datetime import UTC, datetime

import pytest
from aiohttp import web

from tests.harness import wait_until
from tests.harness.api import (
    assert_created,
    assert_rejected,
    call_tool_ok,
    create_connector,
    create_key_client,
    get_result_text,
    post_call,
)
from tests.harness.connections import (
    USER_AUTH,
    connect_account,
    create_end_user_client,
    create_user_connector,
    get_connect_url,
    post_confirmation,
)
from tests.harness.fakes.authorization_server import CLIENT_SECRET, build_oauth_error
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import create_record
from tests.harness.runs import submit_run, wait_for_run


@pytest.fixture
def connected(stack, api, server, alice):
    """Alice's connection."""
    create_user_connector(api, server)
    connect_account(stack, alice, "alice@crm")
    return alice.get("/connections").json()["data"][0]


def expire_access_token(stack, server, connection):
    """Move the stored expiry to the past. No replica may have cached the token."""
    past = datetime(2020, 1, 1, tzinfo=UTC)
    update = {"$set": {"renew_at": past, "expires_at": past}}
    stack.db.connections.update_one({"_id": connection["id"]}, update)
    server.access_tokens.clear()


def get_account(user):
    result = call_tool_ok(user)
    assert not result["is_error"], result
    return result["structured_content"]["account"]


def count_token_reads(stack, connection):
    events = [event["data"] for event in stack.list_events()]
    return sum(event.get("owner") == f"connections/{connection['id']}" for event in events)


async def call_concurrently(stack, user, call_count):
    async with stack.create_async_client(headers=user.headers) as client:
        responses = await asyncio.gather(*(post_call(client) for _ in range(call_count)))
    return [
        (response.json().get("structured_content") or {}).get("account") for response in responses
    ]


async def test_concurrent_calls_on_two_replicas_cause_one_refresh(stack, server, alice, connected):
    server.refresh_delay_seconds = 0.5
    expire_access_token(stack, server, connected)
    assert await call_concurrently(stack, alice, 200) == ["alice@crm"] * 200
    assert len(server.list_token_requests("refresh_token")) == 1

    # Now every replica has cached a token that the API rejects.
    server.access_tokens.clear()
    assert await call_concurrently(stack, alice, 200) == ["alice@crm"] * 200
    assert len(server.list_token_requests("refresh_token")) == 2


def test_refresh_waits_for_another_replicas_lease(stack, server, alice, connected):
    expire_access_token(stack, server, connected)
    lease_until = datetime.fromtimestamp(time.time() + 1, UTC)
    stack.db.connections.update_one(
        {"_id": connected["id"]}, {"$set": {"lease_until": lease_until}}
    )

    assert get_account(alice) == "alice@crm"
    assert datetime.now(UTC) >= lease_until


def test_refresh_outlives_its_caller(stack, api, server, alice, connected):
    api.patch("/api_connectors/t", json={"timeout_seconds": 0.2}).raise_for_status()
    server.refresh_delay_seconds = 1
    expire_access_token(stack, server, connected)
    assert "in time" in get_result_text(call_tool_ok(alice))

    api.patch("/api_connectors/t", json={"timeout_seconds": 30}).raise_for_status()
    assert get_account(alice) == "alice@crm"
    assert len(server.list_token_requests("refresh_token")) == 1


def test_steady_state_calls_do_not_reach_the_vault(stack, alice, connected):
    for _ in range(40):
        get_account(alice)
    # One for each replica of dispatch.
    assert 1 <= wait_until(lambda: count_token_reads(stack, connected)) <= 2


def test_refresh_token_is_kept_if_the_server_sends_none(server, alice, connected):
    server.rotates_refresh_tokens = False
    for _ in range(2):
        server.access_tokens.clear()
        assert get_account(alice) == "alice@crm"


@pytest.mark.parametrize("failure", [("temporarily_unavailable", 503), ("invalid_client", 401)])
def test_failed_refresh_loses_no_grant(stack, server, alice, connected, failure):
    expire_access_token(stack, server, connected)
    server.upstream.on("/token", lambda _: build_oauth_error(*failure))
    assert failure[0] in get_result_text(call_tool_ok(alice))

    server.upstream.on("/token", server.handle_token)
    assert get_account(alice) == "alice@crm"


def test_valid_token_is_used_while_refreshes_fail(stack, server, alice, connected):
    update = {"$set": {"renew_at": datetime(2020, 1, 1, tzinfo=UTC)}}
    stack.db.connections.update_one({"_id": connected["id"]}, update)
    server.upstream.on("/token", lambda _: web.Response(status=503))
    assert get_account(alice) == "alice@crm"


def test_grant_revoked_at_the_server_needs_a_new_connection(stack, server, alice, connected):
    for grant in server.refresh_tokens.values():
        grant.is_revoked = True
    url = get_connect_url(alice)
    assert alice.get(f"/connections/{connected['id']}").json()["status"] == "expired"

    connect_account(stack, alice, "alice@crm", url)
    wait_until(lambda: post_call(alice).status_code == 200, timeout=2)
    assert len(server.list_token_requests("refresh_token")) == 1


def test_expired_token_without_refresh_token_needs_a_new_connection(stack, api, server, alice):
    server.issues_refresh_tokens = False
    create_user_connector(api, server)
    connect_account(stack, alice, "alice@crm")
    expire_access_token(stack, server, alice.get("/connections").json()["data"][0])
    get_connect_url(alice)


@pytest.mark.timing
def test_revocation_reaches_every_replica(server, alice, connected):
    # The API keeps accepting the token, so only Sidelane can stop its use.
    server.upstream.on("/revocation", lambda _: web.Response(status=500))
    assert {get_account(alice) for _ in range(20)} == {"alice@crm"}
    assert alice.delete(f"/connections/{connected['id']}").status_code == 204
    wait_until(lambda: {post_call(alice).status_code for _ in range(20)} == {403}, timeout=2)


def test_revocation_reaches_the_server_and_the_audit(stack, api, server, connected):
    api.delete(f"/connections/{connected['id']}").raise_for_status()

    assert [grant.is_revoked for grant in server.refresh_tokens.values()] == [True]
    assert not stack.db.connections.find_one({"_id": connected["id"]})
    query = {"type": "connection.changed", "end_user": "alice"}
    wait_until(lambda: len(api.get("/audit", params=query).json()["data"]) == 2)


def test_new_connection_replaces_cached_tokens(stack, alice, connected):
    assert {get_account(alice) for _ in range(20)} == {"alice@crm"}
    connect_account(stack, alice, "alice@second")
    wait_until(lambda: {get_account(alice) for _ in range(20)} == {"alice@second"})


def test_end_user_sees_and_revokes_only_their_own(stack, api, alice, bob, connected):
    connect_account(stack, bob, "bob@crm")
    path = f"/connections/{connected['id']}"
    call_only = create_key_client(stack, api, scopes=["call"])

    assert alice.get("/connections").json() == {"data": [connected], "next_cursor": None}
    assert [bob.get(path).status_code, bob.delete(path).status_code] == [404, 404]
    assert [call_only.get(path).status_code, call_only.delete(path).status_code] == [403, 403]
    assert stack.create_organization_client().delete(path).status_code == 404
    first = api.get("/connections", params={"limit": 1}).json()
    second = api.get("/connections", params={"limit": 1, "cursor": first["next_cursor"]}).json()
    assert first["data"] != second["data"] and second["next_cursor"] is None
    assert api.get("/connections", params={"oauth_client": "other"}).json()["data"] == []


def test_token_goes_only_to_origins_that_the_user_accepted(api, server, alice, upstream, connected):
    body = {"name": "other", "http_url": upstream.url, "auth": USER_AUTH}
    assert "origins" in assert_rejected(api.post("/api_connectors", json=body))[1]

    api.patch("/oauth_clients/crm", json={"origins": [server.url, upstream.url]}).raise_for_status()
    assert_created(api.post("/api_connectors", json=body))
    get_connect_url(alice, "api__other")
    assert get_account(alice) == "alice@crm"
    assert upstream.requests == []

    api.patch("/oauth_clients/crm", json={"origins": [upstream.url]}).raise_for_status()
    wait_until(lambda: "origins" in get_result_text(call_tool_ok(alice)))


def test_edited_server_receives_no_stored_secret(api, server, alice, upstream, connected):
    edit = {"authorization_server": upstream.url}
    assert "given again" in assert_rejected(api.patch("/oauth_clients/crm", json=edit))[1]

    api.patch("/oauth_clients/crm", json=edit | {"client_secret": "new"}).raise_for_status()
    get_connect_url(alice)
    assert upstream.requests == []

    edit = {"authorization_server": server.url, "client_secret": CLIENT_SECRET}
    api.patch("/oauth_clients/crm", json=edit).raise_for_status()
    wait_until(lambda: post_call(alice).status_code == 200)


def test_deleted_client_and_organisation_leave_no_tokens(stack, admin, api, server, connected):
    assert "api_connectors/t" in assert_rejected(api.delete("/oauth_clients/crm"), 409)[1]
    org = api.organization["name"]
    assert stack.db.connections.find_one({"org": org})["format"] == 1

    admin.delete(f"/organizations/{org}").raise_for_status()
    wait_until(lambda: not stack.db.connections.find_one({"org": org}))


def test_runs_scripts_and_workflows_use_the_connection(stack, api, server, alice):
    create_user_connector(api, server)
    create_record(api, "scripts", name="t", source="await call_tool('api__t')", tools=["api__t"])
    create_record(api, "workflows", name="t", steps=[{"id": "a", "tool": "api__t"}])
    create_record(api, "aliases", name="t", tool="api__t")
    url, tools = get_connect_url(alice), ("api__t", "script__t", "workflow__t", "alias__t")

    assert get_connect_url(alice, "script__t") == get_connect_url(alice, "alias__t") == url
    assert url in get_result_text(call_tool_ok(alice, "workflow__t"))
    for response in (
        submit_run(alice),
        alice.post("/workflows/t/runs", json={}).json(),
    ):
        run = wait_for_run(alice, response)
        assert (run["error"]["code"], run["connect_url"]) == ("connection_required", url)

    connect_account(stack, alice, "alice@crm", url)
    for tool in tools:
        assert "alice@crm" in str(wait_for_run(alice, submit_run(alice, tool))["result"]), tool


def test_script_with_earlier_calls_fails_as_a_tool(api, server, alice, upstream):
    create_user_connector(api, server)
    create_connector(api, upstream.url, "first")
    source = "await call_tool('api__first')\nawait call_tool('api__t')"
    create_record(api, "scripts", name="t", source=source, tools=["api__first", "api__t"])

    result = call_tool_ok(alice, "script__t")
    assert result["is_error"] and get_connect_url(alice) in get_result_text(result)


def test_no_oauth_secret_leaks(stack, api, server, leaks, start_model, open_browser):
    user = create_end_user_client(stack, api, leaks.create_canary("end-user"))
    create_user_connector(api, server, client_id=None, client_secret=None)
    model = start_model(*[build_tool_call_response("api__t"), "Done."] * 2)
    turn = {"model": model.name, "input": "Go.", "tools": [{"type": "tool", "name": "api__t"}]}
    user.post("/responses", json=turn).raise_for_status()
    url, browser = get_connect_url(user), open_browser("alice@crm")
    assert url in model.get_tool_results()[0]

    confirmation_url = browser.open_link(url)
    continue_url = post_confirmation(user, confirmation_url).json()["continue_url"]
    browser.get(continue_url, follow_redirects=True).raise_for_status()
    server.access_tokens.clear()
    responses = [user.post("/responses", json=turn).text, wait_for_run(user, submit_run(user))]
    assert "alice@crm" in model.get_tool_results()[0]
    server.access_tokens.clear()
    server.upstream.on("/token", lambda request: web.Response(status=500, body=request.body))
    responses += [post_call(user).text, api.get("/connections").text, api.get("/export").text]
    user.delete(f"/connections/{user.get('/connections').json()['data'][0]['id']}")

    tickets = [url.rpartition("=")[2] for url in (confirmation_url, continue_url)]
    state = server.list_requests("/authorization")[0].query["state"]
    verifier = server.list_token_requests("authorization_code")[0]["code_verifier"]
    for secret in [*server.issued_secrets, *tickets, state, verifier, *browser.cookies.values()]:
        leaks.watch_value(secret, secret[:8])
    leaks.assert_no_leaks(stack, also={"model": model.received_text, "responses": responses})
