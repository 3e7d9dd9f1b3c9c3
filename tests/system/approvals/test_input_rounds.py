"""One approval covers every input round of an MCP call, and no second call."""

import mcp_types as types
import pytest

from tests.harness.api import create_key_client
from tests.harness.mcp_calls import create_record, register_mcp_server
from tests.harness.mcp_scripted import build_text_result
from tests.harness.mcp_sdk import LEGACY
from tests.harness.policies import create_policy
from tests.harness.polling import wait_until
from tests.system.mcp.test_interaction import open_client
from tests.system.mcp.test_tasks import (
    answer_requests,
    build_answer,
    create_eliciting_task,
    elicit_twice,
    send_request,
)

TOOL = "mcp__crm__work"


@pytest.fixture
def server(api, start_scripted_server):
    return register_held_tool(api, start_scripted_server())


def register_held_tool(api, server):
    server.on["tools/call"] = elicit_twice
    register_mcp_server(api, server.url, headers={"Authorization": "Bearer upstream-token"})
    create_record(api, "toolsets", name="all", tools=["*"], task_tools=["*"])
    create_policy(api, [TOOL], effect="require_approval")
    return server


def wait_for_pending(api):
    [approval] = wait_until(lambda: api.get("/approvals?status=pending").json()["data"])
    return approval


def approve_pending(api):
    approval = wait_for_pending(api)
    body = {"payload_hash": approval["payload_hash"]}
    api.post(f"/approvals/{approval['id']}/approve", json=body).raise_for_status()


def test_task_keeps_its_approval_between_rounds(stack, api, server):
    def wait_for_status(task_id, status):
        wait_until(lambda: app.get(f"/runs/{task_id}").json()["status"] == status)

    app = create_key_client(stack, api)
    task_id = create_eliciting_task(app)
    approve_pending(api)
    wait_for_status(task_id, "input_required")
    wait_for_status(create_eliciting_task(app), "awaiting_approval")
    answer_requests(app, task_id, ["1.a", "1.b"])
    wait_until(lambda: len(server.filter_requests("tools/call")) == 2)
    wait_for_status(task_id, "input_required")
    answer_requests(app, task_id, ["2.a"])
    wait_for_status(task_id, "completed")
    assert len(server.filter_requests("tools/call")) == 3


def send_round(app, previous=None):
    """Start a call, or answer the input requests of the result `previous`."""
    retry = previous and {
        "requestState": previous["requestState"],
        "inputResponses": dict.fromkeys(previous["inputRequests"], build_answer("Ada")),
    }
    options = {"name": TOOL, "capabilities": {"elicitation": {}}, **(retry or {})}
    return send_request(app, "tools/call", **options)


def test_stateless_client_keeps_its_approval_between_rounds(stack, api, server):
    def call_tool(previous=None):
        return send_round(app, previous)["result"]

    app = create_key_client(stack, api)
    assert call_tool()["isError"]
    approve_pending(api)
    first = call_tool()
    assert call_tool().get("isError")
    second = call_tool(first)
    assert call_tool(first).get("isError")
    assert not call_tool(second).get("isError")
    assert call_tool(second)["isError"]
    assert len(server.filter_requests("tools/call")) == 3


def test_approval_is_not_reusable_if_the_server_sends_no_request_state(stack, api, server):
    def elicit_without_state(request):
        params = request.json()["params"]
        assert "requestState" not in params
        if "inputResponses" in params:
            return build_text_result("done")
        form = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
        requests = {"a": {"method": "elicitation/create", "params": form}}
        return {"resultType": "input_required", "inputRequests": requests}

    def call_tool(**retry):
        options = {"name": TOOL, "capabilities": {"elicitation": {}}, **retry}
        return send_request(app, "tools/call", **options)["result"]

    server.on["tools/call"] = elicit_without_state
    app, responses = create_key_client(stack, api), {"a": build_answer("Ada")}
    assert call_tool()["isError"]
    approve_pending(api)
    first = call_tool()

    assert call_tool().get("isError")
    assert call_tool(inputResponses=responses).get("isError")
    retry = {"requestState": first["requestState"], "inputResponses": responses}
    assert call_tool(**retry)["content"][0]["text"] == "done"
    assert call_tool(**retry)["isError"]
    assert len(server.filter_requests("tools/call")) == 2


async def test_failure_between_relayed_rounds_does_not_restore_the_approval(stack, api, server):
    async def edit_server_and_answer(*_):
        # The next round then fails as `stale`, before it is sent.
        api.patch("/mcp_servers/crm", json={"timeout_seconds": 20}).raise_for_status()
        api.post("/mcp_servers/crm/refresh").raise_for_status()
        return types.ElicitResult(**build_answer("Ada"))

    app = create_key_client(stack, api)
    async with open_client(
        stack, app, LEGACY, elicitation_callback=edit_server_and_answer
    ) as client:
        assert (await client.call_tool(TOOL)).is_error
        approve_pending(api)
        approval_id = api.get("/approvals").json()["data"][0]["id"]
        result = await client.call_tool(TOOL)

    assert api.get(f"/approvals/{approval_id}").json()["status"] == "used"
    assert result.is_error and "may have run it" in result.content[0].text
    assert len(server.filter_requests("tools/call")) == 1


@pytest.mark.timing
def test_vault_outage_does_not_let_an_approval_repeat_a_round(start_stack, start_scripted_server):
    def stop_vault_and_elicit(request):
        stack.stop("vault")
        return elicit_twice(request)

    stack = start_stack(["gateway", "vault", "mcp-proxy"])
    api = stack.create_organization_client()
    server, app = register_held_tool(api, start_scripted_server()), create_key_client(stack, api)
    assert send_round(app)["result"]["isError"]
    approve_pending(api)
    first = send_round(app)["result"]

    # Before the server has received the round, the client can retry it.
    stack.stop("vault")
    assert "vault" in str(send_round(app, first))
    assert len(server.filter_requests("tools/call")) == 1
    stack.start("vault")
    assert send_round(app)["result"]["isError"]

    # After that, the approval remains consumed.
    server.on["tools/call"] = stop_vault_and_elicit
    assert "the vault did not encrypt requestState" in str(send_round(app, first))
    server.on["tools/call"] = elicit_twice
    stack.start("vault")
    for previous in first, None:
        assert wait_for_pending(api)["id"] in str(send_round(app, previous)["result"])
    assert len(server.filter_requests("tools/call")) == 2
