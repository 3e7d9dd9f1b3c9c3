"""The official MCP client confirms a held call by elicitation, in both eras of the protocol."""

import contextlib

import httpx2
import mcp_types as types
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness.approvals import ARGUMENTS, TOOL, VARIABLES
from tests.harness.mcp_calls import VARIABLES_META_KEY, register_mcp_server
from tests.harness.mcp_scripted import build_text_result
from tests.harness.mcp_sdk import MODERN

META = {VARIABLES_META_KEY: VARIABLES}


@pytest.fixture(params=["auto", "legacy"])
def open_client(request):
    """`open_client(scenario, action)` answers with `action`, and records `.messages`."""

    @contextlib.asynccontextmanager
    async def open_sdk_client(scenario, action):
        async def answer_elicitation(_, params):
            open_sdk_client.messages.append(params.message)
            return types.ElicitResult(action=action, content={} if action == "accept" else None)

        scenario.create("toolsets", name="all", tools=["*"])
        headers = {"Authorization": f"Bearer {scenario.app.key}"}
        options = {"elicitation_callback": answer_elicitation} if action else {}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=30) as http:
            url = f"{scenario.stack.url}/toolsets/all/mcp"
            transport = streamable_http_client(url, http_client=http)
            async with Client(transport, mode=request.param, **options) as client:
                yield client

    open_sdk_client.messages = []
    return open_sdk_client


async def test_each_accepted_call_runs_once(caller_scenario, open_client):
    async with open_client(caller_scenario, "accept") as client:
        results = [await client.call_tool(TOOL, ARGUMENTS, meta=META) for _ in range(2)]
    assert [result.structured_content for result in results] == [{"done": "refund"}] * 2
    assert caller_scenario.called_paths == ["/refund"] * 2
    question = f'Allow {TOOL} to run with these arguments?\n{{\n  "amount": 250\n}}'
    assert open_client.messages == [f"Refunds are final.\n{question}"] * 2


@pytest.mark.parametrize(
    ("action", "expected"),
    [("decline", "The user rejected"), ("cancel", "must approve"), (None, "must approve")],
)
async def test_unconfirmed_call_does_not_run(caller_scenario, open_client, action, expected):
    async with open_client(caller_scenario, action) as client:
        result = await client.call_tool(TOOL, ARGUMENTS, meta=META)
    assert result.is_error and expected in result.content[0].text
    assert not caller_scenario.called_paths


async def test_reviewer_policy_is_never_elicited(caller_scenario, open_client):
    caller_scenario.create("policies", name="review", tools=[TOOL], effect="require_approval")
    async with open_client(caller_scenario, "accept") as client:
        result = await client.call_tool(TOOL, ARGUMENTS, meta=META)
    assert "a reviewer must approve" in result.content[0].text
    assert not open_client.messages and not caller_scenario.called_paths


async def test_script_asks_for_each_nested_call_without_variables(caller_scenario, open_client):
    caller_scenario.upstream.on("/lookup", lambda request: request.json())
    source = """
account = (await call_tool("api__lookup", {}))["account"]
[await call_tool("api__refund", {"amount": n, "note": account}) for n in (1, 2)]
"""
    caller_scenario.create("scripts", name="s", source=source, tools=["api__lookup", TOOL])
    async with open_client(caller_scenario, "accept") as client:
        assert not (await client.call_tool("script__s", {}, meta=META)).is_error
    assert caller_scenario.called_paths == ["/lookup", "/refund", "/refund"]
    assert [TOOL in text and "acct-1001" not in text for text in open_client.messages] == [True] * 2


async def test_upstream_elicitation_needs_no_second_approval(
    caller_scenario, open_client, start_scripted_server
):
    def ask_then_answer(request):
        if request.json()["params"].get("inputResponses"):
            return build_text_result("answered")
        params = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        requests = {"sure": {"method": "elicitation/create", "params": params}}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": "s"}

    server = start_scripted_server()
    server.on["tools/call"] = ask_then_answer
    register_mcp_server(caller_scenario.reviewer, server.url)
    caller_scenario.reviewer.patch("/policies/hold", json={"tools": ["mcp__*"]})
    async with open_client(caller_scenario, "accept") as client:
        result = await client.call_tool("mcp__crm__work", {}, meta=META)
    assert (result.content[0].text, open_client.messages[1:]) == ("answered", ["Sure?"])
    [approval] = caller_scenario.reviewer.get("/approvals").json()["data"]
    assert approval["status"] == "used"


def post_answer(scenario, approval_id, variables=VARIABLES):
    meta = {
        VARIABLES_META_KEY: variables,
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }
    responses = {f"sidelane-approval.{approval_id}": {"action": "accept"}}
    params = {"name": TOOL, "arguments": ARGUMENTS, "inputResponses": responses, "_meta": meta}
    return scenario.app.post(
        "/toolsets/all/mcp",
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        headers={"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": TOOL},
    ).json()


def test_answer_decides_only_the_callers_own_confirmation(caller_scenario):
    scenario = caller_scenario
    scenario.create("toolsets", name="all", tools=["*"])
    approval_id = scenario.hold()
    assert "error" in post_answer(scenario, approval_id, VARIABLES | {"account": "acct-2002"})
    assert "error" in post_answer(scenario, scenario.hold(client=scenario.reviewer))
    assert not post_answer(scenario, approval_id)["result"]["isError"]
    assert "already been used" in str(post_answer(scenario, approval_id))
    scenario.reviewer.patch("/policies/hold", json={"approver": "reviewer"})
    assert "error" in post_answer(scenario, scenario.hold())
    assert scenario.called_paths == ["/refund"]
