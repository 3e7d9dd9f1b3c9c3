"""`/chat/completions` through the official SDK, and the other ways to name tools."""

import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.harness.fakes.model import build_tool_call_response
from tests.harness.fakes.provider_responses import REASONING_SIGNATURE, ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    WITH_ORDERS,
    create_record,
    declare_stock,
    get_mcp_calls,
    parametrize_provider,
    parametrize_stream,
    post_turn,
)

QUESTION = [{"role": "user", "content": "Hello"}]
WEATHER = {"type": "function", "function": {"name": "weather"}}


def create_completion(client, stream, **parameters):
    if not stream:
        return ChatCompletion.model_validate(client.chat.completions.create(**parameters).to_dict())
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    options = {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in client.chat.completions.create(**parameters, **options):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk.to_dict()))
    return state.current_completion_snapshot


@parametrize_provider
@parametrize_stream
def test_server_tools_run_and_returned_message_restores_their_results(
    openai_client, orders, start_model, provider, stream
):
    model = start_model(ScriptedResponse("Looking.", ORDERS_CALL.calls), "Done.", provider=provider)
    parameters = {"model": model.name, **WITH_ORDERS}

    completion = create_completion(openai_client, stream, messages=QUESTION, **parameters)

    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Looking.\n\nDone.", "stop")
    assert not choice.message.tool_calls
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (22, 14)
    assert VALUES["account_id"] in orders.requests[0].path
    messages = [*QUESTION, choice.message, *QUESTION]
    create_completion(openai_client, stream, messages=messages, **parameters)
    assert ["B-7" in result for result in model.get_tool_results()] == [True]
    assert json.dumps(model.requests[-1]).count("Looking.") == 1


@parametrize_provider
@parametrize_stream
def test_client_that_keeps_only_standard_fields_loses_no_state(
    openai_client, orders, start_model, provider, stream
):
    calls = [("weather", {"city": "Graz"}), *ORDERS_CALL.calls]
    model = start_model(ScriptedResponse(calls=calls, reasoning="Hm."), "Done.", provider=provider)
    parameters = WITH_ORDERS | {"model": model.name, "tools": [ORDERS, WEATHER]}

    [choice] = create_completion(openai_client, stream, messages=QUESTION, **parameters).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    function = {"name": "weather", "arguments": '{"city": "Lyon"}'}
    messages = [
        *QUESTION,
        {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]},
        {"role": "tool", "tool_call_id": call.id, "content": "Sunny"},
    ]
    create_completion(openai_client, stream, messages=messages, **parameters)

    orders_result, weather_result = model.get_tool_results()
    assert ("B-7" in orders_result, weather_result, len(orders.requests)) == (True, "Sunny", 1)
    request_json = json.dumps(model.requests[-1])
    assert ("Hm." if provider == "openai-chat" else REASONING_SIGNATURE) in request_json
    assert "Lyon" in request_json and "Graz" not in request_json
    assert "sidelane" not in request_json


def test_edited_content_replaces_text_of_transcript(openai_client, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    parameters = {"model": model.name, **WITH_ORDERS}
    [choice] = create_completion(openai_client, False, messages=QUESTION, **parameters).choices
    messages = [*QUESTION, choice.message.to_dict() | {"content": "Edited."}, *QUESTION]
    create_completion(openai_client, False, messages=messages, **parameters)
    assert [message["content"] for message in model.requests[-1]["messages"][3:]] == [
        "Edited.",
        "Hello",
    ]


def test_token_limit_and_interrupted_stream_are_reported(openai_client, start_model):
    model = start_model(
        ScriptedResponse("Half", is_truncated=True),
        ScriptedResponse("Half of an answer", is_stream_interrupted=True),
    )
    parameters = {"model": model.name, "messages": QUESTION}
    assert create_completion(openai_client, True, **parameters).choices[0].finish_reason == "length"
    with pytest.raises(openai.APIError, match="interrupted"):
        create_completion(openai_client, True, **parameters)


def test_log_probabilities_are_returned(openai_client, start_model):
    logprobs = [{"token": "Hi", "logprob": -0.5, "bytes": None, "top_logprobs": []}]
    choice = {"message": {"content": "Hi"}, "logprobs": {"content": logprobs}}
    model = start_model()
    model.server.on(
        "/chat/completions", lambda _: {"choices": [choice | {"finish_reason": "stop"}]}
    )
    completion = create_completion(
        openai_client, False, model=model.name, messages=QUESTION, logprobs=True
    )
    assert completion.choices[0].logprobs.content[0].logprob == -0.5


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"tools": [ORDERS]}, "tool_variables.account_id"),
        ({"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]}, "messages"),
        ({"messages": [{"role": "assistant", "sidelane_transcript": "corrupt"}]}, "input"),
    ],
)
def test_invalid_field_is_rejected_by_name(api, orders, start_model, fields, param):
    model = start_model("Hi.")
    body = {"model": model.name, "messages": QUESTION} | fields
    response = api.post("/chat/completions", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert model.requests == []


def test_agent_name_is_accepted_as_model(api, openai_client, orders, start_model):
    model = start_model(ORDERS_CALL, "Done.")
    create_record(api, "agents", name="clerk", model=model.name, tools=[ORDERS])
    completion = openai_client.chat.completions.create(
        model="clerk", messages=QUESTION, extra_body={"tool_variables": VALUES}
    )
    assert (completion.choices[0].message.content, len(orders.requests)) == ("Done.", 1)


def test_mcp_tool_names_a_toolset(api, orders, start_model):
    declare_stock(api, orders)
    create_record(api, "toolsets", name="shop", tools=["api__*"])
    model = start_model(build_tool_call_response("api__stock"), "Done.")
    tool = {"type": "mcp", "server_label": "shop", "require_approval": "never"}
    by_url = tool | {"server_label": "other", "server_url": f"{orders.url}/toolsets/shop/mcp"}

    response = post_turn(api, model, by_url | {"allowed_tools": ["api__orders"]})

    assert model.get_tool_names() == ["api__orders"]
    assert (get_mcp_calls(response)[0]["status"], orders.requests) == ("failed", [])
    post_turn(api, model, tool, values=VALUES | {"region": "eu"}).raise_for_status()
    assert sorted(model.get_tool_names(-1)) == ["api__orders", "api__stock"]
    for fields in ({"server_url": orders.url}, {"headers": {"a": "b"}}, {"server_label": "none"}):
        assert post_turn(api, model, by_url | {"server_url": None} | fields).status_code == 400


@parametrize_provider
def test_token_count_includes_server_tools_and_needs_no_variables(
    anthropic_client, orders, start_model, provider
):
    model = start_model(provider=provider)
    model.server.default = lambda request: {"input_tokens": len(request.body)}

    def count_tokens(*tools):
        parameters = {"model": model.name, "messages": QUESTION, "tools": tools}
        return anthropic_client.messages.count_tokens(**parameters).input_tokens

    assert 0 < count_tokens() < count_tokens(ORDERS)
    assert len(model.requests) == (0 if provider == "openai-chat" else 2)
    assert not any("max_tokens" in request for request in model.requests)


def test_schedule_protects_agent_and_toolset_that_it_names(api, start_model):
    create_record(api, "agents", name="clerk", model=start_model("Hi.").name)
    create_record(api, "toolsets", name="shop", tools=["*"])
    tools = [{"type": "mcp", "server_label": "shop"}]
    request = {"model": "clerk", "input": "Hello", "tools": tools}
    schedule = {"name": "yearly", "cron": "0 0 1 1 *", "request": request}
    create_record(api, "schedules", **schedule)
    for path in ("/agents/clerk", "/toolsets/shop"):
        assert "schedules/yearly" in api.delete(path).text
