"""A new policy and a conversation's mark reach every service and transport."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.harness.api import create_connector, post_call
from tests.harness.approvals import TOOL, ApprovalScenario
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.nats_ingress import send_nats_call
from tests.harness.policies import (
    DENIED,
    READ,
    SEND,
    build_header,
    can_send,
    create_policy,
    declare_tools,
)
from tests.harness.polling import wait_until


@contextmanager
def pause_scheduler(stack):
    """The scheduler receives the calls and broadcasts that the block causes together."""
    pid = stack.get_pid("scheduler")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.timing
def test_scheduler_that_is_behind_keeps_the_variable_of_a_new_policy(stack, api, upstream):
    create_connector(api, upstream.url, "refund")
    create_record(api, "workflows", name="w", steps=[{"id": "a", "tool": "api__refund"}])
    assert not post_call(api, "workflow__w").json()["is_error"]
    with ThreadPoolExecutor(1) as pool:
        with pause_scheduler(stack):
            create_policy(api, ["api__refund"], "has(variables.plan) && variables.plan == 'free'")
            response = pool.submit(post_call, api, "workflow__w", {}, {"plan": "free"})
            time.sleep(0.3)
        assert "denies this call" in response.result().text
    assert len(upstream.requests) == 1


@pytest.mark.timing
def test_approved_workflow_that_is_edited_in_flight_runs_no_other_version(stack, api, upstream):
    scenario = ApprovalScenario(stack, api, upstream, tools=["workflow__w"])
    scenario.create("workflows", name="w", steps=[{"id": "a", "tool": "api__lookup"}])
    approval_id = scenario.hold("workflow__w", {})
    scenario.approve(approval_id)
    with ThreadPoolExecutor(1) as pool, pause_scheduler(stack):
        pool.submit(scenario.call, "workflow__w", {})
        wait_until(lambda: scenario.get_approval(approval_id)["status"] == "used")
        api.patch("/workflows/w", json={"steps": [{"id": "a", "tool": TOOL}]}).raise_for_status()
    assert "/refund" not in scenario.called_paths


def test_conversation_header_over_nats(stack, api, upstream):
    def call_tool(tool, conversation):
        reply = send_nats_call(stack, api.key, {"tool": tool}, build_header(conversation))
        return reply.data.decode()

    declare_tools(api, upstream)
    call_tool(READ, "a")
    assert [DENIED in call_tool(SEND, name) for name in "ab"] == [True, False]
    assert [can_send(api, build_header("a")), can_send(api)] == [False, True]


def test_background_stream_marks_its_chain_and_its_header(api, upstream, start_model):
    def run_turn(tool, headers=None, **fields):
        model = start_model(build_tool_call_response(tool), "Done.")
        tools = [{"type": "tool", "name": tool}]
        body = {"model": model.name, "input": "Go.", "tools": tools, **fields}
        body |= {"background": True, "stream": True}
        lines = api.post("/responses", json=body, headers=headers).text.splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
        return events[-1]["response"]["id"], DENIED in model.get_tool_results()[-1]

    declare_tools(api, upstream)
    response_id, _ = run_turn(READ, build_header("a"))
    assert run_turn(SEND, previous_response_id=response_id)[1]
    assert run_turn(SEND, build_header("a"))[1]
    assert not run_turn(SEND)[1]
