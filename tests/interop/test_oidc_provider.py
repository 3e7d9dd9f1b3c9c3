"""`oidc-provider` as the issuer of end users' tokens, and as the console's provider."""

import contextlib
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from tests.harness.api import STRING, build_object_schema, create_connector
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.mcp_calls import VARIABLES_META_KEY, create_record
from tests.harness.sessions import create_console_client

ACCOUNTS = {login: {"tenant": {"id": f"acct-{login}"}} for login in ("ada", "ben")}


class MemoryTokenStorage:
    tokens = client_info = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client_info

    async def set_client_info(self, client_info):
        self.client_info = client_info


@contextlib.asynccontextmanager
async def open_authorizing_client(url, provider, login, storage, mode):
    """The client is given only `url`: it discovers `provider`, registers and signs in."""
    redirects = []

    async def open_browser(authorization_url):
        redirects.append(provider.authorize(authorization_url, login))

    async def read_callback():
        return AuthorizationCodeResult(**redirects.pop().params)

    metadata = OAuthClientMetadata(
        redirect_uris=["http://127.0.0.1:1/callback"], token_endpoint_auth_method="none"
    )
    auth = OAuthClientProvider(url, metadata, storage, open_browser, read_callback)
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_customer_reaches_only_their_own_account(
    stack, api, upstream, start_oidc_provider, start_model, mode
):
    provider = start_oidc_provider(accounts=ACCOUNTS)
    create_connector(
        api,
        upstream.url + "/accounts/{@account_id}",
        parameters=build_object_schema(note=STRING),
        request={"method": "GET", "query": {"note": "{note}"}},
        call_variables=build_object_schema("account_id", account_id=STRING),
    )
    toolset = create_record(api, "toolsets", name="support", tools=["api__t"])
    create_record(
        api,
        "issuers",
        name="customers",
        issuer=provider.url,
        audience=stack.url,
        oauth_scopes=["tools"],
        variables={"account_id": "tenant.id"},
        policy={"models": ["*"]},
    )
    url = f"{stack.url}/toolsets/{toolset['id']}/mcp"

    for login, other_account in ("ada", "acct-ben"), ("ben", "acct-ada"):
        upstream.requests.clear()
        storage, stolen = MemoryTokenStorage(), {"account_id": other_account}
        async with open_authorizing_client(url, provider, login, storage, mode) as client:
            [tool] = (await client.list_tools()).tools
            assert not (await client.call_tool(tool.name, {"note": "{@account_id}"})).is_error
            assert (await client.call_tool(tool.name, meta={VARIABLES_META_KEY: stolen})).is_error
            await client.call_tool(tool.name, stolen)

        bearer = stack.create_client(storage.tokens.access_token)
        model = start_model(build_tool_call_response("api__t", **stolen), "Done.")
        turn = {"model": model.name, "input": "Hi", "tools": [{"type": "tool", "name": "api__t"}]}
        assert bearer.post("/responses", json=turn).json()["status"] == "completed"
        headers = {"Sidelane-Tool-Variables": json.dumps(stolen)}
        assert bearer.post("/responses", json=turn, headers=headers).status_code in (400, 422)
        assert {request.path for request in upstream.requests} == {f"/accounts/acct-{login}"}
        assert bearer.get("/audit").status_code == 403

    assert provider.count_grants() == {"authorization_code": 2}


def test_console_sign_in_reads_groups_from_userinfo(start_stack, start_oidc_provider):
    stack = start_stack(["gateway", "vault"])
    client = {"client_id": "console", "client_secret": "a-client-secret-for-tests"}
    provider = start_oidc_provider(
        accounts={"jane": {"preferred_username": "jane.doe", "groups": ["platform"]}},
        clients=[client | {"redirect_uris": [f"{stack.url}/auth/oidc/callback"]}],
    )
    settings = {f"SIDELANE_OIDC_{name.upper()}": value for name, value in client.items()}
    settings |= {"SIDELANE_OIDC_ISSUER": provider.url, "SIDELANE_OIDC_ROLES": "platform=manager"}
    stack.stop("gateway")
    stack.start("gateway", settings | {"SIDELANE_PUBLIC_URL": stack.url})

    def sign_in(login):
        browser = create_console_client(stack)
        browser.get(provider.authorize(browser.get("/auth/oidc/start").headers["location"], login))
        return browser

    session = sign_in("jane").get("/auth/session").json()
    assert (session["name"], session["scopes"]) == (
        "oidc:jane.doe",
        ["call", "read", "manage", "approve"],
    )
    assert "sent no claim groups" in sign_in("stranger").get("/auth/oidc").json()["failure"]
