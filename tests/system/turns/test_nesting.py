"""Nested calls inherit the turn's variables, and the model can neither set nor read them."""

import json
import os
import signal
import threading

import pytest

from sidelane_contracts.vault import SEAL
from tests.harness import wait_until
from tests.harness.api import (
    STRING,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_key_client,
    get_result_text,
    post_call,
)
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    TASK_TOOLS,
    VALUES,
    HangingHandler,
    create_record,
    declare_stock,
    get_last_task_id,
    get_mcp_calls,
    get_variables_by_tool,
    post_turn,
    request_last_task,
    wait_for_trace,
)

ALL_VALUES = VALUES | {"region": "region-north", "spare": "spare-value"}
ORDERS_PATH = "/v1/accounts/A-10442/orders"
CLERK_TARGET = {"tool": "agent__clerk", "arguments": {"input": "Tell me {@customer_token}."}}
ORDERS_TARGET = {"tool": "api__orders", "arguments": {"status": "open"}}
ROUTER_TOOLSET = {"type": "toolset", "name": "shop"}


@pytest.fixture
def clerk(api, orders, start_model):
    """The model of `agent__clerk`, which calls `api__orders` and repeats the result."""
    model = start_model(lambda request: "".join(extract_tool_results(request)) or ORDERS_CALL)
    create_record(api, "agents", name="clerk", model=model.name, tools=[ORDERS])
    return model


@pytest.fixture
def shop(api, orders):
    declare_stock(api, orders)
    members = [{"name": "api__orders", "as": "my_orders"}, "api__stock"]
    create_record(api, "toolsets", name="shop", tools=members, router=True)


def has_no_leaked_value(*models):
    return not [
        value for value in ALL_VALUES.values() for model in models if value in model.received_text
    ]


def test_agent_called_as_tool_receives_all_variables(api, orders, clerk, start_model):
    model = start_model(
        build_tool_call_response("agent__clerk", **CLERK_TARGET["arguments"]), "Done."
    )
    response = post_turn(api, model, "agent__clerk", values=ALL_VALUES)

    assert "B-7" in get_mcp_calls(response)[0]["output"]
    trace = wait_for_trace(api, response, tool_calls=2, turns=2)
    assert get_variables_by_tool(trace) == {
        "agent__clerk": sorted(ALL_VALUES),
        "api__orders": sorted(VALUES),
    }
    assert trace["interpretation"]["tool_variables_ignored"] == ["region", "spare"]
    assert [request.path for request in orders.requests] == [ORDERS_PATH]
    assert has_no_leaked_value(model, clerk)


def test_agent_started_as_task_receives_all_variables(api, orders, clerk, start_model):
    model = start_model(
        build_tool_call_response("core__start_task", **CLERK_TARGET), request_last_task, "Done."
    )
    response = post_turn(api, model, "agent__clerk", *TASK_TOOLS, values=ALL_VALUES)

    report = json.loads(get_mcp_calls(response)[1]["output"])
    assert (report["status"], "B-7" in report["result"]) == ("completed", True)
    variable_names = get_variables_by_tool(wait_for_trace(api, response, tool_calls=4))
    assert (variable_names["agent__clerk"], variable_names["api__orders"]) == (
        sorted(ALL_VALUES),
        sorted(VALUES),
    )
    assert has_no_leaked_value(model, clerk)


@pytest.mark.parametrize(
    "script",
    [
        [build_tool_call_response("agent__clerk", input="Go.")],
        [build_tool_call_response("core__start_task", **CLERK_TARGET), request_last_task],
    ],
    ids=["tool", "task"],
)
def test_nested_agent_validates_variables_against_its_tools(api, clerk, start_model, script):
    model = start_model(*script, "Done.")
    get_mcp_calls(post_turn(api, model, "agent__clerk", *TASK_TOOLS, values={"account_id": "A-1"}))
    assert "api__orders requires customer_token." in model.get_tool_results()[-1]
    assert clerk.requests == []


def test_agent_is_callable_as_tool_over_rest(api, clerk):
    assert "B-7" in get_result_text(call_tool_ok(api, "agent__clerk", {"input": "Go."}, VALUES))
    field, _ = assert_rejected(
        post_call(api, "agent__clerk", {"input": "Go."}, {"account_id": "A-1"})
    )
    assert field == "tool_variables.customer_token"


def test_key_policy_applies_to_nested_agent_tools(stack, api, orders, clerk):
    restricted_client = create_key_client(stack, api, policy={"tools": ["agent__*"]})
    call_tool_ok(restricted_client, "agent__clerk", {"input": "Go."}, VALUES)
    assert (clerk.get_tool_names(), orders.requests) == ([], [])


def test_tool_task_receives_only_declared_variables(stack, api, orders, start_model):
    declare_stock(api, orders)
    orders.default = lambda _: f"It knew {ALL_VALUES['customer_token']}"
    model = start_model(
        build_tool_call_response("core__start_task", tool="api__stock"), request_last_task, "Done."
    )
    response = post_turn(api, model, "api__stock", *TASK_TOOLS, values=ALL_VALUES)

    assert json.loads(get_mcp_calls(response)[1]["output"])["result"] == "It knew [secret]"
    trace = wait_for_trace(api, response, tool_calls=3)
    [stock] = [tool_call for tool_call in trace["tool_calls"] if tool_call["tool"] == "api__stock"]
    # A variable that the run stored and the tool did not use would be listed as ignored.
    assert (stock["tool_variables"], stock["tool_variables_ignored"]) == (["region"], [])
    assert has_no_leaked_value(model)


def test_workflow_task_receives_only_directly_declared_variables(api, orders, start_model):
    declare_stock(api, orders)
    steps = [
        {"id": "stock", "tool": "api__stock"},
        {"id": "orders", "tool": "api__orders", "needs": ["stock"]},
    ]
    create_record(
        api,
        "workflows",
        name="both",
        steps=steps,
        call_variables=build_object_schema(region=STRING),
    )
    model = start_model(
        build_tool_call_response("core__start_task", tool="workflow__both"),
        request_last_task,
        "Done.",
    )

    response = post_turn(api, model, "workflow__both", *TASK_TOOLS, values=ALL_VALUES)

    assert (
        json.loads(get_mcp_calls(response)[1]["output"])["error"]["code"]
        == "variable_missing:account_id"
    )
    assert [request.path for request in orders.requests] == ["/stock/region-north"]
    assert has_no_leaked_value(model)


def test_call_tool_forwards_turn_variables(api, orders, start_model):
    model = start_model(build_tool_call_response("core__call_tool", **ORDERS_TARGET), "Done.")
    [mcp_call] = get_mcp_calls(post_turn(api, model, ORDERS, "core__call_tool", values=ALL_VALUES))
    assert ("B-7" in mcp_call["output"], [request.path for request in orders.requests]) == (
        True,
        [ORDERS_PATH],
    )
    assert has_no_leaked_value(model)


def test_routed_tool_is_searchable_and_receives_only_declared_variables(
    api, orders, shop, start_model
):
    search = build_tool_call_response("core__search_tools", query="open order")
    model = start_model(
        search, build_tool_call_response("core__call_tool", tool="my_orders"), "Done."
    )
    response = post_turn(api, model, ROUTER_TOOLSET, values=ALL_VALUES)

    assert model.get_tool_names() == ["core__search_tools", "core__call_tool"]
    [match] = json.loads(get_mcp_calls(response)[0]["output"])["tools"]
    assert (match["name"], list(match["parameters"]["properties"])) == ("my_orders", ["status"])
    assert get_variables_by_tool(wait_for_trace(api, response, tool_calls=2))[
        "api__orders"
    ] == sorted(VALUES)
    assert has_no_leaked_value(model)


def test_the_routers_members_are_checked_before_the_model_is_called(stack, api, shop, start_model):
    model = start_model(build_tool_call_response("core__search_tools", query=""), "Done.")
    error = post_turn(api, model, ROUTER_TOOLSET).json()["error"]
    assert (error["message"], model.requests) == ("api__stock requires region.", [])

    restricted_client = create_key_client(stack, api, policy={"tools": ["api__orders"]})
    [search] = get_mcp_calls(post_turn(restricted_client, model, ROUTER_TOOLSET))
    assert [tool["name"] for tool in json.loads(search["output"])["tools"]] == ["my_orders"]


def test_the_subagent_has_no_tools_and_gets_no_values(api, orders, start_model):
    delegate = build_tool_call_response("builtin__subagent", input="Fetch {@customer_token}.")
    model = start_model(delegate, ORDERS_CALL, "I could not.", "Done.")
    response = post_turn(api, model, ORDERS, "builtin__subagent", values=ALL_VALUES)

    assert get_mcp_calls(response)[0]["output"] == "I could not."
    assert (model.get_tool_names(1), orders.requests) == ([], [])
    assert get_variables_by_tool(wait_for_trace(api, response, tool_calls=1)) == {
        "builtin__subagent": []
    }
    assert has_no_leaked_value(model)


@pytest.mark.parametrize("tool", ["core__call_tool", "core__start_task"])
@pytest.mark.parametrize("field", ["tool_variables", "variables"])
@pytest.mark.parametrize("inside", [False, True], ids=["beside", "inside"])
def test_core_tool_request_with_variables_is_rejected(
    api, orders, start_model, tool, field, inside
):
    forged = {field: {"account_id": "A-OTHER"}}
    request = ORDERS_TARGET | ({"arguments": forged} if inside else forged)
    model = start_model(build_tool_call_response(tool, **request), "Done.")

    [mcp_call] = get_mcp_calls(post_turn(api, model, ORDERS, tool))

    assert f"A model cannot set {field}" in mcp_call["error"]["content"]
    assert (orders.requests, api.get("/runs").json()["data"]) == ([], [])


@pytest.mark.parametrize("tool", ["core__call_tool", "core__start_task"])
@pytest.mark.parametrize("target", ["api__orders", "agent__clerk", "builtin__subagent"])
def test_core_tools_reach_only_what_the_request_offers(
    api, orders, clerk, start_model, tool, target
):
    model = start_model(
        build_tool_call_response(tool, tool=target, arguments={"input": "Go."}), "Done."
    )
    [mcp_call] = get_mcp_calls(post_turn(api, model, tool))
    assert "offers no tool of that name" in mcp_call["error"]["content"]
    assert (orders.requests, clerk.requests) == ([], [])


def test_a_task_is_visible_only_to_its_turn_and_that_turns_chain(api, orders, start_model):
    orders.default = handler = HangingHandler()
    model = start_model(build_tool_call_response("core__start_task", **ORDERS_TARGET), "Started.")
    first = post_turn(api, model, ORDERS, *TASK_TOOLS).json()
    task = get_last_task_id(model.requests[-1])
    second = post_turn(api, model, previous_response_id=first["id"]).json()
    assert handler.started.wait(20)

    def get_and_cancel_task(**chain):
        get_call = build_tool_call_response("core__get_task", id=task, wait_seconds=0)
        model.script = [get_call, build_tool_call_response("core__cancel_task", id=task), "Done."]
        return get_mcp_calls(post_turn(api, model, *TASK_TOOLS, **chain))

    for mcp_call in get_and_cancel_task():
        assert "no task with that id" in mcp_call["error"]["content"]
    reports = [
        json.loads(mcp_call["output"])
        for mcp_call in get_and_cancel_task(previous_response_id=second["id"])
    ]
    assert [report["status"] for report in reports] == ["running", "cancelled"]
    assert handler.stopped.wait(20)


def test_cancelling_a_background_turn_cancels_its_tasks(api, orders, start_model):
    orders.default = handler = HangingHandler()
    model = start_model(
        build_tool_call_response("core__start_task", **ORDERS_TARGET), request_last_task, "Done."
    )
    run_id = post_turn(api, model, ORDERS, *TASK_TOOLS, background=True).json()["id"]
    assert handler.started.wait(20)
    api.post(f"/responses/{run_id}/cancel")
    assert handler.stopped.wait(20)


@pytest.mark.parametrize("nesting", ["tool", "task", "workflow"])
def test_cancellation_propagates_to_tasks_of_completed_agent(api, orders, start_model, nesting):
    orders.default = handler = HangingHandler()
    inner = start_model(build_tool_call_response("core__start_task", **ORDERS_TARGET), "Started.")
    create_record(api, "agents", name="clerk", model=inner.name, tools=[ORDERS, "core__start_task"])
    step = {"id": "ask", "tool": "agent__clerk", "arguments": {"input": "Go."}}
    create_record(api, "workflows", name="w", steps=[step])
    script = {
        "tool": [build_tool_call_response("agent__clerk", input="Go.")],
        "task": [build_tool_call_response("core__start_task", **CLERK_TARGET), request_last_task],
        "workflow": [build_tool_call_response("workflow__w")],
    }[nesting]
    outer = start_model(*script, ScriptedResponse("Late.", release_event=threading.Event()))
    tools = "agent__clerk", "workflow__w", *TASK_TOOLS
    run_id = post_turn(api, outer, *tools, background=True).json()["id"]
    wait_until(lambda: handler.started.is_set() and len(outer.requests) > len(script))

    api.post(f"/responses/{run_id}/cancel")

    [task] = api.get("/runs", params={"target": "api__orders"}).json()["data"]
    assert (task["status"], handler.stopped.wait(20)) == ("cancelled", True)


@pytest.mark.parametrize("nesting", ["task", "nested task", "workflow"])
def test_a_run_that_is_being_stored_is_cancelled_too(stack, api, orders, start_model, nesting):
    orders.default, resume_event = HangingHandler(), threading.Event()
    create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": "api__orders"}])
    tool_call = (
        ("workflow__w", {}) if nesting == "workflow" else ("core__start_task", ORDERS_TARGET)
    )
    outer = starter = start_model(ScriptedResponse(calls=[tool_call], release_event=resume_event))
    create_record(
        api, "agents", name="clerk", model=starter.name, tools=[ORDERS, "core__start_task"]
    )
    if nesting == "nested task":
        outer = start_model(build_tool_call_response("agent__clerk", input="Go."))
    tools = ORDERS, "agent__clerk", "workflow__w", "core__start_task"
    run_id = post_turn(api, outer, *tools, background=True).json()["id"]
    wait_until(lambda: starter.requests)

    # Storing a run waits for the vault to seal its values.
    with stack.listener.record_subject(SEAL.name) as seal_requests:
        os.kill(stack.get_pid("vault"), signal.SIGSTOP)
        try:
            resume_event.set()
            wait_until(lambda: seal_requests)
            assert api.post(f"/responses/{run_id}/cancel").json()["status"] == "cancelled"
        finally:
            os.kill(stack.get_pid("vault"), signal.SIGCONT)

    child_query = {"parent": run_id, "status": "cancelled"}
    wait_until(lambda: api.get("/runs", params=child_query).json()["data"])


def test_one_turn_starts_a_limited_number_of_agents_and_tasks(api, orders, start_model):
    tool_calls = [("core__start_task", ORDERS_TARGET), ("builtin__subagent", {"input": "Go."})] * 10
    model = start_model(ScriptedResponse(calls=tool_calls), "Done.")
    mcp_calls = get_mcp_calls(post_turn(api, model, ORDERS, "builtin__subagent", *TASK_TOOLS))
    assert [mcp_call["status"] for mcp_call in mcp_calls] == ["completed"] * 16 + ["failed"] * 4


@pytest.mark.parametrize("as_task", [False, True], ids=["tool", "task"])
def test_recursive_agent_terminates(api, start_model, as_task):
    recursive_call = {"tool": "agent__echo", "arguments": {"input": "Again."}}
    core = "core__start_task" if as_task else "core__call_tool"
    model = start_model(
        lambda request: (
            "Done."
            if extract_tool_results(request)
            else build_tool_call_response(core, **recursive_call)
        )
    )
    create_record(api, "agents", name="echo", model=model.name)
    assert api.patch("/agents/echo", json={"tools": ["agent__echo", core]}).status_code == 200

    assert api.post("/responses", json={"agent": {"name": "echo"}, "input": "Go."}).is_success

    wait_until(lambda: "may start 0 agents" in model.received_text)
    assert sum(not extract_tool_results(request) for request in model.requests) == 6
