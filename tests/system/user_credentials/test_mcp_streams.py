"""Upstream notification streams and sessions that use an end user's own credential."""

import asyncio
import contextlib
import json

import pytest

from tests.harness import wait_until
from tests.harness.api import call_tool_ok, create_key_client
from tests.harness.connections import USER_AUTH, build_oauth_client, connect_account
from tests.harness.mcp_calls import create_record, register_mcp_server
from tests.harness.mcp_scripted import encode_sse_event, open_stream
from tests.harness.mcp_sdk import LEGACY, MODERN
from tests.harness.mcp_streams import open_listen_stream
from tests.system.user_credentials.test_token_exchange import build_auth

NOTIFICATIONS = {"promptsListChanged": True}
CAPABILITIES = {"tools": {}, "prompts": {"listChanged": True}}


@pytest.fixture
def start_streaming_server(api, server, start_scripted_server):
    """Start an MCP server whose `open_accounts` has the account of each open stream."""

    def start(revision, auth):
        mcp_server = start_scripted_server(revision)
        mcp_server.open_accounts = []
        initialize_session = mcp_server._initialize_session

        def initialize_with_prompts(request):
            response = initialize_session(request)
            message = json.loads(response.text)
            message["result"]["capabilities"] = CAPABILITIES
            response.text = json.dumps(message)
            return response

        async def serve_stream(request):
            stream, account = await open_stream(request), server.find_account(request)
            if revision == MODERN:
                method = "notifications/subscriptions/acknowledged"
                message = {"method": method, "params": {"notifications": NOTIFICATIONS}}
                await stream.write(encode_sse_event({"jsonrpc": "2.0", **message}))
            mcp_server.open_accounts.append(account)
            try:
                await asyncio.Future()
            finally:
                mcp_server.open_accounts.remove(account)

        mcp_server._initialize_session = initialize_with_prompts
        mcp_server.on |= {
            "server/discover": lambda _: {
                "supportedVersions": [MODERN],
                "capabilities": CAPABILITIES,
            },
            "subscriptions/listen": serve_stream,
            "GET": serve_stream,
        }
        if auth == USER_AUTH:
            origins = [mcp_server.upstream.url]
            create_record(api, "oauth_clients", **build_oauth_client(server, origins=origins))
        register_mcp_server(api, mcp_server.url, auth=auth)
        create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
        return mcp_server

    return start


@contextlib.asynccontextmanager
async def open_streams(stack, *clients):
    async with contextlib.AsyncExitStack() as exit_stack:
        streams = []
        for client in clients:
            stream = open_listen_stream(stack, client.key, NOTIFICATIONS)
            streams.append(await exit_stack.enter_async_context(stream))
            assert (await anext(streams[-1]))["params"]["notifications"] == NOTIFICATIONS
        yield


def wait_for_accounts(mcp_server, *accounts):
    wait_until(lambda: sorted(mcp_server.open_accounts) == list(accounts))


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_stream_ends_with_its_connection(stack, api, start_streaming_server, revision):
    mcp_server = start_streaming_server(revision, USER_AUTH)
    alice, bob = (create_key_client(stack, api, end_user=name) for name in ("alice", "bob"))
    connect_account(stack, alice, "alice@crm")
    connect_account(stack, bob, "bob@crm")
    async with open_streams(stack, alice, bob):
        wait_for_accounts(mcp_server, "alice@crm", "bob@crm")
        connect_account(stack, alice, "alice@other")
        wait_for_accounts(mcp_server, "alice@other", "bob@crm")

        [connection] = alice.get("/connections").json()["data"]
        alice.delete(f"/connections/{connection['id']}").raise_for_status()
        wait_for_accounts(mcp_server, "bob@crm")

        api.patch("/oauth_clients/crm", json={"client_id": "other"}).raise_for_status()
        wait_for_accounts(mcp_server)


def test_new_connection_gets_a_new_session(stack, server, alice, start_streaming_server):
    mcp_server = start_streaming_server(LEGACY, USER_AUTH)

    def call_in_session():
        call_tool_ok(alice, "mcp__crm__work")
        request = mcp_server.filter_requests("tools/call")[-1]
        return server.find_account(request), request.headers["mcp-session-id"]

    connect_account(stack, alice, "alice@crm")
    _, first_session = call_in_session()
    assert call_in_session() == ("alice@crm", first_session)
    connect_account(stack, alice, "alice@other")
    wait_until(lambda: call_in_session()[0] == "alice@other")
    assert call_in_session()[1] != first_session


async def test_stream_does_not_depend_on_another_token_of_its_user(
    stack, server, start_streaming_server, create_token_client
):
    mcp_server = start_streaming_server(MODERN, build_auth(server))
    old, new = (create_token_client("alice", jti=name) for name in ("old", "new"))
    async with open_streams(stack, old, new, new):
        wait_for_accounts(mcp_server, "alice", "alice")
