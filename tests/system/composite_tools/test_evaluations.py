from tests.harness.api import assert_rejected, create_connector
from tests.harness.composite_tools import (
    build_string_schema,
    create_authenticated_orders_connector,
    create_record,
    wait_for_accepted_run,
)
from tests.harness.fakes.model import build_tool_call_response, extract_tool_results

SCENARIOS = "eval_suites/s/scenarios"


def call_tool_then_echo(body):
    results = extract_tool_results(body)
    return (
        f"You have {results[0]}."
        if results
        else build_tool_call_response("api__orders", status="open")
    )


def test_each_scenario_passes_or_fails_with_its_reason(api, upstream, start_model):
    create_authenticated_orders_connector(api, upstream)
    upstream.on("/orders", lambda _: "two desks")
    model = start_model(call_tool_then_echo)
    create_record(api, "agents", name="help", model=model.name, tools=["api__orders"])
    create_record(api, "eval_suites", name="s")
    open_orders = {"name": "api__orders", "arguments": {"status": "open"}}
    expectations = {
        "all is well": {"contains": "Two Desks", "matches": r"\.$", "tools_called": [open_orders]},
        "text": {"equals": "None.", "not_contains": ["desks"], "matches": r"\d"},
        "tools": {"tools_called": "api__other", "tools_not_called": ["api__orders"]},
    }
    for name, expect in expectations.items():
        create_record(api, SCENARIOS, name=name, input="My orders?", expect=expect)
    assert assert_rejected(api.post("/eval_suites/s/runs", json={}))[0] == "agent"

    body = {"agent": "help", "tool_variables": {"token": "a-long-secret"}}
    result = wait_for_accepted_run(api, api.post("/eval_suites/s/runs", json=body))["result"]
    assert (result["passed"], result["failed"]) == (1, 2)
    assert [scenario["reason"] for scenario in result["scenarios"]] == [
        "Every expectation held.",
        r'The answer is not "None.". The answer contains "desks". The answer does not match \d.',
        "api__other was not called. api__orders was called.",
    ]
    assert {request.headers["x-token"] for request in upstream.requests} == {"a-long-secret"}

    second_result = wait_for_accepted_run(
        api, api.post("/eval_suites/s/runs", json={"agent": "help"})
    )["result"]
    assert "api__orders requires token." in second_result["scenarios"][0]["reason"]
    assert len(api.get("/eval_suites/s/runs").json()["data"]) == 2


def test_each_scenario_sends_its_variables(api, upstream, start_model):
    create_connector(
        api, upstream.url + "/{@account}", call_variables=build_string_schema("account")
    )
    model = start_model(
        lambda body: "done" if extract_tool_results(body) else build_tool_call_response("api__t")
    )
    create_record(api, "agents", name="help", model=model.name, tools=["api__t"])
    create_record(api, "eval_suites", name="s", agent="help")
    for account in "one", "two":
        create_record(api, SCENARIOS, name=account, input="?", tool_variables={"account": account})
    assert wait_for_accepted_run(api, api.post("/eval_suites/s/runs"))["result"]["passed"] == 2
    assert sorted(request.path for request in upstream.requests) == ["/one", "/two"]


def test_scenario_neither_accepts_nor_returns_a_secret(api, upstream):
    create_record(api, "eval_suites", name="s")
    scenario = {"input": "?", "tool_variables": {"token": "was-plain", "region": "eu"}}
    create_record(api, SCENARIOS, name="earlier", **scenario)
    create_authenticated_orders_connector(api, upstream)
    response = api.post(f"/{SCENARIOS}", json={"name": "later"} | scenario)
    assert assert_rejected(response)[0] == "tool_variables.token"
    assert "was-plain" not in api.get(f"/{SCENARIOS}").text
    changed = api.patch(f"/{SCENARIOS}/earlier", json={"input": "!"}).json()
    assert (changed["input"], changed["tool_variables"]) == ("!", {"region": "eu"})


def test_scenarios_are_scoped_to_their_suite_and_deleted_with_it(api, stack):
    for suite in "s", "t":
        create_record(api, "eval_suites", name=suite)
        scenario = create_record(api, f"eval_suites/{suite}/scenarios", name="same", input="?")
    assert api.post(f"/{SCENARIOS}", json={"name": "same", "input": "?"}).status_code == 409
    assert api.get(f"/{SCENARIOS}/{scenario['id']}").status_code == 404
    invalid_scenario = {"name": "x", "input": "?", "expect": {"matches": "("}}
    assert assert_rejected(api.post(f"/{SCENARIOS}", json=invalid_scenario))[0] == "expect"
    assert api.delete("/eval_suites/t").status_code == 204
    assert "name" not in stack.db.records.find_one({"_id": scenario["id"]})
    assert [entry["name"] for entry in api.get(f"/{SCENARIOS}").json()["data"]] == ["same"]


def test_agent_referenced_by_id_from_a_suite_cannot_be_deleted(api, start_model):
    agent = create_record(api, "agents", name="help", model=start_model("Hi.").name)
    create_record(api, "eval_suites", name="s", agent=agent["id"])
    assert "eval_suites/s" in assert_rejected(api.delete("/agents/help"), 409)[1]
