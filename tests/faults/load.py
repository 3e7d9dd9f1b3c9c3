"""Mixed load from two organisations, and the upstream that records it."""

import contextlib
import itertools
import json
import random
import threading
import time
from asyncio import sleep
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.faults.approval_load import HELD_KINDS, ApprovalLoad
from tests.faults.load_request import (
    NUMBER_SCHEMA,
    TOKEN_HEADERS,
    VARIABLE_FIELDS,
    LoadRequest,
    build_call_body,
)
from tests.faults.oauth_load import OAuthLoad
from tests.harness import Upstream, wait_until
from tests.harness.api import assert_created, build_object_schema, create_connector
from tests.harness.fakes.model import FakeModel, build_tool_call_response, extract_tool_results
from tests.harness.forms import (
    CONFIG,
    build_field,
    build_form,
    call_form_tool,
    create_user_client,
    write_yaml,
)
from tests.harness.jobs import format_future_time
from tests.harness.mcp_calls import create_record, register_mcp_server
from tests.harness.mcp_scripted import ScriptedServer, build_text_result

MIX = {
    "call": 5,
    "mcp": 2,
    "run": 3,
    "workflow": 1,
    "turn": 1,
    "schedule": 1,
    "job": 1,
    "declaration": 1,
    "held_call": 1,
    "held_run": 1,
    "oauth_call": 4,
}
_MAX_CONCURRENCY = 64


class LoadGenerator:
    """Load for two organisations, whose tools POST to one upstream that records each request."""

    def __init__(self, cluster, seed=0):
        self.cluster = cluster
        self.load_requests = []
        self.errors = []  # Exceptions in the threads that send requests.
        self.arrivals = []  # (request number, received token, timestamp)
        # Gateways that a load balancer would have dropped.
        self.unavailable_members = set()
        self.has_upstream_delay = True
        self.clients = [
            create_user_client(
                cluster, "local/admins", scopes=["call", "read", "manage", "approve"]
            )
        ]
        self.clients.append(cluster.create_organization_client())
        self._rng, self._numbers = random.Random(seed), itertools.count(1)
        self.upstream, self._model = Upstream(), FakeModel(_call_tool_once)
        self._stopped, self._sender_thread = threading.Event(), None
        self._declare_tools()
        self.approvals = ApprovalLoad(self, self.upstream.url)
        self.oauth = OAuthLoad(self)

    def list_available_gateways(self):
        names = self.cluster.list_member_names("gateway")
        return [name for name in names if name not in self.unavailable_members]

    def get_gateway_url(self, gateway):
        return self.cluster.urls[self.cluster.list_member_names("gateway").index(gateway)]

    def choose_gateway(self):
        return random.choice(self.list_available_gateways())

    def create_request(self, kind, gateway=None):
        n = next(self._numbers)
        # Forms belong to the default organisation.
        return LoadRequest(kind, n, 0 if kind == "job" else n % 2, gateway or self.choose_gateway())

    def send_load_request(self, kind, gateway=None):
        request = self.create_request(kind, gateway)
        self.load_requests.append(request)
        if kind in HELD_KINDS:
            self.approvals.run_held_call(request)
        elif kind == "oauth_call":
            self.oauth.send_call(request)
        else:
            path, body = self._build_request(kind, request.n)
            self.send_http_request(request, self.clients[request.org], path, body)
        return request

    def send_http_request(self, request, client, path, body=None):
        """POST `body`, or GET without one, and store the response in `request`."""
        url = self.get_gateway_url(request.gateway) + path
        headers = {"traceparent": f"00-{request.trace}-{request.n:016x}-00"}
        with contextlib.suppress(httpx.TransportError):
            response = client.request("POST" if body else "GET", url, json=body, headers=headers)
            request.status, request.body = response.status_code, response.json()
        request.ended = time.time()

    async def record_arrival(self, n, token):
        self.arrivals.append((n, token, time.time()))
        # Slow enough that a fault finds calls in flight.
        await sleep(n % 4 / 10 if self.has_upstream_delay else 0)
        return f"done {n}"

    def start(self, per_second, mix=MIX):
        self._stopped.clear()
        self._sender_thread = threading.Thread(target=self._send_at_rate, args=(per_second, mix))
        self._sender_thread.start()

    def stop(self):
        self._stopped.set()
        if self._sender_thread:
            self._sender_thread.join()

    def close(self):
        self.stop()
        self.upstream.close()
        self.oauth.close()
        self._model.server.close()

    def _send_at_rate(self, per_second, mix):
        semaphore = threading.Semaphore(_MAX_CONCURRENCY)

        def finish_request(future):
            semaphore.release()
            if error := future.exception():
                self.errors.append(error)

        with ThreadPoolExecutor(_MAX_CONCURRENCY) as pool:
            while not self._stopped.wait(self._rng.expovariate(per_second)):
                (kind,) = self._rng.choices(list(mix), list(mix.values()))
                if semaphore.acquire(blocking=False):
                    pool.submit(self.send_load_request, kind).add_done_callback(finish_request)

    def _build_request(self, kind, n):
        call = build_call_body(n)
        values = call["tool_variables"]
        turn = {"model": self._model.name, "input": json.dumps({"n": n}), "tool_variables": values}
        schedule = {"run_at": format_future_time(2), "request": {"tool": "api__t", **call}}
        return {
            "call": ("/tools/api__t/call", call),
            "mcp": ("/tools/mcp__crm__work/call", call),
            "run": ("/tools/api__t/call", call | {"background": True}),
            "workflow": ("/workflows/w/runs", {"input": {"n": n}, "variables": values}),
            "turn": ("/responses", turn | {"tools": [{"type": "tool", "name": "api__t"}]}),
            "schedule": ("/schedules", schedule),
            "job": ("/api/v2/job", {"formName": "f", "rawFormData": {"n": n, **values}}),
            "declaration": ("/toolsets", {"name": f"set_{n}", "tools": ["api__t"]}),
        }[kind]

    def _declare_tools(self):
        async def handle_post(request):
            body = request.json()
            return await self.record_arrival(
                body["n"], body.get("token") or request.headers["X-Token"]
            )

        async def handle_mcp_call(request):
            n = request.json()["params"]["arguments"]["n"]
            return build_text_result(await self.record_arrival(n, request.headers["X-Token"]))

        url, mcp = self.upstream.url, ScriptedServer(self.upstream)
        self.upstream.default, mcp.on["tools/call"] = handle_post, handle_mcp_call
        assert_created(self.cluster.create_client().post("/models", json=self._model.declaration))
        step = {"id": "only", "tool": "api__t", "arguments": {"n": "{n}"}}
        for api in self.clients:
            request = {"method": "POST", "headers": TOKEN_HEADERS}
            create_connector(api, url, parameters=NUMBER_SCHEMA, request=request, **VARIABLE_FIELDS)
            register_mcp_server(api, mcp.url, headers=TOKEN_HEADERS, **VARIABLE_FIELDS)
            create_record(api, "workflows", name="w", parameters=NUMBER_SCHEMA, steps=[step])
        self._declare_form(self.clients[0], url)

    def _declare_form(self, api, url):
        create_connector(
            api,
            url,
            "job",
            parameters=build_object_schema(n={}, token={}),
            request={"method": "POST"},
        )
        fields = build_field("n", "number"), build_field("token")
        write_yaml(self.cluster.forms_dir / "config.yaml", CONFIG)
        declaration = build_form("f", *fields, type="tool", tool="api__job")
        write_yaml(self.cluster.forms_dir / "forms" / "f.yaml", [declaration])
        wait_until(
            lambda: all("code" not in call_form_tool(api, "get_form", name="f") for _ in range(8))
        )


def _call_tool_once(body):
    if extract_tool_results(body):
        return "Done."
    return build_tool_call_response("api__t", **json.loads(body["messages"][-1]["content"]))
