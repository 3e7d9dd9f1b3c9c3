"""The browser flow that connects an account, and who can complete it."""

import httpx
import pytest

from tests.harness.api import assert_created, assert_rejected, call_tool_ok, post_call
from tests.harness.connections import (
    PUBLIC_URL,
    build_oauth_client,
    connect_account,
    create_end_user_client,
    create_user_connector,
    get_connect_url,
    post_confirmation,
)
from tests.harness.fakes import identity_provider
from tests.harness.fakes.authorization_server import CLIENT_ID

ISSUER_CONFIRMATION = {
    "type": "issuer",
    "issuer": "customers",
    "client_id": identity_provider.CLIENT_ID,
    "client_secret": identity_provider.CLIENT_SECRET,
}


def get_account(user):
    return call_tool_ok(user)["structured_content"]["account"]


def assert_nothing_connected(api, server):
    assert api.get("/connections").json()["data"] == []
    assert server.list_requests("/token") == []


def test_each_end_user_reaches_only_their_own_account(stack, api, server, alice, bob):
    client = create_user_connector(api, server, authorization_params={"access_type": "offline"})
    connect_account(stack, alice, "alice@crm", get_connect_url(alice))

    assert call_tool_ok(alice)["structured_content"] == {
        "account": "alice@crm",
        "authorization": "Bearer [secret]",
    }
    connect_account(stack, bob, "bob@crm", get_connect_url(bob))
    assert [get_account(bob), get_account(alice)] == ["bob@crm", "alice@crm"]
    query = dict(server.list_requests("/authorization")[0].query)
    assert query.pop("state") and query.pop("code_challenge")
    assert query == {
        "response_type": "code",
        "client_id": CLIENT_ID,
        "redirect_uri": client["redirect_uri"],
        "scope": "orders",
        "code_challenge_method": "S256",
        "access_type": "offline",
    }


def test_connection_is_not_shared_with_a_namesake(stack, api, server, alice, create_token_client):
    create_user_connector(api, server)
    connect_account(stack, alice, "alice@crm")
    other_org = stack.create_organization_client()
    create_user_connector(other_org, server)

    get_connect_url(create_token_client("alice"))
    get_connect_url(create_end_user_client(stack, other_org, "alice"))


def test_call_without_an_end_user_names_the_header(api, server):
    create_user_connector(api, server)
    assert "Sidelane-End-User" in assert_rejected(post_call(api))[1]
    assert server.list_requests("/api") == []


def test_consent_page_escapes_text_and_cannot_be_framed(stack, api, server, alice, open_browser):
    create_user_connector(api, server, description="<script>alert(1)</script>")
    page = open_browser("alice@crm").get(get_connect_url(alice))

    assert "&lt;script&gt;" in page.text and server.url in page.text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    name, *attributes = page.headers["set-cookie"].lower().split("; ")
    assert name.startswith("__host-")
    assert set(attributes) == {"httponly", "path=/", "samesite=lax", "secure"}
    assert not stack.db.connection_attempts.find_one({"org": api.organization["name"]})


@pytest.mark.parametrize("link", ["", "0" * 56, "é"])
def test_invented_link_is_not_found(api, server, open_browser, link):
    url = create_user_connector(api, server)["redirect_uri"].removesuffix("/callback")
    page = open_browser("alice@crm").get(url, params={"link": link})
    assert (page.status_code, page.headers["content-type"]) == (404, "text/html; charset=utf-8")


def test_form_of_another_browser_starts_nothing(api, server, alice, open_browser):
    create_user_connector(api, server)
    url, other_browser = get_connect_url(alice), open_browser("bob@crm")
    action = open_browser("alice@crm").get_form_action(url)

    assert other_browser.post(action).status_code == 403
    other_browser.get(url)
    assert other_browser.post(action).status_code == 403


def test_forwarded_link_connects_nothing(api, server, alice, bob, open_browser):
    create_user_connector(api, server)
    confirmation_url = open_browser("alice@crm").open_link(get_connect_url(bob))

    assert "another user" in assert_rejected(post_confirmation(alice, confirmation_url), 403)[1]
    assert_rejected(post_confirmation(bob, confirmation_url), 404)
    assert_nothing_connected(api, server)


def test_forwarded_confirmation_page_connects_nothing(api, server, alice, open_browser):
    create_user_connector(api, server)
    url, alice_browser, bob_browser = get_connect_url(alice), *map(open_browser, ("alice", "bob"))
    alice_browser.get(url)
    confirmation_url = bob_browser.open_link(url)
    continue_url = post_confirmation(alice, confirmation_url).json()["continue_url"]

    known_url = httpx.URL(continue_url, params=httpx.URL(confirmation_url).params)
    assert bob_browser.get(known_url).status_code == 404
    assert alice_browser.get(continue_url).status_code == 403
    assert bob_browser.get(continue_url).status_code == 404
    assert_nothing_connected(api, server)


def test_forwarded_authorization_url_connects_nothing(api, server, alice, bob, open_browser):
    create_user_connector(api, server)
    alice_browser, bob_browser = open_browser("alice@crm"), open_browser("bob@crm")
    alice_browser.get(get_connect_url(alice))
    authorization_url = bob_browser.get_authorization_url(bob, get_connect_url(bob))
    callback_url = alice_browser.get_redirect(authorization_url)

    assert "another browser" in alice_browser.get(callback_url).text
    assert bob_browser.get(callback_url).status_code == 404
    assert_nothing_connected(api, server)


def test_confirmation_cannot_be_skipped(api, server, alice, open_browser):
    callback_url = create_user_connector(api, server)["redirect_uri"]
    browser = open_browser("alice@crm")
    ticket = httpx.URL(browser.open_link(get_connect_url(alice))).params["ticket"]

    for url in callback_url, callback_url.replace("/callback", "/continue"):
        params = {"ticket": ticket, "state": ticket, "code": "any"}
        assert browser.get(url, params=params).status_code == 404
    assert_nothing_connected(api, server)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"iss": "https://other.test"}, "another authorization server"),
        ({"iss": None}, "another authorization server"),
        ({"code": None, "error": "access_denied"}, "access_denied"),
        ({"code": None, "error": "Call this number"}, "no code"),
    ],
)
def test_bad_authorization_response_is_not_redeemed(
    api, server, alice, open_browser, params, message
):
    create_user_connector(api, server)
    browser = open_browser("alice@crm")
    url = httpx.URL(
        browser.get_redirect(browser.get_authorization_url(alice, get_connect_url(alice)))
    )
    query = {name: value for name, value in (dict(url.params) | params).items() if value}

    assert message in browser.get(httpx.URL(url, params=query)).text
    assert_nothing_connected(api, server)


def test_response_at_another_clients_callback_is_not_redeemed(api, server, alice, open_browser):
    create_user_connector(api, server)
    assert_created(api.post("/oauth_clients", json=build_oauth_client(server, name="other")))
    browser = open_browser("alice@crm")
    url = browser.get_redirect(browser.get_authorization_url(alice, get_connect_url(alice)))

    assert "another OAuth client" in browser.get(url.replace("/crm/", "/other/")).text
    assert_nothing_connected(api, server)


def test_callback_works_once_and_leads_to_the_return_url(api, server, alice, open_browser):
    create_user_connector(api, server, return_url="https://application.test/done")
    browser = open_browser("alice@crm")
    url = browser.get_redirect(browser.get_authorization_url(alice, get_connect_url(alice)))

    assert browser.get_redirect(url) == "https://application.test/done"
    assert browser.get(url).status_code == 404
    assert get_account(alice) == "alice@crm"


def test_issuer_confirms_the_browsers_user(
    api, server, provider, create_token_client, open_browser
):
    client = create_user_connector(api, server, confirmation=ISSUER_CONFIRMATION)
    alice = create_token_client("alice")
    url, bob_browser, alice_browser = get_connect_url(alice), *map(open_browser, ("bob", "alice"))

    provider.user_claims = {"sub": "bob"}
    assert "another user" in bob_browser.get(bob_browser.open_link(url), follow_redirects=True).text
    assert_nothing_connected(api, server)

    provider.user_claims = {"sub": "alice"}
    sign_in_url = alice_browser.open_link(url)
    assert httpx.URL(sign_in_url).params["redirect_uri"] == client["issuer_redirect_uri"]
    assert alice_browser.get(sign_in_url, follow_redirects=True).status_code == 200
    assert get_account(alice) == "alice"


@pytest.mark.parametrize(
    "claims", [{"aud": "other"}, {"nonce": "other"}, {"iss": "https://other.test"}, {"exp": 1}]
)
def test_invalid_id_token_confirms_nobody(
    api, server, provider, create_token_client, open_browser, claims
):
    create_user_connector(api, server, confirmation=ISSUER_CONFIRMATION)
    browser, provider.user_claims = open_browser("alice"), {"sub": "alice"} | claims
    sign_in_url = browser.open_link(get_connect_url(create_token_client("alice")))

    assert "ID token" in browser.get(sign_in_url, follow_redirects=True).text
    assert_nothing_connected(api, server)


def test_issuer_confirmation_has_no_alternative(
    api, server, alice, create_token_client, open_browser
):
    create_user_connector(api, server, confirmation=ISSUER_CONFIRMATION)
    user = create_token_client("alice")
    state = httpx.URL(open_browser("alice").open_link(get_connect_url(user))).params["state"]

    assert_rejected(user.post("/connections/confirm", json={"ticket": state}), 403)
    assert "issuer customers" in assert_rejected(post_call(alice), 403)[1]
    assert "oauth_clients/crm" in assert_rejected(api.delete("/issuers/customers"), 409)[1]
    assert_rejected(api.patch("/issuers/customers", json={"issuer": "https://other.test"}), 409)


def test_client_id_is_a_metadata_url_without_registration(stack, api, server, alice, open_browser):
    del server.metadata["registration_endpoint"]
    client = create_user_connector(api, server, client_id=None, client_secret=None)
    response = alice.post("/connections", json={"oauth_client": "crm"})
    assert "set client_id" in assert_rejected(response, 502)[1]

    server.metadata["client_id_metadata_document_supported"] = True
    client_id = f"{PUBLIC_URL}/connect/{api.organization['name']}/crm/client.json"
    server.client_secrets[client_id] = None
    connect_account(stack, alice, "alice@crm")

    document = open_browser("server").get(client_id).json()
    assert document["client_id"] == client_id
    assert document["redirect_uris"] == [client["redirect_uri"]]
    assert get_account(alice) == "alice@crm"
