"""POST /responses and its stored responses, through the official SDK."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema_rs
import openai
import pytest
from openai.types.responses import Response, ResponseItemList, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import REASONING_SIGNATURE, ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    WITH_ORDERS,
    create_record,
    parametrize_provider,
    parametrize_stream,
    parse_sse_events,
    post_turn,
)

OPEN_RESPONSES = Path(__file__).parents[4] / "shared/notes/openresponses-openapi-2026-04-24.json"
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
EVENTS = TypeAdapter(list[ResponseStreamEvent])


def create_response(openai_client, stream, **request):
    if not stream:
        raw = openai_client.responses.with_raw_response.create(**request)
        return Response.model_validate(raw.http_response.json())
    with openai_client.responses.stream(**request) as events:
        return events.get_final_response()


@parametrize_provider
@parametrize_stream
def test_a_turn_calls_the_tool_with_values_that_the_model_never_sees(
    openai_client, orders, start_model, provider, stream
):
    first = ScriptedResponse("Looking.", ORDERS_CALL.calls, reasoning="I need the orders.")
    model = start_model(first, "Order B-7 is open.", provider=provider)

    response = create_response(
        openai_client, stream, model=model.name, input="What is open?", **WITH_ORDERS
    )

    kinds = [item.type for item in response.output]
    assert kinds == ["reasoning", "message", "mcp_call", "message"]
    assert response.output[-1].content[0].text == "Order B-7 is open."
    assert json.loads(response.output[2].output) == {"orders": ["B-7"]}
    assert (response.status, response.usage.total_tokens) == ("completed", 36)
    [received] = orders.requests
    assert received.raw_path == "/v1/accounts/A-10442/orders?status=open"
    assert received.headers["Authorization"] == "Bearer fake-token-for-docs-0001"
    assert "B-7" in model.get_tool_results()[0]
    assert (
        "reasoning_content" if provider == "openai-chat" else REASONING_SIGNATURE
    ) in model.received_text
    assert not [word for word in (*VALUES, *VALUES.values()) if word in model.received_text]


def test_a_stream_has_one_lifecycle_over_all_rounds(api, orders, start_model):
    model = start_model(ScriptedResponse(calls=ORDERS_CALL.calls * 2), ORDERS_CALL, "Done.")
    response = post_turn(api, model, ORDERS, stream=True)

    events = parse_sse_events(response.text)
    EVENTS.validate_python(events)
    kinds = [event["type"].removeprefix("response.") for event in events]
    assert (kinds[0], kinds.count("created")) == ("created", 1)
    assert (kinds[-1], kinds.count("completed")) == ("completed", 1)
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    added = [
        event["output_index"] for event in events if event["type"].endswith("output_item.added")
    ]
    assert added == [0, 1, 2, 3]
    assert response.text.endswith("data: [DONE]\n\n")
    assert api.get(f"/responses/{events[0]['response']['id']}").json() == events[-1]["response"]


@pytest.mark.skipif(not OPEN_RESPONSES.exists(), reason="the Open Responses schema is not here")
@pytest.mark.parametrize(
    "model_response",
    [
        ScriptedResponse("Hello there.", [("weather", {"city": "Gent"})], reasoning="Let me see."),
        ScriptedResponse("Hello th", is_truncated=True),
        ScriptedResponse("Hello there.", is_stream_interrupted=True),
    ],
    ids=["completed", "incomplete", "failed"],
)
def test_events_match_open_responses_schema(api, start_model, model_response, request):
    document = json.loads(OPEN_RESPONSES.read_text())
    content = document["paths"]["/responses"]["post"]["responses"]["200"]["content"]
    schema = content["text/event-stream"]["schema"] | {"components": document["components"]}
    validator = jsonschema_rs.Draft202012Validator(schema)

    events = parse_sse_events(
        post_turn(api, start_model(model_response), WEATHER, stream=True).text
    )

    for event in events:
        validator.validate(event)
    assert not validator.is_valid({"type": "response.created"})
    assert events[-1]["type"] == f"response.{request.node.callspec.id}"


@parametrize_provider
def test_later_turn_inherits_history_but_not_variables(
    openai_client, orders, start_model, provider
):
    model = start_model(ORDERS_CALL, "One is open.", "It is B-7.", provider=provider)
    first = openai_client.responses.create(
        model=model.name, input="How many?", instructions="Be curt.", **WITH_ORDERS
    )
    follow_up = {"model": model.name, "input": "Which?", "previous_response_id": first.id}

    with pytest.raises(openai.BadRequestError, match="api__orders requires account_id"):
        create_response(openai_client, True, tools=[ORDERS], **follow_up)
    second = create_response(openai_client, True, **follow_up, **WITH_ORDERS)

    assert (second.output_text, second.previous_response_id) == ("It is B-7.", first.id)
    assert "B-7" in model.get_tool_results()[0]
    model_request = json.dumps(model.requests[-1])
    assert (
        model_request.index("How many?")
        < model_request.index("One is open.")
        < model_request.index("Which?")
    )
    assert "Be curt." not in model_request


@parametrize_provider
@parametrize_stream
@pytest.mark.parametrize("store", [True, False])
def test_client_tool_call_is_returned_to_client(
    openai_client, orders, start_model, provider, stream, store
):
    model_response = ScriptedResponse(
        calls=[*ORDERS_CALL.calls, ("weather", {"city": "Gent"})], reasoning="Both."
    )
    model = start_model(model_response, "Dry, and B-7.", provider=provider)
    request = WITH_ORDERS | {"model": model.name, "tools": [ORDERS, WEATHER], "store": store}
    question = [{"role": "user", "content": "Well?"}]

    first = create_response(openai_client, stream, input=question, **request)
    call = first.output[-1]
    result = [{"type": "function_call_output", "call_id": call.call_id, "output": "Dry"}]
    if store:
        second = create_response(
            openai_client, stream, input=result, previous_response_id=first.id, **request
        )
    else:
        second = create_response(
            openai_client, stream, input=question + first.output + result, **request
        )

    assert (call.type, json.loads(call.arguments)) == ("function_call", {"city": "Gent"})
    assert second.output_text == "Dry, and B-7."
    assert ["B-7" in model.get_tool_results()[0], model.get_tool_results()[1]] == [True, "Dry"]
    assert (
        "reasoning_content" if provider == "openai-chat" else REASONING_SIGNATURE
    ) in model.received_text
    assert len(orders.requests) == 1


def test_client_tool_call_requires_a_result(api, start_model):
    model = start_model(build_tool_call_response("weather"))
    first = post_turn(api, model, WEATHER).json()
    response = post_turn(api, model, WEATHER, previous_response_id=first["id"])
    assert (response.status_code, response.json()["error"]["param"]) == (400, "input")


def test_a_stored_response_is_read_listed_and_deleted(api, openai_client, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    messages = [{"role": "user", "content": f"Line {number}"} for number in range(5)]
    response = openai_client.responses.create(
        model=model.name, input=messages, metadata={"a": "b"}, **WITH_ORDERS
    )
    later = openai_client.responses.create(
        model=model.name, input="More", previous_response_id=response.id
    )

    assert openai_client.responses.retrieve(response.id) == response
    stored = api.get(f"/responses/{response.id}").text
    assert not [word for word in ("tool_variables", *VALUES.values()) if word in stored]
    ResponseItemList.model_validate(api.get(f"/responses/{response.id}/input_items").json())
    pages = openai_client.responses.input_items.list(response.id, limit=2, order="asc")
    assert [item.content[0].text for item in pages] == [message["content"] for message in messages]

    openai_client.responses.delete(response.id)
    with pytest.raises(openai.NotFoundError):
        openai_client.responses.retrieve(response.id)
    with pytest.raises(openai.BadRequestError, match="deleted or expired"):
        openai_client.responses.create(
            model=model.name, input="More", previous_response_id=later.id
        )


def test_store_false_persists_nothing(api, start_model, leaks):
    response = post_turn(
        api, start_model("Hi."), input=leaks.create_canary("question"), store=False
    )
    assert api.get(f"/responses/{response.json()['id']}").status_code == 404
    leaks.assert_no_leaks()


def test_no_response_expires_before_a_later_one_of_its_conversation(stack, api, start_model):
    model, ids = start_model("Hi."), [None]
    for _ in range(3):
        old = {"$set": {"created_at": datetime.now(UTC) - timedelta(days=29)}}
        stack.db.responses.update_many({"_id": {"$in": ids}}, old)
        ids.append(post_turn(api, model, previous_response_id=ids[-1]).json()["id"])

    *earlier, last = (stack.db.responses.find_one(id_)["created_at"] for id_ in ids[1:])
    assert min(earlier) >= last


def test_a_conversation_larger_than_a_database_document_is_stored(stack, api, start_model):
    model = start_model("y" * 5_000_000, "Yes.")
    first = post_turn(api, model, input="x" * 9_000_000).json()
    assert post_turn(api, model, previous_response_id=first["id"]).status_code == 200
    lengths = [len(message["content"]) for message in model.requests[-1]["messages"]]
    assert lengths == [9_000_000, 5_000_000, 5]
    part = stack.db.response_parts.find_one(f"{first['id']}/0")
    assert part["created_at"] == stack.db.responses.find_one(first["id"])["created_at"]


def test_response_is_owned_by_creating_key(stack, api, start_model):
    def create_client(*scopes):
        return stack.create_client(create_record(api, "keys", scopes=scopes)["key"])

    model, owner, other, reader = (
        start_model("Hi."),
        create_client("call"),
        create_client("call"),
        create_client("read"),
    )
    response_id = post_turn(owner, model).json()["id"]
    path = f"/responses/{response_id}"

    for unauthorized_client in other, stack.create_organization_client():
        assert unauthorized_client.get(path).status_code == 404
        assert unauthorized_client.get(f"{path}/input_items").status_code == 404
        assert unauthorized_client.delete(path).status_code == 404
        assert (
            post_turn(unauthorized_client, model, previous_response_id=response_id).status_code
            == 400
        )
    assert (reader.get(path).status_code, reader.delete(path).status_code) == (200, 403)
    assert post_turn(reader, model).status_code == 403
    assert owner.get(path).status_code == 200


@parametrize_provider
def test_settings_images_and_structured_output_reach_the_provider(
    openai_client, start_model, provider
):
    class City(BaseModel):
        name: str

    model = start_model('{"name": "Gent"}', provider=provider)
    image = {"type": "input_image", "image_url": "data:image/png;base64,UElYRUxT"}

    response = openai_client.responses.parse(
        model=model.name,
        input=[{"role": "user", "content": [image]}],
        text_format=City,
        temperature=0.25,
        max_output_tokens=321,
        reasoning={"effort": "high"},
    )

    assert response.output_parsed == City(name="Gent")
    assert model.requests[0]["temperature"] == 0.25
    assert all(
        part in model.received_text for part in ("UElYRUxT", '"json_schema"', ":321", '"high"')
    )


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        ({"truncation": "auto"}, "truncation"),
        ({"temperature": "hot"}, "temperature"),
        ({"stream": "yes"}, "stream"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"tools": [{"type": "tool"}]}, "tools[0].name"),
        ({"tools": [{"type": "tool", "name": "api__absent"}]}, "tools"),
        ({"tools": [WEATHER, WEATHER]}, "tools"),
        ({"tool_choice": {"type": "function", "name": "absent"}}, "tool_choice"),
        ({"input": []}, "input"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].image_url",
        ),
        ({"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]}, "input"),
        ({"model": "absent"}, "model"),
        ({"model": None}, "model"),
        ({"previous_response_id": "resp_absent"}, "previous_response_id"),
        ({"tool_variables": {"a": ["nested"]}}, "tool_variables"),
    ],
)
def test_invalid_or_unsupported_field_is_rejected_by_name(api, start_model, fields, param):
    model = start_model("Hi.")
    response = api.post("/responses", json={"model": model.name, "input": "Hello"} | fields)
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (
        400,
        "invalid_request_error",
        param,
    )
    assert model.requests == []
