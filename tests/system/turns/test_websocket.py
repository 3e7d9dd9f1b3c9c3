"""The WebSocket transport of `/responses`."""

import json
import os
import signal
import threading

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.harness import wait_until
from tests.harness.api import create_key_client
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import ORDERS, ORDERS_CALL, VALUES, HangingHandler
from tests.system.turns.transports import open_websocket, receive_last_event, send_turn

WITH_VALUES = {"tools": [ORDERS], "tool_variables": VALUES}


def get_error(event):
    return event["status"], event["error"]["code"]


def test_sdk_receives_the_events_of_a_turn(api, openai_client, orders, start_model):
    model, events = start_model(ORDERS_CALL, "B-7 is open."), []

    with openai_client.responses.connect() as connection:
        connection.send(
            {"type": "response.create", "model": model.name, "input": "Hi"} | WITH_VALUES
        )
        while not events or events[-1].type != "response.completed":
            events.append(connection.recv())

    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert VALUES["account_id"] in orders.requests[0].path
    assert openai_client.responses.retrieve(events[-1].response.id).output_text == "B-7 is open."


def test_unstored_conversation_continues_without_its_values(stack, api, orders, start_model):
    model = start_model("Zero.", ORDERS_CALL, "One.", "Two.", "Three.")
    with open_websocket(stack, api.key) as websocket:
        previous_id = send_turn(websocket, model)["response"]["id"]
        for _ in range(3):
            fields = WITH_VALUES | {"store": False, "previous_response_id": previous_id}
            response = send_turn(websocket, model, **fields)["response"]
            assert response["previous_response_id"] == previous_id
            previous_id = response["id"]
        fields = {"tools": [ORDERS], "previous_response_id": previous_id}
        without_values = send_turn(websocket, model, **fields)
        evicted = send_turn(websocket, model, **fields, tool_variables=VALUES)

    texts = [message["content"] for message in model.requests[-1]["messages"]]
    assert [text for text in texts if text in ("Zero.", "One.", "Two.")] == [
        "Zero.",
        "One.",
        "Two.",
    ]
    assert "B-7" in model.get_tool_results()[0]
    assert without_values["error"]["param"].startswith("tool_variables")
    assert get_error(evicted) == (400, "previous_response_not_found")
    assert stack.db.responses.count_documents({"org": api.organization["name"]}) == 1


@pytest.mark.parametrize("store", [True, False])
def test_another_end_user_cannot_continue_a_response(stack, api, start_model, store):
    model = start_model("Hi.")
    with (
        open_websocket(stack, api.key, {"Sidelane-End-User": "ada"}) as ada,
        open_websocket(stack, api.key, {"Sidelane-End-User": "ben"}) as ben,
    ):
        fields = {"previous_response_id": send_turn(ada, model, store=store)["response"]["id"]}
        assert get_error(send_turn(ben, model, **fields)) == (400, "previous_response_not_found")
        assert send_turn(ada, model, **fields)["type"] == "response.completed"


def test_handshake_needs_a_key_with_the_scope_call(stack, api):
    reader = create_key_client(stack, api, scopes=["read"])
    for key, expected_status in ("unknown", 401), (reader.key, 403):
        with pytest.raises(InvalidStatus) as raised, open_websocket(stack, key):
            pass
        assert raised.value.response.status_code == expected_status
        assert json.loads(raised.value.response.body)["error"]["message"]


@pytest.mark.parametrize(
    ("policy", "expected_code"),
    [({"requests_per_minute": 1}, "rate_limited"), ({"tokens_per_day": 1}, "budget_exceeded")],
)
def test_each_message_counts_against_the_limits(stack, api, start_model, policy, expected_code):
    model, client = start_model("Hi."), create_key_client(stack, api, policy=policy)
    with open_websocket(stack, client.key) as websocket:
        assert send_turn(websocket, model)["type"] == "response.completed"
        assert send_turn(websocket, model)["error"]["code"] == expected_code
    assert len(model.requests) == 1


def test_revoked_key_loses_its_connection(stack, api, start_model):
    model, client = start_model("Hi."), create_key_client(stack, api)
    with open_websocket(stack, client.key) as websocket:
        send_turn(websocket, model)
        api.delete(f"/keys/{client.record['id']}").raise_for_status()
        assert get_error(send_turn(websocket, model)) == (401, "unauthenticated")
        with pytest.raises(ConnectionClosed):
            websocket.recv(timeout=30)


def test_pipelined_messages_are_answered_in_order_despite_errors(stack, api, start_model):
    model = start_model("One.", ScriptedResponse("Tw", is_stream_interrupted=True), "Three.")
    valid = {"type": "response.create", "model": model.name, "input": "Hello"}
    invalid = [[], {"type": "other"}, valid | {"background": True}, valid | {"input": 1}]
    with open_websocket(stack, api.key) as websocket:
        messages = ["{", *map(json.dumps, [*invalid, valid, valid, valid])]
        for message in messages:
            websocket.send(message)
        events = [receive_last_event(websocket) for _ in messages]

    assert [event["status"] for event in events[:5]] == [400] * 5
    statuses = [event["response"]["status"] for event in events[5:]]
    assert statuses == ["completed", "failed", "completed"]


def test_disconnect_cancels_the_running_call(stack, api, orders, start_model):
    handler = orders.default = HangingHandler()
    message = {"type": "response.create", "model": start_model(ORDERS_CALL).name, "input": "Hi"}
    with open_websocket(stack, api.key) as websocket:
        websocket.send(json.dumps(message | WITH_VALUES))
        assert handler.started.wait(30)
    assert handler.stopped.wait(30)


@pytest.mark.timing
def test_stopping_gateway_finishes_the_turn_in_flight(start_stack, start_model):
    stack, gate = start_stack(["gateway", "turns"]), threading.Event()
    model = start_model(ScriptedResponse("Late.", release_event=gate), on=stack)
    key = stack.create_client().key
    with open_websocket(stack, key) as busy, open_websocket(stack, key) as idle:
        busy.send(json.dumps({"type": "response.create", "model": model.name, "input": "Hi"}))
        wait_until(lambda: model.requests)
        os.kill(stack.get_pid("gateway"), signal.SIGTERM)
        with pytest.raises(ConnectionClosed, match="1012"):
            idle.recv(timeout=30)
        gate.set()
        assert receive_last_event(busy)["type"] == "response.completed"
        with pytest.raises(ConnectionClosed, match="1012"):
            busy.recv(timeout=30)
