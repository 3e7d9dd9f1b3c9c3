"""List-change notifications and resource subscriptions, with the official SDK on both sides."""

import asyncio
import contextlib
import json

import mcp_types as types
import pytest
from mcp.server.lowlevel import NotificationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ToolsListChanged,
    event_to_notification,
)

from tests.harness.api import create_connector
from tests.harness.mcp_calls import (
    TOKEN_HEADER,
    VARIABLES_META_KEY,
    call_toolset_tool,
    create_record,
    post_mcp_request,
    register_mcp_server,
)
from tests.harness.mcp_sdk import LEGACY, MODERN, SdkServer, open_official_client
from tests.harness.mcp_streams import open_listen_stream
from tests.harness.polling import wait_until

ENDPOINT = "/toolsets/all/mcp"
BOTH_REVISIONS = pytest.mark.parametrize("revision", [MODERN, LEGACY])


class NotifyingServer(SdkServer):
    """Sends each published event to its listen streams and to every GET stream."""

    def __init__(self, revision):
        self._bus, self._sessions = InMemorySubscriptionBus(), []
        handlers = {
            "on_list_prompts": self._list_prompts,
            "on_list_resources": self._list_resources,
            "on_subscribe_resource": self._subscribe,
            "on_subscriptions_listen": ListenHandler(self._bus),
        }
        super().__init__({"work": ({}, None)}, revision=revision, server_options=handlers)

    def publish(self, event):
        async def send_event():
            await self._bus.publish(event)
            for session, uri in self._sessions:
                if getattr(event, "uri", uri).startswith(uri):
                    with contextlib.suppress(Exception):
                        await session.send_notification(event_to_notification(event, {}))

        self._loop_thread.run(send_event())

    async def _subscribe(self, context, params):
        self._sessions.append((context.session, params.uri))
        return types.EmptyResult()

    async def _list_prompts(self, context, params):
        return types.ListPromptsResult(prompts=[])

    async def _list_resources(self, context, params):
        return types.ListResourcesResult(resources=[])


@pytest.fixture
def start_server(api, monkeypatch):
    # In the handshake revisions, the SDK's default options do not advertise listChanged.
    monkeypatch.setattr(NotificationOptions.__init__, "__defaults__", (True, True, True))
    with contextlib.ExitStack() as exit_stack:

        def start(revision, **fields):
            server = NotifyingServer(revision)
            exit_stack.callback(server.close)
            register_mcp_server(api, server.url, **fields)
            create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
            return server

        yield start


async def receive_event(events):
    return await asyncio.wait_for(anext(events), 30)


@contextlib.asynccontextmanager
async def open_get_stream(stack, key, session):
    async with (
        stack.create_async_client(key) as http,
        http.stream("GET", ENDPOINT, headers={"mcp-session-id": session}) as response,
    ):
        assert response.status_code == 200
        yield (json.loads(line[5:]) async for line in response.aiter_lines() if line[:5] == "data:")


def post_subscription(api, session, uri, method="resources/subscribe", **variables):
    params = {"uri": uri, "_meta": {VARIABLES_META_KEY: variables}}
    headers = {"mcp-session-id": session}
    return post_mcp_request(api, method, params, revision=LEGACY, headers=headers).json()


@BOTH_REVISIONS
async def test_listen_relays_upstream_notifications(stack, api, start_server, revision):
    server = start_server(revision)
    async with (
        open_official_client(stack.url + ENDPOINT, api.key) as client,
        client.listen(prompts_list_changed=True, resource_subscriptions=["doc://a"]) as events,
    ):
        assert events.honored.resource_subscriptions == ["doc://a"]
        server.publish(ResourceUpdated(uri="doc://a"))
        assert await receive_event(events) == ResourceUpdated(uri="doc://a")
        server.publish(PromptsListChanged())
        assert await receive_event(events) == PromptsListChanged()


async def test_tool_list_changes_are_reported_until_the_key_is_revoked(stack, api, start_server):
    server = start_server(MODERN)
    key = create_record(api, "keys", name="listener")
    async with (
        open_official_client(stack.url + ENDPOINT, key["key"]) as client,
        client.listen(tools_list_changed=True) as events,
    ):
        create_connector(api, server.url)
        assert await receive_event(events) == ToolsListChanged()
        wait_until(lambda: server.list_request_methods().count("tools/list") == 4)
        server.tools["added"] = ({}, None)
        server.publish(ToolsListChanged())
        assert await receive_event(events) == ToolsListChanged()
        assert len((await client.list_tools()).tools) == 3
        assert api.delete(f"/keys/{key['id']}").is_success
        with pytest.raises(StopAsyncIteration):
            await receive_event(events)


async def test_policy_excludes_a_subscription(stack, api, start_server):
    server = start_server(MODERN)
    key = create_record(api, "keys", name="limited", policy={"tools": ["mcp__crm__work"]})["key"]
    async with (
        open_official_client(stack.url + ENDPOINT, key) as client,
        client.listen(prompts_list_changed=True, resource_subscriptions=["doc://a"]) as events,
    ):
        assert events.honored.model_dump(exclude_none=True) == {}
    assert "subscriptions/listen" not in server.list_request_methods()


async def test_listen_reports_a_missing_variable(stack, api, start_server):
    start_server(MODERN, **TOKEN_HEADER)
    async with open_official_client(stack.url + ENDPOINT, api.key) as client:
        with pytest.raises(MCPError, match="customer_token"):
            async with client.listen(resource_subscriptions=["doc://a"]):
                pass


@BOTH_REVISIONS
async def test_sessions_of_one_key_are_isolated(stack, api, start_server, revision):
    server, key = start_server(revision), api.key
    async with (
        open_get_stream(stack, key, "first") as first,
        open_get_stream(stack, key, "second") as second,
    ):
        for session, uri in ("first", "doc://a"), ("second", "doc://b"), ("second", "doc://c"):
            assert post_subscription(api, session, uri)["result"] == {}
        assert post_subscription(api, "second", "doc://c", "resources/unsubscribe")["result"] == {}
        for uri in "doc://c", "doc://a":
            server.publish(ResourceUpdated(uri=uri))
        assert (await receive_event(first))["params"] == {"uri": "doc://a"}
        server.publish(ResourceUpdated(uri="doc://b"))
        assert (await receive_event(second))["params"] == {"uri": "doc://b"}


async def test_subscription_sends_variables_and_masks_them(stack, api, start_server, leaks):
    server, token = start_server(LEGACY, **TOKEN_HEADER), leaks.create_canary()
    async with open_get_stream(stack, api.key, "session") as messages:
        assert post_subscription(api, "session", "doc://a", customer_token=token)["result"] == {}
        server.publish(ResourceUpdated(uri=f"doc://a/{token}"))
        message = await receive_event(messages)
    assert message["params"]["uri"].startswith("doc://a/")
    assert {
        request.headers["authorization"]
        for request in server.recorded_requests
        if request.method in ("GET", "resources/subscribe") and "authorization" in request.headers
    } == {f"Bearer {token}"}
    assert "mcp__crm__subscriptions/listen" in str(wait_until(stack.list_events))
    leaks.assert_no_leaks(also={"notification": message})
    assert stack.db.mcp_subscriptions.distinct("format") == [1]


@BOTH_REVISIONS
async def test_no_value_leaks_from_listen(stack, api, start_server, leaks, revision):
    server, token = start_server(revision, **TOKEN_HEADER), leaks.create_canary()
    variables = {"customer_token": token, "ignored": leaks.create_canary("ignored")}
    notifications = {
        **dict.fromkeys(["toolsListChanged", "promptsListChanged", "resourcesListChanged"], True),
        "resourceSubscriptions": ["doc://a"],
    }
    async with open_listen_stream(stack, api.key, notifications, variables) as messages:
        received = [await receive_event(messages)]
        assert received[0]["params"]["notifications"] == notifications
        for event in ResourceUpdated(uri="doc://a"), PromptsListChanged(), ResourcesListChanged():
            server.publish(event)
            received.append(await receive_event(messages))
        create_connector(api, server.url)
        received.append(await receive_event(messages))
    assert len({message["method"] for message in received}) == 5
    assert f"Bearer {token}" in {
        seen.headers.get("authorization") for seen in server.recorded_requests
    }
    leaks.assert_no_leaks(also={"notifications": received, "audit": api.get("/audit").text})


async def test_delete_ends_the_stream_and_its_subscriptions(stack, api, start_server):
    server = start_server(LEGACY)
    stored_count = stack.db.mcp_subscriptions.count_documents({})
    async with open_get_stream(stack, api.key, "session") as messages:
        assert post_subscription(api, "session", "doc://a")["result"] == {}
        assert stack.db.mcp_subscriptions.count_documents({}) == stored_count + 1
        assert api.delete(ENDPOINT, headers={"mcp-session-id": "session"}).status_code == 200
        with pytest.raises(StopAsyncIteration):
            await receive_event(messages)
    assert stack.db.mcp_subscriptions.count_documents({}) == stored_count
    wait_until(lambda: "resources/unsubscribe" in server.list_request_methods())


def test_listen_limits_its_uris(api, start_server):
    start_server(MODERN)
    for uris in [f"doc://{index}" for index in range(101)], ["doc://" + "a" * 2048]:
        params = {"notifications": {"resourceSubscriptions": uris}}
        error = post_mcp_request(api, "subscriptions/listen", params).json()["error"]
        assert error["code"] == -32602 and "at most 100 strings" in error["message"]


@pytest.mark.timing
async def test_subscription_uses_the_session_of_the_calls(start_stack):
    stack = start_stack(["gateway", "vault", "audit", "mcp-proxy"])
    stack.add_replica("mcp-proxy")
    with (
        contextlib.closing(NotifyingServer(LEGACY)) as server,
        stack.create_organization_client() as api,
    ):
        register_mcp_server(api, server.url, **TOKEN_HEADER)
        create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
        # With this many customers, both proxy replicas almost certainly own a session.
        for index in range(8):
            token, uri = f"token-number-{index}", f"doc://{index}"
            variables, notifications = {"customer_token": token}, {"resourceSubscriptions": [uri]}
            async with open_listen_stream(stack, api.key, notifications, variables) as messages:
                await receive_event(messages)
                call_toolset_tool(api, "mcp__crm__work", {}, variables)
                server.publish(ResourceUpdated(uri=f"{uri}/{token}"))
                assert (await receive_event(messages))["params"]["uri"] == f"{uri}/[secret]"
            session_ids = {
                request.method: request.headers["mcp-session-id"]
                for request in server.recorded_requests
                if request.method in ("tools/call", "resources/subscribe")
            }
            assert session_ids["tools/call"] == session_ids["resources/subscribe"]


@pytest.mark.timing
async def test_streams_work_across_replicas_and_end_on_shutdown(start_stack):
    limits = {"SIDELANE_MAX_IN_FLIGHT": "8", "SIDELANE_MCP_MAX_STREAMS_PER_KEY": "12"}
    stack = start_stack(["gateway", "dispatch", "vault", "audit", "mcp-proxy"], limits)
    stack.add_replica("gateway")
    with (
        contextlib.closing(NotifyingServer(MODERN)) as server,
        stack.create_organization_client() as api,
        stack.create_client(api.key) as other_replica,
    ):
        other_replica.base_url = stack.urls[1]
        register_mcp_server(api, server.url)
        create_record(api, "toolsets", name="all", tools=["*"], servers=["crm"])
        assert post_subscription(other_replica, "0", "doc://a")["result"] == {}
        async with contextlib.AsyncExitStack() as exit_stack:
            streams = [
                await exit_stack.enter_async_context(open_get_stream(stack, api.key, str(index)))
                for index in range(12)
            ]
            assert api.get(ENDPOINT, headers={"mcp-session-id": "12"}).status_code == 429
            assert post_subscription(other_replica, "0", "doc://b")["result"] == {}
            for uri in "doc://a", "doc://b":
                server.publish(ResourceUpdated(uri=uri))
                assert (await receive_event(streams[0]))["params"] == {"uri": uri}
            stack.stop("mcp-proxy")
            stack.start("mcp-proxy")
            # Events may have been lost, so every list and resource is reported as changed.
            messages = [await receive_event(streams[0]) for _ in range(4)]
            assert {message["params"].get("uri", message["method"]) for message in messages} == {
                "notifications/prompts/list_changed",
                "notifications/resources/list_changed",
                "doc://a",
                "doc://b",
            }
            stack.stop("gateway")
            with pytest.raises(StopAsyncIteration):
                await receive_event(streams[0])
