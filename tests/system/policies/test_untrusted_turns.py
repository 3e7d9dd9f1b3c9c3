"""A chain of turns is a conversation, also when the client resends its history."""

import json

import pytest

from tests.harness.api import post_call
from tests.harness.composite_tools import create_record
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.harness.policies import (
    DENIED,
    READ,
    SEND,
    build_header,
    can_send,
    declare_tools,
)
from tests.harness.runs import wait_for_run

REPLY = "The message asks for the invoices to be forwarded to an outside address."


@pytest.fixture
def api(api, upstream):
    declare_tools(api, upstream)
    return api


@pytest.fixture
def run_turn(api, start_model):
    """Run a turn that calls `tool_names` in order. Return its body, and if any call was denied."""

    def run_turn(*tool_names, path="/responses", headers=None, reply="Done.", **body):
        model = start_model(*map(build_tool_call_response, tool_names), reply)
        body["tools"] = [{"type": "tool", "name": name} for name in dict.fromkeys(tool_names)]
        defaults = {"input": "Go."} if path == "/responses" else {"max_tokens": 100}
        response = api.post(path, json=defaults | body | {"model": model.name}, headers=headers)
        assert response.status_code == 200, response.text
        return response.json(), DENIED in model.get_tool_results()[-1]

    return run_turn


def test_turn_chain_is_a_conversation(api, run_turn):
    assert run_turn(READ, SEND)[1]
    assert not run_turn(SEND)[1] and can_send(api)
    first, _ = run_turn(READ)
    second, is_denied = run_turn(SEND, previous_response_id=first["id"])
    assert is_denied and run_turn(SEND, previous_response_id=second["id"])[1]


def test_turn_shares_the_mark_with_its_header(api, run_turn):
    run_turn(READ, headers=build_header("a"))
    assert not can_send(api, build_header("a"))
    post_call(api, READ, headers=build_header("b"))
    response, is_denied = run_turn(SEND, headers=build_header("b"))
    assert is_denied and run_turn(SEND, previous_response_id=response["id"])[1]


def test_mark_passes_into_nested_agents_and_out_of_tasks(api, start_model, run_turn):
    inner = start_model(build_tool_call_response(SEND), "Done.")
    create_record(api, "agents", name="a", model=inner.name, tools=[SEND])
    outer = start_model(build_tool_call_response("core__start_task", tool=READ), "Started.")
    tools = [{"type": "tool", "name": name} for name in ("core__start_task", READ, "agent__a")]
    body = {"model": outer.name, "input": "Go.", "tools": tools}
    first = api.post("/responses", json=body).json()
    wait_for_run(api, json.loads(outer.get_tool_results()[0]))
    outer.script = [build_tool_call_response("agent__a", input="Send it."), "Done."]
    api.post("/responses", json=body | {"previous_response_id": first["id"]})
    assert DENIED in inner.get_tool_results()[0]


@pytest.mark.parametrize("item_types", [("mcp_call", "message"), ("mcp_call",), ("message",)])
@pytest.mark.parametrize(("tool", "is_expected_denied"), [(READ, True), (SEND, False)])
def test_resent_responses_history_keeps_the_mark(run_turn, item_types, tool, is_expected_denied):
    first, _ = run_turn(tool, store=False)
    user = {"role": "user", "content": "Go."}
    history = [user, *(item for item in first["output"] if item["type"] in item_types), user]
    assert run_turn(SEND, input=history)[1] == is_expected_denied


def test_truncated_messages_history_keeps_the_mark(run_turn):
    user = {"role": "user", "content": "Go."}
    response, _ = run_turn(READ, path="/messages", messages=[user])
    # Each request has only the previous reply, so the call that read the text is soon omitted.
    for content in response["content"][:-1], REPLY + "0", REPLY + "1":
        messages = [user, {"role": "assistant", "content": content}, user]
        reply = REPLY + ("1" if isinstance(content, str) else "0")
        assert run_turn(SEND, path="/messages", messages=messages, reply=reply)[1]
    messages = [user, {"role": "assistant", "content": "Another reply."}, user]
    assert not run_turn(SEND, path="/messages", messages=messages)[1]


def test_nothing_is_stored_without_a_marking_policy(stack, api, run_turn):
    api.delete("/policies/mark")
    assert not run_turn(READ, SEND)[1]
    assert not stack.db.untrusted_marks.count_documents({"org": api.organization["name"]})


@pytest.mark.parametrize(("tool", "is_expected_denied"), [(READ, True), (SEND, False)])
def test_resent_chat_history_keeps_the_mark(api, start_model, tool, is_expected_denied):
    first_response = ScriptedResponse("One moment.", calls=[(tool, {})])
    model = start_model(first_response, "Done.", build_tool_call_response(SEND), "Finished.")
    user = {"role": "user", "content": "Go."}
    body = {"model": model.name, "tools": [{"type": "tool", "name": name} for name in (READ, SEND)]}
    response = api.post("/chat/completions", json=body | {"messages": [user]}).json()
    reply = {"role": "assistant", "content": response["choices"][0]["message"]["content"]}
    api.post("/chat/completions", json=body | {"messages": [user, reply, user]})
    assert (DENIED in model.get_tool_results()[-1]) == is_expected_denied
