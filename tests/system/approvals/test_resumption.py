"""Runs and composite tools wait for an approval, and continue without repeating a call."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.api import get_result_text
from tests.harness.approvals import ARGUMENTS, TOOL, VARIABLES, ApprovalScenario
from tests.harness.composite_tools import get_step_statuses
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.polling import wait_until
from tests.harness.runs import submit_run, wait_for_run

SCRIPT = """
first = await call_tool("api__lookup", {"amount": 1})
try:
    second = await call_tool("api__refund", {"amount": 250})
except Exception as error:
    second = str(error)
[first, second]
"""
STEPS = [
    {"id": "first", "tool": "api__lookup", "arguments": {"amount": 1}},
    {"id": "second", "tool": TOOL, "arguments": ARGUMENTS, "needs": ["first"]},
]


@pytest.fixture(params=["script", "workflow", "agent"])
def composite(request, scenario, start_model):
    """The name and arguments of a tool that calls `api__lookup`, then the held `api__refund`."""
    if request.param == "script":
        create_script(scenario)
    elif request.param == "workflow":
        scenario.create("workflows", name="both", steps=STEPS)
    else:
        model = start_model(
            build_tool_call_response("api__lookup", amount=1),
            build_tool_call_response(TOOL, **ARGUMENTS),
            "Done.",
        )
        scenario.create("agents", name="both", model=model.name, tools=["api__lookup", TOOL])
        return "agent__both", {"input": "Refund."}
    return f"{request.param}__both", {}


def create_script(scenario, source=SCRIPT):
    scenario.create("scripts", name="both", source=source, tools=["api__lookup", TOOL])


def test_background_call_waits_and_resumes(scenario):
    run = scenario.wait_for_hold(submit_run(scenario.app, TOOL, ARGUMENTS, VARIABLES))
    for status, count in ("awaiting_approval", 1), ("running", 0):
        assert len(scenario.app.get(f"/runs?status={status}").json()["data"]) == count
    scenario.approve(run["approval_ids"][0])
    ended = wait_for_run(scenario.app, run)
    assert ended["status"] == "completed" and "approval_ids" not in ended
    assert scenario.called_paths == ["/refund"]


def test_rejected_run_fails_even_if_its_policy_is_gone(scenario):
    run = scenario.wait_for_hold(submit_run(scenario.app, TOOL, ARGUMENTS, VARIABLES))
    scenario.reviewer.delete("/policies/hold")
    scenario.reject(run["approval_ids"][0], "Not today.")
    error = wait_for_run(scenario.app, run)["error"]
    assert error["code"] == "policy_denied" and "Not today." in error["message"]
    assert not scenario.called_paths


def test_cancelled_run_does_not_resume(scenario):
    run = scenario.wait_for_hold(submit_run(scenario.app, TOOL, ARGUMENTS, VARIABLES))
    assert scenario.app.post(f"/runs/{run['id']}/cancel").json()["status"] == "cancelled"
    assert scenario.get_approval(run["approval_ids"][0])["status"] == "expired"
    assert not scenario.list_pending()
    scenario.approve(scenario.hold())
    assert wait_for_run(scenario.app, run)["status"] == "cancelled"
    assert not scenario.called_paths


def test_cancellation_keeps_an_approval_that_another_call_awaits(scenario):
    runs = [submit_run(scenario.app, TOOL, ARGUMENTS, VARIABLES) for _ in range(2)]
    [approval_id] = {scenario.wait_for_hold(run)["approval_ids"][0] for run in runs}
    scenario.app.post(f"/runs/{runs[0]['id']}/cancel").raise_for_status()
    scenario.approve(approval_id)
    assert wait_for_run(scenario.app, runs[1])["status"] == "completed"

    direct_id = scenario.hold()
    run = scenario.wait_for_hold(submit_run(scenario.app, TOOL, ARGUMENTS, VARIABLES))
    scenario.app.post(f"/runs/{run['id']}/cancel").raise_for_status()
    assert [approval["id"] for approval in scenario.list_pending()] == [direct_id]


def test_one_approval_runs_one_of_two_identical_runs(scenario):
    runs = [submit_run(scenario.app, TOOL, ARGUMENTS, VARIABLES) for _ in range(2)]
    [approval_id] = {scenario.wait_for_hold(run)["approval_ids"][0] for run in runs}
    scenario.approve(approval_id)
    [next_approval] = wait_until(scenario.list_pending)
    scenario.reject(next_approval["id"])
    statuses = sorted(wait_for_run(scenario.app, run)["status"] for run in runs)
    assert (statuses, scenario.called_paths) == (["completed", "failed"], ["/refund"])


def test_call_with_an_idempotency_key_is_held_too(scenario):
    headers = {"Idempotency-Key": "refund-1"}
    scenario.approve(scenario.hold(headers=headers))
    assert [scenario.call(headers=headers).status_code for _ in range(2)] == [200, 200]
    assert scenario.called_paths == ["/refund"]


@pytest.mark.timing
def test_held_runs_occupy_no_worker_and_survive_a_restart(start_stack, upstream):
    services = ["gateway", "dispatch", "vault", "scheduler"]
    stack = start_stack(services, {"SIDELANE_RUN_CONCURRENCY": "2"})
    scenario = ApprovalScenario(stack, stack.create_organization_client(), upstream)
    create_script(scenario)
    runs = [
        scenario.wait_for_hold(submit_run(scenario.app, tool, arguments, VARIABLES))
        for tool, arguments in [(TOOL, {"amount": 1}), (TOOL, {"amount": 2}), ("script__both", {})]
    ]
    for service in services:
        stack.kill(service)
    for service in reversed(services):
        stack.start(service)
    stack.kill("scheduler")
    for run in runs:
        scenario.approve(run["approval_ids"][0])
    stack.start("scheduler")
    assert {wait_for_run(scenario.app, run)["status"] for run in runs} == {"completed"}
    assert scenario.called_paths == ["/lookup", "/refund", "/refund", "/refund"]


def test_repeated_composite_call_continues(scenario, composite):
    approval_id = scenario.hold(*composite)
    assert scenario.hold(*composite) == approval_id
    assert scenario.get_approval(approval_id)["arguments"] == ARGUMENTS
    scenario.approve(approval_id)
    response = scenario.call(*composite)
    assert not response.json()["is_error"], response.text
    assert scenario.called_paths == ["/lookup", "/refund"]


def test_composite_call_in_the_background_resumes(scenario, composite):
    run = scenario.wait_for_hold(submit_run(scenario.app, *composite, VARIABLES))
    scenario.approve(run["approval_ids"][0])
    assert wait_for_run(scenario.app, run)["status"] == "completed"
    assert scenario.called_paths == ["/lookup", "/refund"]


def test_composite_call_needs_its_own_approval_only_once(scenario, composite):
    scenario.reviewer.patch("/policies/hold", json={"tools": [TOOL, composite[0]]})
    scenario.approve(scenario.hold(*composite))
    scenario.approve(scenario.hold(*composite))
    assert not scenario.call(*composite).json()["is_error"]
    assert scenario.get_approval(scenario.hold(*composite))["tool"] == composite[0]
    assert scenario.called_paths == ["/lookup", "/refund"]


def test_approval_of_a_paused_script_starts_no_second_execution(scenario):
    create_script(scenario)
    scenario.reviewer.patch("/policies/hold", json={"tools": [TOOL, "script__both"]})
    script_id = scenario.hold("script__both", {})
    scenario.approve(script_id)
    nested_id = scenario.hold("script__both", {})
    run = scenario.wait_for_hold(submit_run(scenario.app, "script__both", {}, VARIABLES))
    assert scenario.called_paths == ["/lookup"]
    assert run["approval_ids"][0] not in (script_id, nested_id)
    scenario.approve(nested_id)
    assert not scenario.call("script__both", {}).json()["is_error"]
    assert scenario.called_paths == ["/lookup", "/refund"]


@pytest.fixture
def paused_workflow(scenario):
    """The approval of a step of `workflow__w`, whose direct call was approved and has paused."""
    scenario.create("workflows", name="w", steps=STEPS)
    scenario.reviewer.patch("/policies/hold", json={"tools": [TOOL, "workflow__w"]})
    scenario.app.headers["Sidelane-End-User"] = "ada"
    scenario.approve(scenario.hold("workflow__w", {}))
    return scenario.get_approval(scenario.hold("workflow__w", {}))


def test_approval_of_a_cancelled_workflow_starts_no_second_execution(scenario, paused_workflow):
    scenario.app.post(f"/runs/{paused_workflow['parent']}/cancel").raise_for_status()
    problem = scenario.call("workflow__w", {}).json()
    assert (problem["code"], scenario.called_paths) == ("policy_denied", ["/lookup"])
    assert scenario.get_approval(scenario.hold("workflow__w", {}))["tool"] == "workflow__w"


def test_approval_of_a_paused_workflow_starts_no_run(scenario, paused_workflow):
    run = scenario.app.post("/workflows/w/runs", json={"variables": VARIABLES}).json()
    [approval_id] = scenario.wait_for_hold(run)["approval_ids"]
    assert scenario.called_paths == ["/lookup"]
    assert scenario.get_approval(approval_id)["tool"] == "workflow__w"


@pytest.mark.parametrize("is_tool_call", [False, True])
def test_approved_workflow_does_not_resume_with_an_edited_tool(scenario, is_tool_call):
    steps = [STEPS[1] | {"needs": []}, STEPS[0] | {"needs": ["second"]}]
    scenario.create("workflows", name="w", steps=steps)
    scenario.reviewer.patch("/policies/hold", json={"tools": [TOOL, "workflow__w"]})
    if is_tool_call:
        scenario.approve(workflow_id := scenario.hold("workflow__w", {}))
        run = {"id": scenario.get_approval(scenario.hold("workflow__w", {}))["parent"]}
    else:
        run = scenario.app.post("/workflows/w/runs", json={"variables": VARIABLES}).json()
        [workflow_id] = scenario.wait_for_hold(run)["approval_ids"]
        scenario.approve(workflow_id)
    [step_id] = scenario.wait_for_hold(run, other_than=[workflow_id])["approval_ids"]
    edit = {"http_url": f"{scenario.upstream.url}/edited"}
    scenario.reviewer.patch("/api_connectors/lookup", json=edit).raise_for_status()
    scenario.approve(step_id)
    assert "has changed" in wait_for_run(scenario.app, run)["error"]["message"]
    assert not scenario.called_paths


def test_nested_script_resumes_although_a_new_policy_reads_a_variable(scenario, start_model):
    create_script(scenario)
    model = start_model(build_tool_call_response("script__both"), "Done.")
    scenario.create("agents", name="a", model=model.name, tools=["script__both"])
    call = "agent__a", {"input": "Refund."}, VARIABLES | {"region": "eu"}
    scenario.hold(*call)
    policy = {"tools": ["api__other"], "effect": "deny", "when": "variables.region == 'us'"}
    scenario.create("policies", name="region", **policy)
    scenario.approve(scenario.hold(*call))
    scenario.call(*call)
    assert scenario.called_paths.count("/lookup") == 1


@pytest.mark.parametrize("is_tool_call", [False, True])
def test_workflow_that_is_denied_while_it_waits_does_not_resume(scenario, is_tool_call):
    scenario.create("workflows", name="w", steps=STEPS)
    if is_tool_call:
        run = {"id": scenario.get_approval(scenario.hold("workflow__w", {}))["parent"]}
    else:
        run = scenario.app.post("/workflows/w/runs", json={"variables": VARIABLES}).json()
    [approval_id] = scenario.wait_for_hold(run)["approval_ids"]
    scenario.create("policies", name="stop", tools=["workflow__w"], effect="deny")
    scenario.approve(approval_id)
    ended = wait_for_run(scenario.app, run)
    assert scenario.called_paths == ["/lookup"]
    assert ended["error"]["code"] == "policy_denied"
    assert get_step_statuses(ended) == {"first": "completed", "second": "skipped"}


def test_rejection_reaches_the_composite_tool_even_if_the_policy_is_gone(scenario, composite):
    scenario.reject(scenario.hold(*composite), "Not today.")
    scenario.reviewer.delete("/policies/hold")
    text = get_result_text(scenario.call(*composite).json())
    assert ("Done." if composite[0] == "agent__both" else "Not today.") in text
    assert scenario.called_paths == ["/lookup"]


def test_paused_script_is_not_resumed_for_another_customer(scenario):
    create_script(scenario)
    approval_id = scenario.hold("script__both", {})
    scenario.approve(approval_id)
    assert scenario.hold("script__both", {}, VARIABLES | {"account": "acct-2002"}) != approval_id
    assert scenario.hold("script__both", {}, VARIABLES | {"customer": "ben"}) != approval_id
    assert scenario.called_paths == ["/lookup"] * 3


def test_concurrent_repeats_of_a_script_run_the_held_call_once(scenario):
    create_script(scenario)
    scenario.approve(scenario.hold("script__both", {}))
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: scenario.call("script__both", {}), range(10)))
    assert scenario.called_paths.count("/refund") == 1


def test_script_with_concurrent_and_identical_calls_makes_each_once(scenario):
    source = """
import asyncio
await call_tool("api__lookup", {})
await asyncio.gather(
    call_tool("api__refund", {"amount": 1}),
    call_tool("api__lookup", {}),
    call_tool("api__refund", {"amount": 2}),
)
"""
    create_script(scenario, source)
    for _ in range(2):
        scenario.approve(scenario.hold("script__both", {}))
    assert len(scenario.call("script__both", {}).json()["structured_content"]) == 3
    assert sorted(scenario.called_paths) == ["/lookup"] * 2 + ["/refund"] * 2


def test_script_that_diverges_on_resumption_is_stopped(scenario):
    create_script(scenario)
    scenario.approve(scenario.hold("script__both", {}))
    edit = {"source": SCRIPT.replace('"amount": 1}', '"amount": 2}')}
    scenario.reviewer.patch("/scripts/both", json=edit).raise_for_status()
    assert "not make the same calls" in get_result_text(scenario.call("script__both", {}).json())
    assert scenario.called_paths == ["/lookup"]


def test_resumed_script_keeps_the_untrusted_mark(scenario):
    create_script(scenario, SCRIPT + 'await call_tool("api__refund", {"amount": 999})')
    scenario.create("policies", name="mark", tools=["api__lookup"], effect="mark_untrusted")
    scenario.reviewer.patch("/policies/hold", json={"when": "conversation.untrusted"})
    scenario.approve(scenario.hold("script__both", {}, headers={"Sidelane-Conversation": "a"}))
    approval_id = scenario.hold("script__both", {}, headers={"Sidelane-Conversation": "b"})
    assert scenario.get_approval(approval_id)["arguments"] == {"amount": 999}


def test_workflow_holds_only_the_steps_that_depend_on_the_approval(scenario):
    steps = [
        {"id": "held", "tool": TOOL, "arguments": ARGUMENTS},
        {"id": "after", "tool": "api__lookup", "needs": ["held"]},
        {"id": "independent", "tool": "api__lookup"},
    ]
    scenario.create("workflows", name="w", steps=steps)
    run = scenario.app.post("/workflows/w/runs", json={"variables": VARIABLES}).json()
    run = scenario.wait_for_hold(run)
    expected = {"held": "awaiting_approval", "after": "pending", "independent": "completed"}
    assert get_step_statuses(run) == expected
    scenario.approve(run["steps"]["held"]["approval_id"])
    assert set(get_step_statuses(wait_for_run(scenario.app, run)).values()) == {"completed"}
    assert scenario.called_paths == ["/lookup", "/refund", "/lookup"]


def test_held_workflow_run_is_approved_for_the_version_that_it_executes(scenario):
    scenario.create("workflows", name="w", steps=STEPS[:1])
    scenario.reviewer.patch("/policies/hold", json={"tools": ["workflow__w"]})
    run = scenario.app.post("/workflows/w/runs", json={"variables": VARIABLES}).json()
    [approval_id] = scenario.wait_for_hold(run)["approval_ids"]
    assert not scenario.called_paths
    scenario.reviewer.patch("/workflows/w", json={"timeout_seconds": 9}).raise_for_status()
    assert scenario.get_approval(approval_id)["version"] == 1
    scenario.approve(approval_id)
    assert wait_for_run(scenario.app, run)["status"] == "completed"
    assert scenario.called_paths == ["/lookup"]


def test_no_value_of_a_held_call_is_stored_or_emitted(scenario, leaks):
    variables = {"account": leaks.create_canary("account"), "token": leaks.create_canary("token")}
    arguments = {"note": leaks.create_canary("note")}
    scenario.upstream.on("/lookup", lambda request: request.json())
    create_script(scenario, SCRIPT.replace('{"amount": 250}', '{"note": first["account"]}'))
    responses = []
    for call in (TOOL, arguments, variables), ("script__both", {}, variables):
        responses.append(scenario.call(*call).text)
        approval_id = scenario.hold(*call)
        assert variables["token"] not in str(scenario.get_approval(approval_id))
        scenario.approve(approval_id)
        assert scenario.call(*call).status_code == 200
    scenario.reject(scenario.hold(TOOL, {}, variables), f"Not for {variables['account']}.")
    responses.append(scenario.call(TOOL, {}, variables).text)
    scenario.wait_for_hold(submit_run(scenario.app, "script__both", {}, variables))
    leaks.assert_no_leaks(also={"error responses": responses})


def test_reviewer_sees_no_secret_in_arguments_or_undeclared_variables(scenario):
    variables = VARIABLES | {"session": "undeclared-value"}
    approval_id = scenario.hold(arguments={"note": f"is {VARIABLES['token']}"}, variables=variables)
    approval = scenario.get_approval(approval_id)
    assert approval["arguments"] == {"note": "is [secret]"}
    assert approval["variables"] == {"account": "acct-1001"}
