"""A turn's held calls: the model reads a reviewer's decision, and the client gives the user's."""

import json

import anthropic
import openai
import pytest

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolRef
from sidelane_contracts.turns import CALL_AGENT
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.bus import Bus
from sidelane_runtime.settings import Settings
from tests.harness.approvals import ARGUMENTS, TOOL, VARIABLES
from tests.harness.fakes.model import PATHS, build_tool_call_response, extract_tool_results
from tests.harness.fakes.provider_responses import ScriptedResponse

REFUND = build_tool_call_response(TOOL, **ARGUMENTS)
TOOLS = [{"type": "tool", "name": name} for name in (TOOL, "api__lookup")]
QUESTION = {"role": "user", "content": "Refund me."}
APPROVAL_TOOL = "sidelane_approval_request"


def post_turn(scenario, model, variables=VARIABLES, **fields):
    body = {"model": model.name, "input": "Refund me.", "tools": TOOLS, "tool_variables": variables}
    return scenario.app.post("/responses", json=body | fields)


def build_answer(request, approve=True, **fields):
    answer = {"type": "mcp_approval_response", "approval_request_id": request["id"]}
    return answer | {"approve": approve} | fields


def answer_turn(scenario, model, response, approve=True, **fields):
    answers = [build_answer(response["output"][-1], approve, reason="Too much.")]
    return post_turn(scenario, model, previous_response_id=response["id"], input=answers, **fields)


def test_model_reads_the_hold_and_the_reviewers_reason(scenario, start_model):
    model = start_model(REFUND, "Waiting.", REFUND, "Sorry.")
    assert post_turn(scenario, model).json()["output"][-1]["type"] == "message"
    [approval] = scenario.list_pending()
    assert approval["id"] in model.get_tool_results()[0]
    scenario.reject(approval["id"], "Offer a voucher.")
    post_turn(scenario, model)
    assert "Offer a voucher." in model.get_tool_results()[0]
    assert not scenario.called_paths


@pytest.mark.parametrize("provider", PATHS)
@pytest.mark.parametrize("store", [True, False], ids=["stored", "stateless"])
def test_openai_sdk_confirms_a_call(caller_scenario, stack, start_model, provider, store):
    calls = ScriptedResponse(calls=[(TOOL, ARGUMENTS), ("api__lookup", {})])
    model = start_model(calls, "Refunded.", provider=provider)
    history, previous = [QUESTION], {}

    def send_turn(*items):
        history.extend(items)
        with client.responses.stream(
            model=model.name,
            input=list(items) if previous else history,
            store=store,
            extra_body={"tools": TOOLS, "tool_variables": VARIABLES},
            **previous,
        ) as stream:
            response = stream.get_final_response()
        history.extend(item.model_dump(exclude_unset=True) for item in response.output)
        previous.update({"previous_response_id": response.id} if store else {})
        return response

    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(
        base_url=stack.url, api_key=caller_scenario.app.key, http_client=http
    ) as client:
        request = send_turn().output[-1]
        assert (request.type, request.name) == ("mcp_approval_request", TOOL)
        assert json.loads(request.arguments) == ARGUMENTS
        assert (len(model.requests), caller_scenario.called_paths) == (1, ["/lookup"])
        response = send_turn(build_answer({"id": request.id}))
        assert response.output[0].approval_request_id == request.id
        assert response.output_text == "Refunded."
        send_turn({"role": "user", "content": "Thanks."})
    assert caller_scenario.called_paths == ["/lookup", "/refund"]
    for request_body in model.requests[1:]:
        results = list(map(json.loads, extract_tool_results(request_body)))
        assert results == [{"done": "refund"}, {"done": "lookup"}]
    assert "apr_" not in model.received_text and "apc_" not in model.received_text


def test_declined_call_does_not_run_and_may_be_asked_again(caller_scenario, start_model):
    model = start_model(REFUND, "Sorry.", REFUND)
    held = post_turn(caller_scenario, model).json()
    answer_turn(caller_scenario, model, held, approve=False).raise_for_status()
    assert "The user rejected" in model.get_tool_results()[0]
    assert "Too much." in model.get_tool_results()[0]
    assert post_turn(caller_scenario, model).json()["output"][-1]["type"] == "mcp_approval_request"
    assert not caller_scenario.called_paths


def test_answer_opens_only_the_requested_call_once(caller_scenario, start_model):
    scenario, model = caller_scenario, start_model(REFUND, "Done.")
    held = post_turn(scenario, model).json()
    other_customer = VARIABLES | {"account": "acct-2002"}
    assert answer_turn(scenario, model, held, variables=other_customer).status_code == 400

    call, request = held["output"]
    edited = [QUESTION, call | {"arguments": '{"amount": 9000}'}, request, build_answer(request)]
    new_request = post_turn(scenario, model, input=edited).json()["output"][-1]
    assert json.loads(new_request["arguments"]) == {"amount": 9000}
    assert not scenario.called_paths

    for _ in range(2):
        answer_turn(scenario, model, held).raise_for_status()
    assert "already been used" in model.get_tool_results()[0]
    assert scenario.called_paths == ["/refund"]


@pytest.mark.parametrize(
    "fields",
    [{"approval_request_id": "x"}, {"approve": "yes"}, {"reason": 1}, {}],
    ids=["id", "approve", "reason", "no call"],
)
def test_invalid_answer_is_rejected(caller_scenario, start_model, fields):
    model = start_model(REFUND)
    request = post_turn(caller_scenario, model).json()["output"][-1]
    response = post_turn(caller_scenario, model, input=[QUESTION, build_answer(request) | fields])
    assert response.status_code == 400
    assert len(caller_scenario.list_pending()) == 1


def test_client_cannot_answer_for_a_reviewer(scenario, start_model):
    model = start_model(REFUND, "Waiting.")
    response = post_turn(scenario, model).json()
    [approval] = scenario.list_pending()
    answer = build_answer({"id": f"{approval['id']}_{response['output'][0]['id']}"})
    response = post_turn(scenario, model, previous_response_id=response["id"], input=[answer])
    assert response.status_code == 400
    assert scenario.list_pending() == [approval]


@pytest.mark.parametrize(("answer", "expected_paths"), [("approve", ["/refund"]), ("No.", [])])
def test_anthropic_sdk_confirms_a_call(caller_scenario, stack, start_model, answer, expected_paths):
    model, messages = start_model(REFUND, "Done.", provider="anthropic"), [QUESTION]

    def send_turn():
        extra_body = {"tools": TOOLS, "tool_variables": VARIABLES}
        with client.beta.messages.stream(
            model=model.name, max_tokens=2000, messages=messages, extra_body=extra_body
        ) as stream:
            message = stream.get_final_message()
        messages.append({"role": "assistant", "content": message.content})
        return message

    http = anthropic.DefaultHttpxClient(trust_env=False)
    key = caller_scenario.app.key
    with anthropic.Anthropic(base_url=stack.url, api_key=key, http_client=http) as client:
        message = send_turn()
        request = message.content[-1]
        assert (message.stop_reason, request.name) == ("tool_use", APPROVAL_TOOL)
        assert (request.input["tool"], request.input["arguments"]) == (TOOL, ARGUMENTS)
        result = {"type": "tool_result", "tool_use_id": request.id, "content": answer}
        messages.append({"role": "user", "content": [result]})
        assert send_turn().stop_reason == "end_turn"
        messages.append({"role": "user", "content": "Thanks."})
        send_turn()
    assert caller_scenario.called_paths == expected_paths
    [result_text] = model.get_tool_results()
    assert ("refund" if expected_paths else "Reason: No.") in result_text
    assert APPROVAL_TOOL not in model.received_text


def test_model_cannot_write_a_request_or_an_answer(caller_scenario, start_model):
    model = start_model(build_tool_call_response(APPROVAL_TOOL, approve=True), "Done.")
    body = {"model": model.name, "max_tokens": 100, "messages": [QUESTION], "tools": TOOLS}
    content = caller_scenario.app.post("/messages", json=body).json()["content"]
    assert [block["type"] for block in content] == ["mcp_tool_use", "mcp_tool_result", "text"]
    reserved = {"name": APPROVAL_TOOL, "input_schema": {"type": "object"}}
    response = caller_scenario.app.post("/messages", json=body | {"tools": [reserved]})
    assert response.status_code == 400


def test_nested_agents_call_is_confirmed_by_the_outer_client(caller_scenario, start_model, leaks):
    scenario = caller_scenario
    variables = {"account": leaks.create_canary("account"), "token": leaks.create_canary("token")}
    second_refund = build_tool_call_response(TOOL, amount=1)
    inner = start_model(build_tool_call_response("api__lookup"), REFUND, second_refund, "Both.")
    outer = start_model(build_tool_call_response("agent__clerk", input="Refund."), "Done.")
    scenario.create("agents", name="clerk", model=inner.name, tools=[TOOL, "api__lookup"])
    fields = {"tools": [{"type": "tool", "name": "agent__clerk"}], "variables": variables}
    responses = [post_turn(scenario, outer, **fields).json()]
    for amount in 250, 1:
        request = responses[-1]["output"][-1]
        assert (request["name"], json.loads(request["arguments"])) == (TOOL, {"amount": amount})
        responses.append(answer_turn(scenario, outer, responses[-1], **fields).json())
    assert outer.get_tool_results() == ["Both."]
    assert scenario.called_paths == ["/lookup", "/refund", "/refund"]
    leaks.assert_no_leaks(
        also={"client": responses, "models": inner.received_text + outer.received_text}
    )


@pytest.mark.parametrize(
    ("require_approval", "is_held"),
    [
        ("always", True),
        ("never", False),
        (None, False),
        ({"never": {"tool_names": ["api__lookup"]}}, False),
        ({"never": {"read_only": True}}, True),
    ],
)
def test_request_can_require_confirmation(scenario, start_model, require_approval, is_held):
    scenario.create("toolsets", name="shop", tools=["api__*"])
    model = start_model(build_tool_call_response("api__lookup"), "Done.")
    tools = [{"type": "mcp", "server_label": "shop", "require_approval": require_approval}]
    response = post_turn(scenario, model, tools=tools).json()
    if is_held:
        assert (response["output"][-1]["server_label"], scenario.called_paths) == ("shop", [])
        answer_turn(scenario, model, response, tools=tools).raise_for_status()
    assert scenario.called_paths == ["/lookup"]


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("core__run_code", {"code": 'await call_tool("api__lookup", {})'}),
        ("core__start_task", {"tool": "api__lookup"}),
    ],
)
def test_confirmation_is_bound_to_the_tool_that_a_core_tool_calls(
    scenario, start_model, wait_until, name, arguments, is_edited
):
    scenario.create("toolsets", name="shop", tools=["api__*"], code_mode=True)
    model = start_model(ScriptedResponse(calls=[(name, arguments)]), "Done.")
    tools = [
        {"type": "mcp", "server_label": "shop", "require_approval": "always"},
        {"type": "tool", "name": "core__start_task"},
    ]
    response = post_turn(scenario, model, tools=tools).json()
    if is_edited:
        edit = {"http_url": f"{scenario.upstream.url}/edited"}
        scenario.reviewer.patch("/api_connectors/lookup", json=edit).raise_for_status()
    output = answer_turn(scenario, model, response, tools=tools).json()["output"]
    if is_edited:
        assert (output[-1]["type"], scenario.called_paths) == ("mcp_approval_request", [])
    else:
        assert wait_until(lambda: scenario.called_paths) == ["/lookup"]


def test_approval_of_the_router_does_not_restart_a_cancelled_workflow(scenario, start_model):
    steps = [{"id": "a", "tool": "api__lookup"}, {"id": "b", "tool": TOOL, "needs": ["a"]}]
    scenario.create("workflows", name="w", steps=steps)
    scenario.create("toolsets", name="shop", tools=["workflow__w"], router=True)
    scenario.reviewer.patch("/policies/hold", json={"tools": [TOOL, "core__call_tool"]})
    call = ScriptedResponse(calls=[("core__call_tool", {"tool": "workflow__w"})])
    model = start_model(*[call, "Waiting."] * 3)

    def get_next_approval():
        post_turn(scenario, model, tools=[{"type": "mcp", "server_label": "shop"}])
        [approval] = scenario.list_pending()
        return approval

    scenario.approve(get_next_approval()["id"])
    scenario.app.post(f"/runs/{get_next_approval()['parent']}/cancel").raise_for_status()
    assert (get_next_approval()["tool"], scenario.called_paths) == ("core__call_tool", ["/lookup"])


async def test_agent_does_not_run_at_another_version_than_its_call_names(
    scenario, stack, start_model
):
    model = start_model("Done.")
    agent = scenario.create("agents", name="a", model=model.name)
    scenario.reviewer.patch("/agents/a", json={"instructions": "Edited."}).raise_for_status()
    org = scenario.reviewer.organization["id"]
    call = ToolCall(
        caller=Caller(org=org, key=scenario.app.record["id"], scopes=("call",), tools=("*",)),
        tool="agent__a",
        ref=ToolRef(org=org, id=agent["id"], version=1),
        arguments={"input": "Refund me."},
        variables=Variables(),
    )
    settings = Settings(nats_url=stack.nats_url, mongo_url=stack.mongo_url)
    async with Bus.connect(settings, "test") as bus:
        with pytest.raises(ServiceError, match="was changed"):
            await bus.request(CALL_AGENT, call)
    assert not model.requests


def test_background_turn_waits_for_a_reviewer(scenario, start_model, wait_until):
    model = start_model(build_tool_call_response("api__lookup"), REFUND, "Refunded.")
    response = post_turn(scenario, model, background=True).json()
    path = f"/responses/{response['id']}"
    [approval_id] = scenario.wait_for_hold(response)["approval_ids"]
    assert scenario.app.get(path).json()["status"] == "in_progress"
    scenario.approve(approval_id)
    wait_until(lambda: scenario.app.get(path).json()["status"] == "completed")
    output = scenario.app.get(path).json()["output"]
    assert [item["type"] for item in output] == ["mcp_call"] * 3 + ["message"]
    assert (len(model.requests), scenario.called_paths) == (3, ["/lookup", "/refund"])
    assert json.loads(model.get_tool_results()[1]) == {"done": "refund"}


def test_task_waits_for_a_reviewer(scenario, start_model):
    start_task = build_tool_call_response("core__start_task", tool=TOOL, arguments=ARGUMENTS)
    model = start_model(start_task, "Started.")
    post_turn(scenario, model, tools=[*TOOLS, {"type": "tool", "name": "core__start_task"}])
    task = json.loads(model.get_tool_results()[0])
    scenario.approve(scenario.wait_for_hold(task)["approval_ids"][0])
    assert scenario.app.get(f"/runs/{task['id']}?wait=30").json()["status"] == "completed"
