"""An organisation of the shared stack, with a client for each interface."""

import contextlib
import json
import secrets
from functools import partial

import httpx
import nats

from sidelane import ApprovalRequired, Client
from tests.benchmarks.mcp_call import build_mcp_call
from tests.harness.api import SECRET, STRING, build_object_schema, post_call
from tests.harness.local import run_sidelane
from tests.harness.loop_thread import EventLoopThread
from tests.harness.mcp_calls import VARIABLES_META_KEY

REST, MCP, NATS, PYTHON, CLI = "REST", "MCP", "NATS", "Python client", "CLI"
VARIABLES = {"account_id": "acct-20771", "token": "tok_9fK2/xQ7+Lm4-growth-0001"}
HEADERS = {"X-Account": "{@account_id}", "X-Token": "{@token}"}
CALL_VARIABLES = build_object_schema(account_id=STRING, token=SECRET)
_COLLECTIONS = "toolsets", "agents", "models", "policies", "api_connectors", "issuers"


class SharedStack:
    def __init__(self, bench, up, upstream):
        self.bench, self.up, self.upstream_url = bench, up, upstream.url
        self._loop = bench.cleanup.enter_context(contextlib.closing(EventLoopThread()))
        self._nats = self._loop.run(nats.connect(up.env["SIDELANE_OUTSIDE_NATS_URL"]))
        bench.cleanup.callback(lambda: self._loop.run(self._nats.close()))

    @contextlib.contextmanager
    def open_organization(self, is_default):
        """Yield an organisation with one toolset. It is new unless `is_default`."""
        with contextlib.ExitStack() as exit_stack:
            if is_default:
                org = Organization(self, exit_stack, self.up.key)
                exit_stack.callback(org.delete_declarations)
            else:
                record = self.up.post_record("/organizations", {"name": secrets.token_hex(6)})
                org = Organization(self, exit_stack, record["key"])
                org.name = record["name"]
            org.post_json("/toolsets", name="all", tools=["*"])
            yield org

    def call_over_nats(self, key, data):
        event = {"specversion": "1.0", "id": "1", "source": "/bench", "type": "call", "data": data}
        headers = {"Authorization": f"Bearer {key}"}
        payload = json.dumps(event).encode()
        request = self._nats.request("sidelane.in.tool_call", payload, 30, headers=headers)
        return json.loads(self._loop.run(request).data)


class Organization:
    def __init__(self, stack, exit_stack, key):
        self.stack, self.exit_stack, self.url, self.key = stack, exit_stack, stack.up.url, key
        headers = {"Authorization": f"Bearer {self.key}"}
        self.api = exit_stack.enter_context(
            httpx.Client(
                base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False
            )
        )
        self.client = exit_stack.enter_context(Client(self.url, self.key))

    def delete_declarations(self):
        self.client.apply(self.client.export(*_COLLECTIONS), set_name="growth", take_over=True)
        self.client.apply([], set_name="growth", prune=True)

    def create_key(self):
        """Return this organisation's clients for a new key with the scope `call`."""
        return Organization(self.stack, self.exit_stack, self.post_json("/keys")["key"])

    def get_json(self, path, **query):
        return _parse_response(self.api.get(path, params=query))

    def post_json(self, path, /, **body):
        return _parse_response(self.api.post(path, json=body))

    def post_record(self, path, body):
        return self.post_json(path, **body)

    def apply_entries(self, collection, bodies):
        entries = [{"collection": collection, "body": body} for body in bodies]
        return self.post_json("/apply", declarations=entries)

    def build_connector(self, name, path, **fields):
        return {
            "name": name,
            "http_url": self.stack.upstream_url + path,
            "request": {"headers": HEADERS},
            "call_variables": CALL_VARIABLES,
        } | fields

    def create_connector(self, path, **fields):
        """Create the connector `api__t`, and return that name."""
        return self.post_json("/api_connectors", **self.build_connector("t", path, **fields))[
            "tool_name"
        ]

    def write_file(self, name, text):
        path = self.stack.bench.directory / name
        path.write_text(text)
        return path

    def run_cli(self, *arguments, is_checked=True):
        process = run_sidelane(*arguments, env={"SIDELANE_URL": self.url, "SIDELANE_KEY": self.key})
        assert not (is_checked and process.returncode), process.stderr[-1000:]
        return process

    def send_mcp_request(self, method, toolset="all", capabilities=None, **params):
        name = params.get("name") or params.get("uri") or params.get("taskId") or ""
        headers, message = build_mcp_call(
            name, None, meta={VARIABLES_META_KEY: VARIABLES}, capabilities=capabilities
        )
        message["method"] = headers["Mcp-Method"] = method
        message["params"] = params | {"_meta": message["params"]["_meta"]}
        response = self.api.post(f"/toolsets/{toolset}/mcp", json=message, headers=headers)
        body = _parse_response(response)
        assert "result" in body, body
        return body["result"]

    def call_over_mcp(self, tool, arguments=None, **options):
        return self.send_mcp_request("tools/call", name=tool, arguments=arguments or {}, **options)

    def try_call(self, interface, tool, arguments=None):
        """Call `tool` through `interface`. Return None if it succeeds, and otherwise the error."""
        data = {"arguments": arguments or {}, "tool_variables": VARIABLES}
        if interface == REST:
            result = post_call(self.api, tool, arguments, VARIABLES).json()
        elif interface == MCP:
            result = self.call_over_mcp(tool, arguments)
        elif interface == NATS:
            result = self.stack.call_over_nats(self.key, data | {"tool": tool})
        elif interface == PYTHON:
            try:
                result = self.client.call(tool, arguments, variables=VARIABLES)
            except ApprovalRequired as error:
                return str(error)
        else:
            path = self.write_file("call.json", json.dumps(data))
            process = self.run_cli("call", tool, "-f", path, is_checked=False)
            return process.stderr + process.stdout if process.returncode else None
        return None if result.get("is_error", result.get("isError")) is False else dict(result)

    def call_tool(self, interface, tool, arguments=None):
        error = self.try_call(interface, tool, arguments)
        assert error is None, str(error)[:1000]

    def build_calls(self, interfaces, tool, arguments=None):
        return {name: partial(self.call_tool, name, tool, arguments) for name in interfaces}


def _parse_response(response):
    assert response.is_success, response.text[:1000]
    return response.json()
