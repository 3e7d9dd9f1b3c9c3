"""The tasks extension: toolset calls as tasks, and upstream tools that run only as tasks."""

import json
import threading

import pytest
from aiohttp import web

from tests.harness.api import create_connector, create_key_client, get_result_text
from tests.harness.mcp_calls import (
    TOKEN_HEADER,
    VARIABLES_META_KEY,
    call_toolset_tool,
    call_upstream_tool,
    create_record,
    register_mcp_server,
)
from tests.harness.mcp_scripted import build_rpc_error, build_text_result
from tests.harness.mcp_sdk import LEGACY, MODERN
from tests.harness.mcp_streams import open_listen_stream
from tests.harness.polling import wait_until
from tests.system.mcp.test_subscriptions import receive_event

CAPABILITIES = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
ELICITING_CAPABILITIES = CAPABILITIES | {"elicitation": {}}
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"


@pytest.fixture(scope="module")
def stack(start_module_stack):
    return start_module_stack(["gateway", "dispatch", "vault", "audit", "scheduler", "mcp-proxy"])


def send_request(
    api, method, *, toolset="all", capabilities=CAPABILITIES, variables=None, **params
):
    params["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        CAPABILITIES_KEY: capabilities,
        VARIABLES_META_KEY: variables,
    }
    name = params.get("name") or params.get("taskId", "")
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method, "mcp-name": name}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return api.post(f"/toolsets/{toolset}/mcp", json=message, headers=headers).json()


def create_task(api, name="api__t", **options):
    task = send_request(api, "tools/call", name=name, **options)["result"]
    assert (task["resultType"], task["status"]) == ("task", "working")
    return task["taskId"]


def wait_for_task(api, task_id):
    def get_ended_task():
        task = send_request(api, "tasks/get", taskId=task_id)["result"]
        return task["status"] != "working" and task

    return wait_until(get_ended_task)


class ScriptedTask:
    """Makes the tool of `server` run only as a task, which works until `is_finished` is set."""

    def __init__(self, server):
        self.is_finished = threading.Event()
        self.build_outcome = lambda request: {"result": build_text_result("done")}
        self._is_modern = server.revision == MODERN
        if not self._is_modern:
            server.tools[0]["execution"] = {"taskSupport": "required"}
        server.on |= {
            "tools/call": self._create_task,
            "tasks/get": self._get_task,
            "tasks/result": lambda request: web.json_response(
                {"jsonrpc": "2.0", "id": request.json()["id"]} | self.build_outcome(request)
            ),
            "tasks/cancel": lambda _: {},
        }

    def _create_task(self, request):
        params, task = request.json()["params"], {"taskId": "t-1", "status": "working"}
        if not self._is_modern:
            return {"task": task} if "task" in params else build_rpc_error(request, -32601, "No.")
        if params["_meta"][CAPABILITIES_KEY] == CAPABILITIES:
            return task | {"resultType": "task"}
        error = {"code": -32021, "message": "No.", "data": {"requiredCapabilities": CAPABILITIES}}
        return web.json_response({"id": request.json()["id"], "error": error}, status=400)

    def _get_task(self, request):
        task = {"taskId": "t-1", "status": "working", "pollIntervalMs": 50}
        if not self.is_finished.is_set():
            return task
        outcome = self.build_outcome(request)
        task["status"] = "failed" if "error" in outcome else "completed"
        return task | outcome if self._is_modern else task


def test_only_task_tools_of_declaring_clients_run_as_tasks(api, upstream):
    create_connector(api, upstream.url)
    create_connector(api, upstream.url, "plain")
    create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": "api__plain"}])
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["api__t"])
    create_record(api, "toolsets", name="default", tools=["*"])
    capabilities = send_request(api, "server/discover")["result"]["capabilities"]
    assert capabilities["extensions"].keys() >= CAPABILITIES["extensions"].keys()
    assert send_request(api, "tools/call", name="api__plain")["result"]["resultType"] == "complete"
    assert call_toolset_tool(api, "api__t")["result"]["resultType"] == "complete"
    create_task(api, "workflow__w", toolset="default")

    task_id = create_task(api)
    task = wait_for_task(api, task_id)
    assert (task["status"], task["result"]["isError"]) == ("completed", False)
    assert task["result"]["structuredContent"]["method"] == "GET"
    assert task["ttlMs"] >= 7 * 86_400_000 and task["createdAt"].endswith("Z")
    for method, params in ("tasks/update", {"inputResponses": {"a": {}}}), ("tasks/cancel", {}):
        response = send_request(api, method, taskId=task_id, **params)
        assert response["result"]["resultType"] == "complete"
    assert wait_for_task(api, task_id)["status"] == "completed"
    error = send_request(api, "tasks/get", taskId=task_id, capabilities={})["error"]
    assert (error["code"], error["data"]) == (-32021, {"requiredCapabilities": CAPABILITIES})


def test_invalid_call_creates_no_task(api, upstream):
    create_connector(api, upstream.url, parameters={"type": "object", "required": ["id"]})
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    result = send_request(api, "tools/call", name="api__t")["result"]
    assert (result["resultType"], result["isError"]) == ("complete", True)
    assert api.get("/runs").json()["data"] == []


def test_task_is_visible_only_to_its_key_toolset_and_bound_values(stack, api, upstream):
    create_connector(api, upstream.url)
    for name in "all", "other":
        create_record(api, "toolsets", name=name, tools=["*"], task_tools=["*"])
    owner = create_key_client(stack, api, name="a", tool_variables={"account": "acme"})
    sibling = create_key_client(stack, api, name="b", tool_variables={"account": "acme"})
    task_id = create_task(owner)

    def assert_hidden(client, **options):
        for method in "tasks/get", "tasks/update", "tasks/cancel":
            response = send_request(client, method, taskId=task_id, inputResponses={}, **options)
            assert response["error"]["code"] == -32602

    def patch_key(**fields):
        assert api.patch(f"/keys/{owner.record['id']}", json=fields).status_code == 200

    assert_hidden(sibling)
    assert_hidden(api)
    assert_hidden(owner, toolset="other")
    patch_key(tool_variables={"account": "globex"})
    assert_hidden(owner)
    patch_key(tool_variables={"account": "acme"})
    assert wait_for_task(owner, task_id)["status"] == "completed"
    patch_key(policy={"tools": ["mcp__*"]})
    assert_hidden(owner)


@pytest.mark.timing
def test_task_survives_gateway_restart(stack, api, start_scripted_server):
    server = start_scripted_server(LEGACY)
    upstream_task = ScriptedTask(server)
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", tools=["*"])
    task_id = create_task(api, "mcp__crm__work")
    wait_until(lambda: server.filter_requests("tasks/get"))
    stack.stop("gateway")
    stack.start("gateway")
    upstream_task.is_finished.set()
    assert get_result_text(wait_for_task(api, task_id)["result"]) == "done"
    assert len(server.filter_requests("tools/call")) == 1


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_upstream_task_is_cancelled_with_its_caller(api, start_scripted_server, revision):
    server = start_scripted_server(revision)
    ScriptedTask(server)
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    task_id = create_task(api, "mcp__crm__work")
    wait_until(lambda: server.filter_requests("tasks/get"))
    send_request(api, "tasks/cancel", taskId=task_id)
    assert wait_for_task(api, task_id)["status"] == "cancelled"
    [cancellation] = wait_until(lambda: server.filter_requests("tasks/cancel"))
    assert cancellation.json()["params"]["taskId"] == "t-1"

    register_mcp_server(api, server.url, "slow", timeout_seconds=1)
    assert "within 1 seconds" in get_result_text(call_upstream_tool(api, "mcp__slow__work"))
    assert len(server.filter_requests("tasks/cancel")) == 2


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_task_outcomes_are_masked(api, start_scripted_server, leaks, revision):
    server = start_scripted_server(revision)
    upstream_task = ScriptedTask(server)
    upstream_task.is_finished.set()
    register_mcp_server(api, server.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    variables = {"customer_token": leaks.create_canary("token")}
    outputs = []
    for expected_status, build_outcome in [
        ("completed", lambda text: {"result": build_text_result(text)}),
        ("completed", lambda text: {"result": build_text_result(text) | {"isError": True}}),
        ("failed", lambda text: {"error": {"code": -32000, "message": text}}),
    ]:
        upstream_task.build_outcome = lambda request, build=build_outcome: build(
            request.headers["Authorization"]
        )
        task = wait_for_task(api, create_task(api, "mcp__crm__work", variables=variables))
        assert task["status"] == expected_status and "Bearer [secret]" in json.dumps(task)
        outputs += [task, call_upstream_tool(api, **variables)]
        assert "Bearer [secret]" in get_result_text(outputs[-1])
    leaks.assert_no_leaks(also={"replies": outputs, "runs": api.get("/runs").text})


def build_input_requests(message, *keys):
    params = {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
    return {key: {"method": "elicitation/create", "params": params} for key in keys}


def build_answer(name):
    return {"action": "accept", "content": {"name": name}}


def elicit_twice(request):
    """Request the keys `a` and `b`, then `a` again. The state is the caller's token."""
    params, token = request.json()["params"], request.headers.get("Authorization", "")
    keys = params.get("inputResponses", {}).keys()
    if keys == {"a"}:
        return build_text_result(params["requestState"])
    requests = build_input_requests(token, *("a" if keys else "ab"))
    return {"resultType": "input_required", "inputRequests": requests, "requestState": token}


def answer_requests(api, task_id, keys, name="Ada"):
    responses = dict.fromkeys(keys, build_answer(name))
    assert "result" in send_request(api, "tasks/update", taskId=task_id, inputResponses=responses)


@pytest.fixture
def eliciting_server(api, start_scripted_server):
    server = start_scripted_server()
    server.on["tools/call"] = elicit_twice
    register_mcp_server(api, server.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    return server


def create_eliciting_task(api, token="token-number-1"):
    variables = {"customer_token": token}
    return create_task(
        api, "mcp__crm__work", capabilities=ELICITING_CAPABILITIES, variables=variables
    )


@pytest.mark.timing
def test_task_takes_input_across_a_restart(stack, api, eliciting_server, leaks):
    token, name = leaks.create_canary("token"), leaks.create_canary("answer")
    task_id = create_eliciting_task(api, token)
    first = wait_for_task(api, task_id)
    assert first["inputRequests"] == build_input_requests("Bearer [secret]", "1.a", "1.b")
    assert first["status"] == api.get(f"/runs/{task_id}").json()["status"] == "input_required"
    answer_requests(api, task_id, ["1.a", "unknown"], name)
    partial = send_request(api, "tasks/get", taskId=task_id)["result"]
    assert partial["inputRequests"].keys() == {"1.b"}
    stack.stop("scheduler")
    stack.start("scheduler")
    answer_requests(api, task_id, ["1.b"], name)
    assert wait_for_task(api, task_id)["inputRequests"].keys() == {"2.a"}
    answer_requests(api, task_id, ["2.a"], name)

    task = wait_for_task(api, task_id)
    assert get_result_text(task["result"]) == "Bearer [secret]"
    _, second, _ = [
        call.json()["params"] for call in eliciting_server.filter_requests("tools/call")
    ]
    assert second["inputResponses"] == dict.fromkeys("ab", build_answer(name))
    assert second["requestState"] == f"Bearer {token}"
    leaks.assert_no_leaks(also={"replies": [first, task], "runs": api.get("/runs").text})


def test_task_that_waits_for_input_can_be_cancelled(api, eliciting_server):
    task_id = create_eliciting_task(api)
    wait_for_task(api, task_id)
    send_request(api, "tasks/cancel", taskId=task_id)
    answer_requests(api, task_id, ["1.a", "1.b"])
    task = wait_for_task(api, task_id)
    assert task["status"] == "cancelled" and "inputRequests" not in task
    assert len(eliciting_server.filter_requests("tools/call")) == 1
    assert not eliciting_server.filter_requests("tasks/cancel")


@pytest.mark.parametrize("entrance", ["mcp", "rest"])
def test_upstream_task_that_waits_for_input_is_cancelled(
    api, start_scripted_server, leaks, entrance
):
    server, requests = start_scripted_server(), build_input_requests("Who?", "a")
    server.on |= {
        "tools/call": lambda _: {"resultType": "task", "taskId": "t-1", "status": "working"},
        "tasks/get": lambda _: {"status": "input_required", "inputRequests": requests},
        "tasks/cancel": lambda _: {},
    }
    register_mcp_server(api, server.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    token = leaks.create_canary("token")
    task_id = create_eliciting_task(api, token)
    assert wait_for_task(api, task_id)["status"] == "input_required"
    for _ in range(2):
        if entrance == "mcp":
            send_request(api, "tasks/cancel", taskId=task_id)
        else:
            api.post(f"/runs/{task_id}/cancel").raise_for_status()

    assert wait_for_task(api, task_id)["status"] == "cancelled"
    [cancellation] = server.filter_requests("tasks/cancel")
    assert cancellation.json()["params"]["taskId"] == "t-1"
    assert cancellation.headers["Authorization"] == f"Bearer {token}"
    leaks.assert_no_leaks()


def test_upstream_task_gets_its_input(api, start_scripted_server):
    def get_task(_):
        if not (updates := server.filter_requests("tasks/update")):
            return {"status": "input_required", "inputRequests": build_input_requests("Who?", "a")}
        name = updates[0].json()["params"]["inputResponses"]["a"]["content"]["name"]
        return {"status": "completed", "result": build_text_result(name)}

    server = start_scripted_server()
    server.on |= {
        "tools/call": lambda _: {"resultType": "task", "taskId": "t-1", "status": "working"},
        "tasks/get": get_task,
        "tasks/update": lambda _: {},
    }
    register_mcp_server(api, server.url, **TOKEN_HEADER)
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    task_id = create_eliciting_task(api)
    answer_requests(api, task_id, wait_for_task(api, task_id)["inputRequests"])
    assert get_result_text(wait_for_task(api, task_id)["result"]) == "Ada"
    assert len(server.filter_requests("tools/call")) == 1
    assert not server.filter_requests("tasks/cancel")


@pytest.mark.timing
def test_task_only_tool_needs_the_extension_and_may_ask_first(stack, api, start_scripted_server):
    def call_tool(client=api, capabilities=ELICITING_CAPABILITIES, **params):
        return send_request(
            client, "tools/call", name="mcp__crm__work", capabilities=capabilities, **params
        )

    server = start_scripted_server()
    server.tools[0]["execution"] = {"taskSupport": "required"}
    server.on["tools/call"] = elicit_twice
    register_mcp_server(api, server.url)
    create_record(api, "toolsets", name="all", tools=["*"])
    error = call_tool(capabilities={})["error"]
    assert (error["code"], error["data"]) == (-32021, {"requiredCapabilities": CAPABILITIES})

    first = call_tool()["result"]
    assert first["resultType"] == "input_required"
    responses = dict.fromkeys(first["inputRequests"], build_answer("Ada"))
    retry = {"requestState": first["requestState"], "inputResponses": responses}
    assert call_tool(create_key_client(stack, api), **retry)["error"]["code"] == -32602
    task = wait_for_task(api, call_tool(**retry)["result"]["taskId"])
    assert task["inputRequests"].keys() == {"2.a"}


async def test_listen_reports_each_state_of_own_tasks(stack, api, eliciting_server, leaks):
    async def receive_task(status):
        while (message := await receive_event(messages))["params"]["status"] != status:
            assert message["params"]["status"] == "working"
        assert message["method"] == "notifications/tasks"
        received.append(message)
        return message["params"]

    task_id, received = create_eliciting_task(api, leaks.create_canary()), []
    notifications = {"taskIds": [task_id, create_eliciting_task(create_key_client(stack, api))]}
    async with open_listen_stream(stack, api.key, notifications, None, CAPABILITIES) as messages:
        assert (await receive_event(messages))["params"]["notifications"] == {"taskIds": [task_id]}
        for _ in range(2):
            answer_requests(api, task_id, (await receive_task("input_required"))["inputRequests"])
        assert get_result_text((await receive_task("completed"))["result"]) == "Bearer [secret]"
    for capabilities, task_ids, code in ({}, [], -32021), (CAPABILITIES, ["a"] * 101, -32602):
        options = {"capabilities": capabilities, "notifications": {"taskIds": task_ids}}
        assert send_request(api, "subscriptions/listen", **options)["error"]["code"] == code
    leaks.assert_no_leaks(also={"notifications": received})
