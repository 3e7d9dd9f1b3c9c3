"""An end user connects an account in Chromium. npm's oidc-provider is both the issuer that
identifies the user and, as a second instance, the upstream's authorization server."""

import asyncio
import secrets
from datetime import UTC, datetime

import httpx
import jwt
import pytest
from aiohttp import web

from sidelane_egress.auth.authorization_code import AuthorizationRequest
from tests.harness import wait_until
from tests.harness.api import call_tool_ok, create_connector, get_result_text, post_call
from tests.harness.chromium import open_chromium
from tests.harness.connections import USER_AUTH, get_connect_url
from tests.harness.mcp_calls import create_record, register_mcp_server

AUDIENCE, APPLICATION_URL = "https://tools.test", "https://application.test/callback"
SERVICES = ["gateway", "dispatch", "dispatch", "vault", "vault", "mcp-proxy", "audit"]


@pytest.fixture
def stack(start_stack):
    """The public URL contains the gateway's port, which is known only after its start."""
    private = start_stack(SERVICES)
    for service in "gateway", "vault":
        private.stop(service)
        private.start(service, {"SIDELANE_PUBLIC_URL": private.url})
    return private


def fetch_access_token(provider, login):
    """Do what the application does when `login` signs in."""
    request = AuthorizationRequest(APPLICATION_URL, "state", secrets.token_hex(), AUDIENCE)
    url = asyncio.run(request.build_url(f"{provider.url}/auth", "application", "openid tools", {}))
    form = {
        "grant_type": "authorization_code",
        "client_id": "application",
        "code": provider.authorize(url, login).params["code"],
        "code_verifier": request._derive_value("verifier"),
        "redirect_uri": APPLICATION_URL,
    }
    return httpx.post(f"{provider.url}/token", data=form, trust_env=False).json()["access_token"]


def sign_in(page, provider, login):
    page.wait_for_url(f"{provider.url}/interaction/*")
    page.get_by_label("Login").fill(login)
    page.get_by_role("button", name="Sign in").click()


async def call_concurrently(stack, user, call_count):
    async with stack.create_async_client(user.key) as client:
        responses = await asyncio.gather(*(post_call(client) for _ in range(call_count)))
    return [get_result_text(response.json()) for response in responses]


def test_browser_flow_ends_in_working_calls(
    stack, api, start_oidc_provider, start_sdk_server, upstream
):
    client_url = f"{stack.url}/connect/{api.organization['name']}/crm"
    public_client = {"token_endpoint_auth_method": "none", "redirect_uris": [APPLICATION_URL]}
    issuer = start_oidc_provider(
        clients=[
            {"client_id": "application", **public_client},
            {
                "client_id": "connect",
                "client_secret": "a-secret-for-tests",
                "redirect_uris": [f"{client_url}/signed-in"],
            },
        ]
    )
    server, resource = start_oidc_provider(), f"{upstream.url}/api"
    key = jwt.PyJWK(httpx.get(f"{server.url}/jwks", trust_env=False).json()["keys"][0])

    def get_account(headers):
        token = headers["authorization"].removeprefix("Bearer ")
        return jwt.decode(token, key, ["RS256"], audience=resource)["sub"]

    metadata = {"resource": resource, "authorization_servers": [server.url]}
    upstream.on("/metadata", lambda _: metadata)
    challenge = f'Bearer resource_metadata="{upstream.url}/metadata", scope="tools"'
    upstream.on(
        "/api",
        lambda request: (
            get_account(request.headers)
            if "authorization" in request.headers
            else web.Response(status=401, headers={"WWW-Authenticate": challenge})
        ),
    )
    mcp_server = start_sdk_server({"work": ({}, lambda call, _: get_account(call.request.headers))})
    create_record(api, "issuers", name="customers", issuer=issuer.url, audience=AUDIENCE)
    confirmation = {"issuer": "customers", "client_id": "connect"}
    create_record(
        api,
        "oauth_clients",
        name="crm",
        resource=resource,
        origins=[upstream.url, mcp_server.origin],
        confirmation={"type": "issuer", "client_secret": "a-secret-for-tests", **confirmation},
    )
    create_connector(api, resource, auth=USER_AUTH)
    register_mcp_server(api, mcp_server.url, auth=USER_AUTH)
    alice = stack.create_client(fetch_access_token(issuer, "alice"))
    connect_url = get_connect_url(alice)

    with open_chromium() as browser:
        forwarded_page, page = browser.new_page(), browser.new_page()
        for user_page, login in (forwarded_page, "bob"), (page, "alice"):
            user_page.goto(connect_url)
            user_page.get_by_role("button", name="Continue").click()
            sign_in(user_page, issuer, login)
            if login == "bob":
                user_page.get_by_text("This link was created for another user").wait_for()
        sign_in(page, server, "alice-at-crm")
        page.get_by_role("heading", name="Your account is connected").wait_for()

    assert get_result_text(call_tool_ok(alice, "mcp__crm__work")) == "alice-at-crm"

    # No replica of dispatch has cached the token yet.
    past = datetime(2020, 1, 1, tzinfo=UTC)
    stack.db.connections.update_many({}, {"$set": {"renew_at": past, "expires_at": past}})
    assert asyncio.run(call_concurrently(stack, alice, 200)) == ["alice-at-crm"] * 200
    assert server.count_grants() == {"authorization_code": 1, "refresh_token": 1}

    # The rotated refresh token works too, so the grant was not lost.
    stack.db.connections.update_many({}, {"$set": {"renew_at": past, "expires_at": past}})
    api.patch("/oauth_clients/crm", json={"description": "Drops cached tokens."})
    wait_until(lambda: call_tool_ok(alice) and server.count_grants()["refresh_token"] == 2)

    [connection] = alice.get("/connections").json()["data"]
    assert connection["status"] == "active"
    alice.delete(f"/connections/{connection['id']}").raise_for_status()
    assert "not revoked" not in stack.read_log("vault")
    wait_until(lambda: post_call(alice).status_code == 403)
