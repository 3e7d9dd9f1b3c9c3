"""Clients that never retry, and a load balancer that distributes their connections."""

import asyncio
import contextlib
import itertools
import secrets
import threading
from collections import Counter

import httpx

from sidelane_cli.local.ports import LOOPBACK
from tests.harness.api import (
    VALUES,
    assert_created,
    build_orders_connector,
    call_tool_ok,
    create_connector,
    post_call,
)
from tests.harness.fakes.model import FakeModel, build_tool_call_response, extract_tool_results
from tests.harness.loop_thread import EventLoopThread
from tests.harness.mcp_calls import register_mcp_server
from tests.harness.polling import wait_until

BEARER = {"type": "bearer", "token": "fake-key-0001"}
# Ensures that requests are in flight whenever a replica is stopped.
SLOW_SECONDS = 0.2


class LoadBalancer:
    """Like kube-proxy, selects a gateway for each connection and never moves an open one."""

    def __init__(self, gateways):
        self._gateways, self._connection_counter = gateways, itertools.count()
        self._loop_thread = EventLoopThread()
        self._server = self._loop_thread.run(
            asyncio.start_server(self._proxy_connection, LOOPBACK, 0)
        )
        self.url = f"http://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"

    def close(self):
        async def stop():
            self._server.close()

        self._loop_thread.run(stop())
        self._loop_thread.close()

    async def _proxy_connection(self, reader, writer):
        gateways = self._gateways()
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            backend = await asyncio.open_connection(
                *gateways[next(self._connection_counter) % len(gateways)]
            )
            await asyncio.gather(
                self._copy_stream(reader, backend[1]), self._copy_stream(backend[0], writer)
            )

    @staticmethod
    async def _copy_stream(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)


class TrafficGenerator:
    """Sends requests of every type, so that each service receives load."""

    def __init__(self, url, key, upstream, mcp_url):
        headers = {"Authorization": f"Bearer {key}"}
        self.create_client = lambda: httpx.Client(
            base_url=url, headers=headers, timeout=60, verify=False, trust_env=False
        )
        self.success_counts, self.failures = Counter(), []
        self._upstream = upstream
        self._senders = [self._call_connector] * 4
        self._senders += (
            self._call_mcp_tool,
            self._run_turn,
            self._run_in_background,
            self._store_secret,
            self._read_audit,
            self._list_form_tools,
        )
        self._model = FakeModel(
            lambda body: (
                "Done." if extract_tool_results(body) else build_tool_call_response("api__t")
            )
        )
        upstream.default = _respond_slowly
        with self.create_client() as api:
            assert_created(api.post("/api_connectors", json=build_orders_connector(upstream.url)))
            create_connector(api, upstream.url, auth=BEARER)
            assert_created(api.post("/models", json=self._model.declaration))
            register_mcp_server(api, mcp_url)

    def close(self):
        self._model.server.close()

    @contextlib.contextmanager
    def send_continuously(self):
        stop = threading.Event()
        threads = [
            threading.Thread(target=self._repeat_request, args=(sender, stop))
            for sender in self._senders
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def wait_for_each_request_type(self):
        """Wait until every request type has succeeded again, or a request has failed."""
        before = self.success_counts.copy()
        wait_until(
            lambda: self.failures or len(self.success_counts - before) == len(set(self._senders))
        )

    def _repeat_request(self, request, stop):
        with self.create_client() as api:
            while not stop.wait(
                0.02 if request in (self._call_connector, self._call_mcp_tool) else 0.3
            ):
                try:
                    request(api)
                    self.success_counts[request.__name__] += 1
                except (AssertionError, httpx.HTTPError) as error:
                    self.failures.append(f"{request.__name__}: {error!r}")

    def _call_connector(self, api):
        _assert_success(call_tool_ok(api, "api__orders", variables=VALUES))

    def _call_mcp_tool(self, api):
        _assert_success(call_tool_ok(api, "mcp__crm__slow"))

    def _run_turn(self, api):
        tools = [{"type": "tool", "name": "api__t"}]
        body = {"model": self._model.name, "input": "Hello", "tools": tools}
        response = api.post("/responses", json=body)
        assert response.status_code == 200, response.text
        assert {item["status"] for item in response.json()["output"]} == {"completed"}, (
            response.text
        )

    def _run_in_background(self, api):
        body = {"tool_variables": VALUES, "background": True}
        response = api.post("/tools/api__orders/call", json=body)
        assert response.status_code == 202, response.text
        run = api.get(response.headers["location"], params={"wait": 30})
        assert run.json().get("status") == "completed", run.text

    def _store_secret(self, api):
        name = f"t_{secrets.token_hex(4)}"
        create_connector(api, self._upstream.url, name, auth=BEARER)
        _assert_success(post_call(api, f"api__{name}").json())

    def _read_audit(self, api):
        api.get("/audit?limit=1").raise_for_status()

    def _list_form_tools(self, api):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        response = api.post("/forms/mcp", json=message)
        assert response.json().get("result"), response.text


def _assert_success(result):
    assert result.get("is_error") is False, result


async def _respond_slowly(*_):
    await asyncio.sleep(SLOW_SECONDS)
    return "ok"


MCP_TOOLS = {"slow": ({}, _respond_slowly)}
