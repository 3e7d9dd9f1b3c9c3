"""`background` with `stream`: the turn outlives its stream, which can be resumed."""

import threading

import openai
import pytest

from tests.harness import wait_until
from tests.harness.api import create_key_client
from tests.harness.fakes.provider_responses import ScriptedResponse
from tests.system.turns.common import ORDERS, ORDERS_CALL, WITH_ORDERS, parse_sse_events, post_turn

STREAMED = {"input": "Hello", "background": True, "stream": True}


def read_until_delta(stream):
    events = [next(stream)]
    while events[-1].type != "response.output_text.delta":
        events.append(next(stream))
    return events


def test_stream_is_resumed_after_a_disconnect(stack, api, openai_client, orders, start_model):
    gate = threading.Event()
    model = start_model(
        ORDERS_CALL, ScriptedResponse("B-7 is open.", release_event=gate), provider="anthropic"
    )
    responses = openai_client.responses

    with responses.create(model=model.name, **STREAMED, **WITH_ORDERS) as stream:
        events = read_until_delta(stream)
    response_id = events[0].response.id
    resumed = responses.retrieve(
        response_id, stream=True, starting_after=events[-1].sequence_number
    )
    gate.set()
    events += resumed

    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].response.status, events[-1].type) == ("queued", "response.completed")
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == responses.retrieve(response_id).output_text == "B-7 is open."
    assert list(responses.retrieve(response_id, stream=True)) == events
    assert len(orders.requests) == 1
    chunk_query = {"org": api.organization["name"]}
    assert stack.db.response_parts.count_documents(chunk_query)
    responses.delete(response_id)
    assert not stack.db.response_parts.count_documents(chunk_query)


def test_stream_ends_when_the_run_fails_or_is_cancelled(api, openai_client, orders, start_model):
    model = start_model(ScriptedResponse("Late", release_event=threading.Event()))
    failed = post_turn(api, model, ORDERS, values={"account_id": "A-1"}, **STREAMED)
    assert parse_sse_events(failed.text)[-1]["type"] == "response.failed"

    with openai_client.responses.create(model=model.name, **STREAMED) as stream:
        response_id = next(stream).response.id
        wait_until(lambda: model.requests)
        openai_client.responses.cancel(response_id)
        assert list(stream)[-1].response.status == "cancelled"


def test_only_the_owner_of_a_background_response_may_stream_it(stack, api, start_model):
    model = start_model("Hi.")
    response_id = parse_sse_events(post_turn(api, model, **STREAMED).text)[0]["response"]["id"]
    path = f"/responses/{response_id}?stream=true"

    assert create_key_client(stack, api, scopes=["call"]).get(path).status_code == 404
    assert api.get(path, headers={"Sidelane-End-User": "ben"}).status_code == 404
    assert api.get(path + "&starting_after=x").json()["error"]["param"] == "starting_after"
    foreground_id = post_turn(api, model).json()["id"]
    assert api.get(f"/responses/{foreground_id}?stream=true").status_code == 400


def test_revocation_ends_the_stream(stack, api, openai_client, start_model):
    model = start_model(ScriptedResponse("Late", release_event=threading.Event()))
    response_id = post_turn(api, model, background=True).json()["id"]
    reader = create_key_client(stack, api, scopes=["read"])

    stream = openai_client.with_options(api_key=reader.key).responses.retrieve(
        response_id, stream=True
    )
    api.delete(f"/keys/{reader.record['id']}").raise_for_status()

    with pytest.raises(openai.APIError, match="revoked"):
        list(stream)
    openai_client.responses.cancel(response_id)
