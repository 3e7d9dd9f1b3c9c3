"""Approvals hold over a WebSocket, references, a compaction and a background stream."""

import openai
import pytest

from tests.harness import wait_until
from tests.harness.approvals import VARIABLES
from tests.system.approvals.test_turns import QUESTION, REFUND, TOOLS, build_answer, post_turn
from tests.system.turns.transports import build_references, open_websocket, send_turn


@pytest.mark.parametrize("store", [True, False])
def test_websocket_client_confirms_a_call(stack, caller_scenario, start_model, store):
    model = start_model(REFUND, "Refunded.")
    fields = {"tools": TOOLS, "tool_variables": VARIABLES, "store": store}
    with open_websocket(stack, caller_scenario.app.key) as websocket:
        response = send_turn(websocket, model, **fields)["response"]
        assert not caller_scenario.called_paths
        for item in build_answer(response["output"][-1]), QUESTION:
            fields["previous_response_id"] = response["id"]
            response = send_turn(websocket, model, input=[item], **fields)["response"]
            assert caller_scenario.called_paths == ["/refund"]


def test_referenced_request_is_confirmed_by_a_turn_but_not_by_a_compaction(
    caller_scenario, start_model
):
    model = start_model(REFUND, "Done.")
    held = post_turn(caller_scenario, model).json()
    items = [QUESTION, *build_references(held), build_answer(held["output"][-1])]
    body = {"model": model.name, "input": items, "tools": TOOLS, "tool_variables": VARIABLES}

    caller_scenario.app.post("/responses/compact", json=body).raise_for_status()
    assert not caller_scenario.called_paths
    post_turn(caller_scenario, model, input=items).raise_for_status()
    assert caller_scenario.called_paths == ["/refund"]


def test_background_stream_continues_after_the_reviewer_approves(stack, scenario, start_model):
    model = start_model(REFUND, "Refunded.")
    with openai.OpenAI(
        base_url=stack.url,
        api_key=scenario.app.key,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    ) as client:
        stream = client.responses.create(
            model=model.name,
            input="Refund me.",
            background=True,
            stream=True,
            extra_body={"tools": TOOLS, "tool_variables": VARIABLES},
        )
        [approval] = wait_until(scenario.list_pending)
        assert not scenario.called_paths
        scenario.approve(approval["id"])
        events = list(stream)

    assert scenario.called_paths == ["/refund"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    items = [event.item for event in events if event.type == "response.output_item.done"]
    assert items == events[-1].response.output
    assert events[-1].response.output_text == "Refunded."
