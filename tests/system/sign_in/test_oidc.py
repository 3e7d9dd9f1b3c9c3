import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp.shared.auth import ProtectedResourceMetadata

from sidelane_gateway.identity import hash_token
from tests.harness.api import assert_created, assert_rejected, create_key_client
from tests.harness.composite_tools import wait_for_accepted_run
from tests.harness.fakes.identity_provider import (
    CLIENT_ID,
    CLIENT_SECRET,
    FakeIdentityProvider,
    build_user_claims,
)
from tests.harness.forms import CONFIG, build_form, call_form_tool, post_form_rpc, write_yaml
from tests.harness.sessions import create_console_client


@pytest.fixture(scope="module")
def provider():
    with contextlib.closing(FakeIdentityProvider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def stack(provider, start_module_stack, tmp_path_factory):
    forms_directory = tmp_path_factory.mktemp("forms")
    role = {"name": "dba", "groups": ["oidc/databases"], "users": ["oidc/jane"]}
    write_yaml(forms_directory / "config.yaml", {"roles": [*CONFIG["roles"], role]})
    write_yaml(forms_directory / "forms" / "restore.yaml", build_form("restore", roles=["dba"]))
    services = ["gateway", "vault", "forms", "scheduler"]
    return provider.configure_gateway(
        start_module_stack(services, {"SIDELANE_FORMS_DIR": str(forms_directory)})
    )


@pytest.fixture
def bearer(stack, provider):
    return lambda claims, **overrides: stack.create_client(
        provider.issue_token({"aud": stack.url} | claims, **overrides)
    )


def sign_in_with_provider(stack, provider, claims):
    browser, provider.user_claims = create_console_client(stack), claims
    assert browser.get("/auth/oidc/start", follow_redirects=True).url.path == "/console"
    return browser


def test_browser_signs_in_with_the_role_of_its_groups(stack, provider, leaks):
    claims = build_user_claims("staff", "platform")
    session = sign_in_with_provider(stack, provider, claims).get("/auth/session").json()
    assert session["name"] == f"oidc:{claims['preferred_username']}"
    assert (session["scopes"], session["is_admin"]) == (
        ["call", "read", "manage", "approve"],
        False,
    )
    leaks.watch_value(CLIENT_SECRET)
    leaks.assert_no_leaks(stack)


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        (build_user_claims("strangers"), "None of your groups"),
        (build_user_claims("staff", nonce="another"), "another sign-in"),
        (build_user_claims("staff", aud="another-client"), "another audience"),
        (
            build_user_claims("staff", aud=[CLIENT_ID, "another-client"], azp="another-client"),
            "another client",
        ),
    ],
)
def test_rejected_sign_in_reports_its_cause_once(stack, provider, claims, cause):
    browser = sign_in_with_provider(stack, provider, claims)
    assert browser.get("/auth/session").status_code == 401
    assert cause in browser.get("/auth/oidc").json()["failure"]
    assert browser.get("/auth/oidc").json()["failure"] is None


def test_invalid_client_secret_is_reported(stack, provider, monkeypatch):
    monkeypatch.setattr(provider, "secret", "another")
    browser = sign_in_with_provider(stack, provider, build_user_claims("staff"))
    assert "invalid_client" in browser.get("/auth/oidc").json()["failure"]


def test_callback_is_accepted_only_in_the_initiating_browser(stack, provider):
    first, second, provider.user_claims = (
        create_console_client(stack),
        create_console_client(stack),
        build_user_claims("staff"),
    )
    callback = first.get(first.get("/auth/oidc/start").headers["location"]).headers["location"]
    second.get("/auth/oidc/start")
    second.get(callback)
    assert second.get("/auth/session").status_code == 401
    first.get(callback)
    assert first.get("/auth/session").status_code == 200


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": 1000}, "has expired"),
        ({"exp": None}, "lacks the claim exp"),
        ({"aud": CLIENT_ID}, "another audience"),
        ({"iss": "http://127.0.0.1:1"}, "not a valid one"),
        ({"algorithm": "none"}, "not a valid one"),
        ({"algorithm": "HS256", "key": "a-shared-secret-of-32-characters"}, "not a valid one"),
        ({"key": rsa.generate_private_key(65537, 2048)}, "not a valid one"),
    ],
)
def test_invalid_token_is_rejected(bearer, changes, cause):
    assert (
        cause
        in assert_rejected(bearer(build_user_claims("platform"), **changes).get("/tools"), 401)[1]
    )


def test_mcp_client_discovers_the_provider_and_its_token_is_limited_to_the_endpoint(
    stack, provider, bearer
):
    anonymous_client = stack.create_client(headers={})
    challenge = post_form_rpc(anonymous_client, "tools/list").headers["www-authenticate"]
    metadata = ProtectedResourceMetadata(**anonymous_client.get(challenge.split('"')[1]).json())
    assert challenge.endswith(f', scope="{" ".join(metadata.scopes_supported)}"')
    assert str(metadata.resource) == f"{stack.url}/forms/mcp"
    assert [str(url).rstrip("/") for url in metadata.authorization_servers] == [provider.url]
    client = bearer(build_user_claims("platform"), aud=str(metadata.resource))
    assert call_form_tool(client, "list_forms") == {"forms": []}
    assert client.get("/keys").status_code == 401


def test_the_metadata_names_the_url_that_the_client_used(stack, bearer):
    anonymous_client = stack.create_client(headers={})
    challenge = anonymous_client.post("/v1/forms/mcp").headers["www-authenticate"]
    resource = anonymous_client.get(challenge.split('"')[1]).json()["resource"]
    assert resource == f"{stack.url}/v1/forms/mcp"
    list_request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert (
        bearer(build_user_claims("staff"), aud=resource)
        .post(resource, json=list_request)
        .status_code
        == 200
    )


def test_groups_and_usernames_determine_forms_roles(bearer):
    def list_form_names(claims):
        return [entry["name"] for entry in call_form_tool(bearer(claims), "list_forms")["forms"]]

    assert list_form_names(build_user_claims("staff", "databases")) == ["restore"]
    assert list_form_names(build_user_claims("staff", preferred_username="jane")) == ["restore"]
    assert (
        list_form_names(build_user_claims("staff", "local/admins", preferred_username="admin"))
        == []
    )


def test_username_cannot_be_reused_by_another_subject(bearer):
    first = build_user_claims("staff")
    assert bearer(first).get("/tools").status_code == 200
    assert bearer(first | {"sub": "another"}).get("/tools").status_code == 403


def test_newer_token_revokes_permissions_of_older_tokens_and_sessions(stack, provider, bearer):
    claims = build_user_claims("platform", iat=int(time.time()) - 60)
    older, browser = bearer(claims), sign_in_with_provider(stack, provider, claims)
    assert older.get("/keys").status_code == browser.get("/keys").status_code == 200
    assert bearer(claims, groups=[], iat=int(time.time())).get("/tools").status_code == 403
    assert older.get("/keys").status_code == browser.get("/keys").status_code == 403


def test_delayed_older_token_does_not_raise_the_role(bearer):
    claims, now = build_user_claims("staff"), int(time.time())
    assert bearer(claims, iat=now - 60).get("/keys").status_code == 403
    assert bearer(claims, iat=now).get("/keys").status_code == 403
    assert bearer(claims, iat=now - 30, groups=["platform"]).get("/keys").status_code == 403


def test_oidc_session_expires_after_one_hour(stack, provider):
    browser = sign_in_with_provider(stack, provider, build_user_claims("staff"))
    session_document = stack.db.sessions.find_one(
        {"_id": hash_token(browser.cookies["sidelane_session"])}
    )
    assert (
        3000 < session_document["expires_at"].replace(tzinfo=UTC).timestamp() - time.time() <= 3600
    )


def test_schedules_and_keys_are_rejected_when_claims_are_a_week_old(
    stack, admin, bearer, wait_until
):
    claims = build_user_claims("platform", "databases")
    name, client = f"oidc:{claims['preferred_username']}", bearer(claims)
    schedule = {"cron": "0 0 1 1 *", "request": {"tool": "forms__list_forms"}}
    schedule_id = assert_created(client.post("/schedules", json=schedule))["id"]
    key = create_key_client(stack, admin, user=name)

    def get_rejection_flags():
        run = wait_for_accepted_run(admin, admin.post(f"/schedules/{schedule_id}/runs"))
        return [
            "must sign in again" in str(result)
            for result in (run, call_form_tool(key, "list_forms"))
        ]

    assert get_rejection_flags() == [False, False]
    expired_at = (datetime.now(UTC) - timedelta(days=7, minutes=1)).isoformat()
    assert admin.patch(f"/users/{name}", json={"asserted_at": expired_at}).status_code == 200
    wait_until(lambda: get_rejection_flags() == [True, True])
    assert bearer(claims).get("/tools").status_code == 200
    wait_until(lambda: get_rejection_flags() == [False, False])


def test_a_token_cannot_become_a_session_or_a_password(stack, admin, bearer):
    claims = build_user_claims("platform")
    client = bearer(claims)
    assert client.post("/auth/links").status_code == 403
    assert (
        create_console_client(stack).post("/auth/session", json={"key": client.key}).status_code
        == 401
    )
    response = admin.patch(f"/users/oidc:{claims['preferred_username']}", json={"password": "x"})
    assert assert_rejected(response)[0] == "password"


def test_concurrent_first_requests_create_one_user(bearer):
    client = bearer(build_user_claims("platform"))
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(lambda _: assert_created(client.post("/keys", json={})), range(8)))
    assert len({key["id"] for key in keys}) == 8


def test_a_new_signing_key_is_fetched_and_the_old_one_dropped(provider, bearer, wait_until):
    old = bearer(build_user_claims("staff"))
    assert old.get("/tools").status_code == 200
    provider.rotate_signing_key()
    new = bearer(build_user_claims("staff"))
    wait_until(lambda: new.get("/tools").status_code == 200)
    initial_request_count = len(provider.server.requests)
    assert {old.get("/tools").status_code for _ in range(20)} == {401}
    assert len(provider.server.requests) - initial_request_count < 10


def test_deleting_a_user_revokes_tokens_issued_earlier(admin, bearer):
    claims, now = build_user_claims("platform"), int(time.time())
    url = f"/users/oidc:{claims['preferred_username']}"
    manager_token = bearer(claims, iat=now - 60)
    assert manager_token.get("/keys").status_code == 200
    # The provider's clock is 10 seconds ahead.
    demoted_token = bearer(claims, iat=now + 10, groups=["staff"])
    assert demoted_token.get("/keys").status_code == 403
    assert admin.delete(url).status_code == 204
    renamed_token = bearer(claims, iat=now - 30, preferred_username="renamed")
    for client in manager_token, demoted_token, renamed_token:
        assert "before its user was deleted" in assert_rejected(client.get("/tools"), 401)[1]
    assert admin.get(url).status_code == 404

    later_token = bearer(claims, iat=now + 25, groups=["staff"])
    assert later_token.get("/tools").status_code == 200
    assert manager_token.get("/tools").status_code == 401
    assert admin.delete(url).status_code == 204
    assert later_token.get("/tools").status_code == 401


def test_deleting_a_user_without_a_subject_revokes_tokens_by_username(admin, bearer):
    claims = build_user_claims("platform")
    client = bearer(claims)
    user = assert_created(
        admin.post("/users", json={"username": f"oidc:{claims['preferred_username']}"})
    )
    assert admin.delete(f"/users/{user['id']}").status_code == 204
    assert client.get("/tools").status_code == 401


@pytest.mark.parametrize("delete_user_first", [False, True])
def test_a_manager_revokes_the_keys_that_a_user_created(stack, admin, bearer, delete_user_first):
    claims = build_user_claims("platform")
    username, creator = f"oidc:{claims['preferred_username']}", bearer(claims)
    parent = assert_created(creator.post("/keys", json={"scopes": ["manage"]}))
    child = assert_created(stack.create_client(parent["key"]).post("/keys", json={}))
    unrelated = assert_created(admin.post("/keys", json={}))
    user_id = admin.get(f"/users/{username}").json()["id"]
    assert [key["created_by"] for key in (parent, child)] == [user_id, user_id]
    assert unrelated["created_by"] == "key_admin"
    edited = creator.patch(f"/keys/{parent['id']}", json={"created_by": "key_admin"})
    assert edited.json()["created_by"] == user_id
    assert (
        assert_rejected(creator.post("/keys", json={"created_by": "key_admin"}))[0] == "created_by"
    )
    assert stack.create_client(child["key"]).delete(f"/users/{username}/keys").status_code == 403
    assert admin.delete("/users/key_admin/keys").status_code == 404

    if delete_user_first:
        assert admin.delete(f"/users/{username}").status_code == 204
    response = admin.delete(f"/users/{user_id if delete_user_first else username}/keys")
    assert response.json() == {"revoked": [parent["id"], child["id"]]}
    statuses = [
        stack.create_client(key["key"]).get("/tools").status_code
        for key in (parent, child, unrelated)
    ]
    assert statuses == [401, 401, 200]


def test_token_without_the_groups_claim_does_not_demote_the_user(stack, provider, admin, bearer):
    claims = build_user_claims("platform", iat=int(time.time()) - 60)
    url, manager = f"/users/oidc:{claims['preferred_username']}", bearer(claims)
    assert manager.get("/keys").status_code == 200
    stored_user = admin.get(url).json()
    without_groups = {name: claims[name] for name in claims.keys() - {"groups", "iat"}}
    assert "lacks the claim groups" in assert_rejected(bearer(without_groups).get("/tools"), 403)[1]
    browser = sign_in_with_provider(stack, provider, without_groups)
    assert "lacks the claim groups" in browser.get("/auth/oidc").json()["failure"]
    assert admin.get(url).json() == stored_user
    assert manager.get("/keys").status_code == 200

    expired_at = (datetime.now(UTC) - timedelta(days=8)).isoformat()
    assert admin.patch(url, json={"asserted_at": expired_at}).status_code == 200
    bearer(without_groups).get("/tools")
    assert admin.get(url).json()["groups"] == []
