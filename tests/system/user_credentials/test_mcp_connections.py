"""MCP upstreams that require each user's own grant, and MCP clients that lack a connection."""

import asyncio

import httpx2
import mcp_types as types
import pytest
from aiohttp import web
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.harness.api import assert_rejected, call_tool_ok, get_result_text
from tests.harness.connections import (
    CONFIRMATION_URL,
    USER_AUTH,
    connect_account,
    create_user_connector,
    get_connect_url,
)
from tests.harness.mcp_calls import create_record, register_mcp_server
from tests.harness.mcp_scripted import build_text_result
from tests.harness.mcp_sdk import LEGACY, MODERN

METADATA_PATH = "/.well-known/oauth-protected-resource/mcp"


@pytest.fixture
def start_protected_server(api, server, start_scripted_server):
    """Start an MCP server that advertises `server`, and declare it with only its URL."""

    def start(revision=MODERN):
        mcp_server = start_scripted_server(revision)
        mcp_server.metadata = {
            "resource": mcp_server.url,
            "authorization_servers": [server.url],
            "scopes_supported": ["tools"],
        }
        mcp_server.upstream.on(METADATA_PATH, lambda _: mcp_server.metadata)
        handle_mcp = mcp_server._handle_request
        mcp_server.upstream.on(
            "/mcp",
            lambda each: web.Response(status=401) if each.method == "GET" else handle_mcp(each),
        )
        list_tools = mcp_server.on["tools/list"]
        mcp_server.on["tools/list"] = lambda request: (
            list_tools(request) if server.find_account(request) else web.Response(status=401)
        )
        mcp_server.on["tools/call"] = lambda request: (
            build_text_result(f"{account} {request.headers['Authorization']}")
            if (account := server.find_account(request))
            else web.Response(status=401)
        )
        confirmation = {"type": "application", "url": CONFIRMATION_URL}
        create_record(
            api, "oauth_clients", name="crm", resource=mcp_server.url, confirmation=confirmation
        )
        register_mcp_server(api, mcp_server.url, auth=USER_AUTH)
        return mcp_server

    return start


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_upstream_is_discovered_and_one_client_is_registered(
    stack, api, server, alice, bob, start_protected_server, revision
):
    mcp_server = start_protected_server(revision)
    connect_account(stack, bob, "bob@crm")
    response = alice.post("/mcp_servers/crm/refresh")
    assert response.status_code == 403, response.text
    connect_account(stack, alice, "alice@crm", response.json()["connect_url"])
    assert alice.post("/mcp_servers/crm/refresh").json()["status"] == "ready"
    assert api.post("/mcp_servers/crm/refresh").json()["status"] == "ready"

    server.access_tokens.clear()
    for user, account in (alice, "alice@crm"), (bob, "bob@crm"):
        assert get_result_text(call_tool_ok(user, "mcp__crm__work")) == f"{account} Bearer [secret]"
    [registration] = server.list_requests("/registration")
    assert registration.json()["grant_types"] == ["authorization_code", "refresh_token"]
    query = server.list_requests("/authorization")[0].query
    assert (query["resource"], query["scope"]) == (mcp_server.url, "tools offline_access")
    assert server.list_token_requests("refresh_token")[0]["resource"] == mcp_server.url
    if revision == LEGACY:
        calls = mcp_server.filter_requests("tools/call")
        assert len({request.headers["mcp-session-id"] for request in calls[-2:] + calls[:1]}) > 1


def test_client_that_the_server_forgot_is_registered_again(
    stack, server, alice, start_protected_server
):
    start_protected_server()
    connect_account(stack, alice, "alice@crm")
    alice.post("/mcp_servers/crm/refresh").raise_for_status()
    server.client_secrets.clear()
    server.access_tokens.clear()

    connect_account(stack, alice, "alice@crm", get_connect_url(alice, "mcp__crm__work"))
    assert len(server.list_requests("/registration")) == 2
    assert not call_tool_ok(alice, "mcp__crm__work")["is_error"]


@pytest.mark.parametrize(
    ("resource_fields", "server_fields", "cause"),
    [
        ({"resource": "https://other.test/mcp"}, {}, "another resource"),
        ({"authorization_servers": ["http://other.test"]}, {}, "not https"),
        ({}, {"issuer": "https://other.test"}, "another issuer"),
        ({}, {"authorization_endpoint": "javascript:alert(1)"}, "not https"),
        ({}, {"code_challenge_methods_supported": None}, "PKCE"),
        ({}, {"token_endpoint": 7}, "no usable metadata"),
    ],
)
def test_unsafe_metadata_is_rejected(
    server, alice, start_protected_server, resource_fields, server_fields, cause
):
    start_protected_server().metadata.update(resource_fields)
    server.metadata.update(server_fields)

    response = alice.post("/connections", json={"oauth_client": "crm"})
    assert cause in assert_rejected(response, 502)[1]
    assert server.list_requests("/registration") == []


@pytest.fixture
def call_with_official_client(stack, api, server, alice):
    create_user_connector(api, server)
    create_record(api, "toolsets", name="all", tools=["*"])

    async def call_tool(**options):
        async with httpx2.AsyncClient(headers=dict(alice.headers), trust_env=False) as http:
            http.timeout = 60
            transport = streamable_http_client(f"{stack.url}/toolsets/all/mcp", http_client=http)
            async with Client(transport, **options) as client:
                [tool] = (await client.list_tools()).tools
                try:
                    return await client.call_tool(tool.name)
                except MCPError as error:
                    return error

    return call_tool


async def decline_elicitation(context, params):
    return types.ElicitResult(action="decline")


async def test_stateless_client_gets_a_url_elicitation(stack, alice, call_with_official_client):
    flows = []

    async def open_link(context, params):
        flow = asyncio.to_thread(connect_account, stack, alice, "alice@crm", params.url)
        flows.append(asyncio.create_task(flow))
        return types.ElicitResult(action="accept")

    result = await call_with_official_client(elicitation_callback=open_link)
    assert result.structured_content["account"] == "alice@crm"
    assert len(await asyncio.gather(*flows)) == 1


async def test_declined_elicitation_is_a_tool_error(alice, call_with_official_client):
    result = await call_with_official_client(elicitation_callback=decline_elicitation)
    assert result.is_error and get_connect_url(alice) in result.content[0].text


async def test_handshake_client_gets_the_elicitation_error(alice, call_with_official_client):
    error = await call_with_official_client(mode="legacy", elicitation_callback=decline_elicitation)
    [elicitation] = error.data["elicitations"]
    assert (error.code, elicitation["mode"]) == (-32042, "url")
    assert elicitation["url"] == get_connect_url(alice) and elicitation["elicitationId"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_client_without_elicitation_gets_a_tool_error(alice, call_with_official_client, mode):
    result = await call_with_official_client(mode=mode)
    assert result.is_error and get_connect_url(alice) in result.content[0].text
