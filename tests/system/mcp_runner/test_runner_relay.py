"""The runner alone, with scripted stdio servers."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.harness.mcp_runner import RUNNER_TOKEN, build_headers, start_runner

SCRIPT = {
    "command": sys.executable,
    "args": ["-S", str(Path(__file__).with_name("scripted_server.py"))],
}
STATELESS_META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
FILE_SECRET = "file-secret-83b1f0"
SERVERS = {
    "handshake": SCRIPT | {"env": {"ACCOUNT": "{@account}"}, "organizations": ["default", "acme"]},
    "stateless": SCRIPT | {"env": {"ERA": "stateless", "ACCOUNT": "{@account}"}},
    "silent": SCRIPT | {"env": {"ERA": "silent"}},
    "discovery": SCRIPT
    | {"env": {"ACCOUNT": "{@account}/{@region}"}, "discovery_env": {"ACCOUNT": "listing"}},
    "secret": SCRIPT | {"env": {"API_KEY": FILE_SECRET, "ACCOUNT": "{@account}"}},
    "missing": {"command": "no-such-mcp-server"},
}


class RawClient:
    def __init__(self, http_client, runner, server, **identity):
        self._http_client = http_client
        self._url = f"{runner.url}/servers/{server}/mcp"
        self.headers = build_headers(**identity)

    def _build_request(self, method, params, request_id):
        if "Mcp-Session-Id" not in self.headers and method != "initialize":
            params = params | {"_meta": params.get("_meta", {}) | STATELESS_META}
        return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}

    async def send_http(self, method, **options):
        return await self._http_client.request(method, self._url, headers=self.headers, **options)

    async def send_request(self, method, params=None, request_id=1):
        message = self._build_request(method, params or {}, request_id)
        return await self.send_http("POST", content=json.dumps(message))

    async def initialize(self, **capabilities):
        params = {"protocolVersion": "2025-11-25", "capabilities": capabilities}
        response = await self.send_request("initialize", params)
        self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        await self.send_http("POST", json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    async def call_tool(self, name, /, **arguments):
        params = {"name": name, "arguments": arguments}
        message = (await self.send_request("tools/call", params, "call")).json()
        assert message["id"] == "call"
        return message.get("result") or message["error"]

    async def list_received(self, method):
        messages = (await self.call_tool("inspect"))["received"]
        return [message for message in messages if message.get("method") == method]

    @asynccontextmanager
    async def open_stream(self, method=None, params=None, request_id=1):
        body = self._build_request(method, params or {}, request_id) if method else None
        async with self._http_client.stream(
            "POST" if method else "GET", self._url, headers=self.headers, json=body
        ) as response:
            lines = response.aiter_lines()
            yield (json.loads(line[5:]) async for line in lines if line.startswith("data:"))

    def hold_call(self, **arguments):
        params = {"name": "hold", "arguments": arguments, "_meta": {"progressToken": "token"}}
        return self.open_stream("tools/call", params)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with start_runner(
        tmp_path_factory.mktemp("runner"), SERVERS, max_message_bytes=2**20
    ) as runner:
        yield runner


@pytest.fixture
async def create_client(runner, request):
    """By default each test has its own variable value, and so its own process."""
    async with httpx.AsyncClient(timeout=30, trust_env=False) as http_client:

        def create_client(server="stateless", runner=runner, **identity):
            identity = identity or {"account": request.node.name}
            return RawClient(http_client, runner, server, **identity)

        yield create_client


async def wait_until(predicate):
    async with asyncio.timeout(20):
        while not predicate():
            await asyncio.sleep(0.05)


async def wait_for_exit(pid):
    def has_exited():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return True

    await wait_until(has_exited)


def test_server_list_requires_the_token(runner):
    url = f"{runner.url}/servers"
    for headers in {}, {"Authorization": "Bearer wrong"}:
        assert httpx.get(url, headers=headers).status_code == 401
        assert httpx.post(f"{url}/silent/mcp", headers=headers).status_code == 401
    assert httpx.get(url, headers=build_headers()).json()["servers"][0] == {
        "name": "handshake",
        "variables": ["account"],
        "organizations": ["default", "acme"],
    }


async def test_invalid_requests(create_client):
    client = create_client()
    for body in b"", b"[]", b'{"method": 1}', b'{"id": [], "method": "a"}', b"[" * 500_000:
        assert (await client.send_http("POST", content=body)).status_code == 400
    assert (await client.send_http("POST", content=b" " * (2**20 + 1))).status_code == 413
    assert (await client.send_http("GET")).status_code == 405
    assert (await create_client("unknown").send_request("ping")).status_code == 404
    assert (await create_client(organization="acme").send_request("ping")).status_code == 403


async def test_each_identity_has_its_own_process(create_client):
    identities = [{"account": "a"}, {"account": "b"}, {"account": "a", "organization": "acme"}]
    clients = [await create_client("handshake", **identity).initialize() for identity in identities]
    results = [await client.call_tool("inspect") for client in clients]
    assert [result["env"]["ACCOUNT"] for result in results] == ["a", "b", "a"]
    assert len({result["pid"] for result in results}) == 3
    assert len({result["env"]["HOME"] for result in results}) == 3
    for client in clients[1:]:
        client.headers["Mcp-Session-Id"] = clients[0].headers["Mcp-Session-Id"]
        assert (await client.send_request("ping")).status_code == 404


async def test_environment_contains_only_the_entry(create_client):
    client = create_client()
    env = (await client.call_tool("inspect"))["env"]
    # The interpreter sets LC_CTYPE itself.
    assert env.keys() - {"LC_CTYPE"} == {"PATH", "HOME", "ERA", "ACCOUNT"}
    assert env["PATH"] == f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read the environment of any process")
async def test_server_cannot_read_the_token(create_client):
    assert RUNNER_TOKEN not in (await create_client().call_tool("read_parent_environment"))["text"]


async def test_request_without_variables_can_only_list(create_client):
    for server, expected_token in ("handshake", ""), ("discovery", "listing"):
        client = await create_client(server, organization="default").initialize()
        assert (await client.send_request("tools/list")).json()["result"]["token"] == expected_token
        assert "Sidelane-Variable-" in (await client.call_tool("inspect"))["message"]
    response = await create_client("discovery", account="a").send_request("tools/list")
    assert response.json()["error"]["message"] == "The header Sidelane-Variable-region is missing."


@pytest.mark.parametrize("server", ["handshake", "silent"])
async def test_rejected_discovery_reuses_the_process(create_client, server):
    client = create_client(server)
    assert (await client.send_request("server/discover")).json()["error"]["code"] == -32601
    await client.initialize()
    assert len(await client.list_received("server/discover")) == 1


async def test_sessions_share_one_handshake(create_client):
    first, second = [await create_client("handshake").initialize() for _ in range(2)]
    assert (await first.call_tool("echo"))["pid"] == (await second.call_tool("echo"))["pid"]
    assert len(await first.list_received("initialize")) == 1
    assert len(await first.list_received("notifications/initialized")) == 1
    assert (await first.send_http("DELETE")).status_code == 200
    assert (await first.send_request("ping")).status_code == 404
    assert (await second.send_request("ping")).status_code == 200


@pytest.mark.parametrize("server", ["handshake", "stateless"])
async def test_equal_ids_and_progress_tokens_do_not_collide(create_client, server):
    first, second = create_client(server), create_client(server)
    if server == "handshake":
        await asyncio.gather(first.initialize(), second.initialize())
    async with first.hold_call(message="a") as stream_a, second.hold_call(message="b") as stream_b:
        await first.call_tool("release")
        for stream, text in (stream_a, "a"), (stream_b, "b"):
            progress, response = [message async for message in stream]
            assert progress["params"] == {"progressToken": "token", "progress": 1, "message": text}
            assert (response["id"], response["result"]["message"]) == (1, text)


async def test_arguments_are_relayed_unchanged(create_client):
    arguments = {"text": "é\u2028\n\ud83d" + "x" * 300_000, "integer": 2**70, "null": None}
    assert (await create_client().call_tool("echo", **arguments))["arguments"] == arguments


async def test_cancellation_affects_only_its_session(create_client):
    first, second = [await create_client("handshake").initialize() for _ in range(2)]
    async with first.hold_call() as first_stream, second.hold_call() as second_stream:
        cancellation = {"method": "notifications/cancelled", "params": {"requestId": 1}}
        await first.send_http("POST", json=cancellation)
        assert len([message async for message in first_stream]) == 1
        [relayed] = await second.list_received("notifications/cancelled")
        assert relayed["params"]["requestId"] == (await second.list_received("tools/call"))[0]["id"]
        await second.call_tool("release")
        assert "result" in [message async for message in second_stream][-1]


async def test_disconnect_cancels_a_subscription(create_client):
    client = create_client()
    async with client.open_stream("subscriptions/listen", request_id="listen") as stream:
        meta = (await anext(stream))["params"]["_meta"]
        assert meta == {"io.modelcontextprotocol/subscriptionId": "listen"}
    async with asyncio.timeout(20):
        while not await client.list_received("notifications/cancelled"):
            await asyncio.sleep(0.1)


async def test_server_request_reaches_only_its_caller(create_client):
    first, second = [await create_client("handshake").initialize() for _ in range(2)]
    async with first.open_stream("tools/call", {"name": "elicit", "arguments": {}}) as stream:
        response = {"id": (await anext(stream))["id"], "result": {"action": "accept"}}
        assert (await second.send_http("POST", json=response)).status_code == 400
        assert (await first.send_http("POST", json=response)).status_code == 202
        assert (await anext(stream))["result"]["response"] == response
    async with second.hold_call():
        error = (await first.call_tool("elicit"))["response"]["error"]
    assert "cannot determine which client" in error["message"]


async def test_notifications_reach_their_subscribers(create_client):
    first, second = [await create_client("handshake").initialize() for _ in range(2)]
    params = {"uri": "file:///a"}
    updated, changed = "notifications/resources/updated", "notifications/tools/list_changed"
    async with first.open_stream() as first_stream, second.open_stream() as second_stream:
        await first.send_request("resources/subscribe", params)
        await second.send_request("resources/subscribe", params)
        await second.send_request("resources/unsubscribe", params)
        await first.call_tool("send", method=updated, params=params)
        await first.call_tool("send", method=changed)
        assert [(await anext(first_stream))["method"] for _ in range(2)] == [updated, changed]
        assert (await anext(second_stream))["method"] == changed
    assert await second.list_received("resources/unsubscribe") == []
    await first.send_http("DELETE")
    assert len(await second.list_received("resources/unsubscribe")) == 1


async def test_secrets_are_masked_and_stderr_is_bounded(create_client, runner):
    value = "customer-value-77c2e9"
    client = create_client("secret", account=value)
    assert (await client.call_tool("inspect"))["env"]["API_KEY"] == "[secret]"
    chunks = ["split ", value[:9], f"{value[9:]} end\n", "x" * 990 + value + "\n", "line\n" * 5000]
    await client.call_tool("write_stderr", chunks=[f"key {FILE_SECRET}\n", *chunks])
    await wait_until(lambda: "are discarded" in runner.read_log())
    log_text = runner.read_log()
    assert "split [secret] end" in log_text
    assert "key [secret]" in log_text
    assert value[:9] not in log_text
    assert log_text.count("secret stderr:") == 201


async def test_missing_command(create_client):
    error = await create_client("missing").call_tool("echo")
    assert "its command was not found" in error["message"]


@pytest.mark.timing
async def test_crash_kills_the_group_and_backs_off(create_client):
    client, other_client = create_client(), create_client(account="unaffected")
    other_pid = (await other_client.call_tool("echo"))["pid"]
    home_directory = Path((await client.call_tool("inspect"))["env"]["HOME"])
    child_pid = (await client.call_tool("spawn"))["child_pid"]
    for _ in range(2):
        assert (await client.call_tool("crash"))[
            "message"
        ] == "Server stateless exited with status 3."
    assert "It can restart in 1 s" in (await client.call_tool("echo"))["message"]
    await wait_for_exit(child_pid)
    await wait_until(lambda: not home_directory.exists())
    await asyncio.sleep(1)
    assert "pid" in await client.call_tool("echo")
    assert (await other_client.call_tool("echo"))["pid"] == other_pid


@pytest.mark.timing
@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("x" * 1000, "wrote a line of more than 1048576 bytes"),
        ("not JSON\n", "invalid or undeliverable output"),
        ('{"id": 0, "result": {}}\n', "invalid or undeliverable output"),
    ],
    ids=["line", "text", "responses"],
)
async def test_output_flood_kills_only_its_process(create_client, text, expected_message):
    client, other_client = create_client(), create_client(account="unaffected")
    pid, other_pid = [(await item.call_tool("echo"))["pid"] for item in (client, other_client)]
    assert expected_message in (await client.call_tool("flood", text=text))["message"]
    await wait_for_exit(pid)
    assert (await other_client.call_tool("echo"))["pid"] == other_pid


@pytest.mark.timing
async def test_unresponsive_process_is_killed(create_client, tmp_path):
    servers = SERVERS | {"sleep": {"command": "sleep", "args": [120]}}
    with start_runner(tmp_path, servers, response_timeout_seconds=2) as runner:
        client = create_client(runner=runner)
        pid = (await client.call_tool("echo"))["pid"]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.call_tool("hang"), 0.5)
        for error in await asyncio.gather(
            client.call_tool("echo"), create_client("sleep", runner).call_tool("echo")
        ):
            assert "did not respond within 2 s" in error["message"]
        await wait_for_exit(pid)
        assert (await client.call_tool("echo"))["pid"] != pid


@pytest.mark.timing
async def test_process_limits_and_idle_timeout(create_client, tmp_path):
    limits = {"max_processes": 2, "max_processes_per_server": 1, "idle_seconds": 2}
    with start_runner(tmp_path, SERVERS, **limits) as runner:
        first, second = [create_client(runner=runner, account=name) for name in "ab"]
        evicted_pid = (await second.call_tool("echo"))["pid"]
        async with first.hold_call():
            assert not psutil.pid_exists(evicted_pid)
            assert "MAX_PROCESSES_PER_SERVER)" in (await second.call_tool("echo"))["message"]
            async with create_client("secret", runner).hold_call():
                error = await create_client("silent", runner).call_tool("echo")
                assert "MAX_PROCESSES)" in error["message"]
        await wait_for_exit((await first.call_tool("echo"))["pid"])


@pytest.mark.timing
async def test_shutdown_finishes_calls_and_kills_descendants(create_client, tmp_path):
    with start_runner(tmp_path, SERVERS) as runner:
        client = create_client(runner=runner)
        child_pid = (await client.call_tool("spawn"))["child_pid"]
        async with client.hold_call() as stream:
            runner.process.terminate()
            await client.call_tool("release")
            assert "result" in [message async for message in stream][-1]
        assert runner.process.wait(20) == 0
        await wait_for_exit(child_pid)
