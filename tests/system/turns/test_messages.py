"""POST /messages, through the official SDK."""

import json

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from pydantic import TypeAdapter

from tests.harness.fakes.provider_responses import REASONING_SIGNATURE, ScriptedResponse
from tests.system.turns.common import (
    ORDERS,
    ORDERS_CALL,
    VALUES,
    WITH_ORDERS,
    parametrize_provider,
    parametrize_stream,
    parse_sse_events,
)

QUESTION = [{"role": "user", "content": "What is open?"}]
WEATHER = {"name": "weather", "input_schema": {"type": "object"}}

# The SDK's stable types lack the blocks of server-run tools, and warn as they pass them on.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


def create_message(messages, /, stream, **request):
    request = {"max_tokens": 2000, "messages": QUESTION} | request
    if not stream:
        return messages.create(**request)
    with messages.stream(**request) as events:
        return events.get_final_message()


@parametrize_provider
@parametrize_stream
@pytest.mark.parametrize("beta", [False, True], ids=["stable", "beta"])
def test_turn_with_tools_can_be_resent_and_continued(
    anthropic_client, orders, start_model, provider, stream, beta
):
    model_response = ScriptedResponse(
        "Looking.", [*ORDERS_CALL.calls, ("weather", {"city": "Gent"})], "Both."
    )
    model = start_model(model_response, "Dry, and B-7.", provider=provider)
    messages = anthropic_client.beta.messages if beta else anthropic_client.messages
    request = WITH_ORDERS | {"model": model.name, "tools": [ORDERS, WEATHER], "system": "Be curt."}

    first = create_message(messages, stream, **request)
    _, _, server_call, client_call, result = first.content
    tool_result = {"type": "tool_result", "tool_use_id": client_call.id, "content": "Dry"}
    follow_up = [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [tool_result]},
    ]
    second = create_message(messages, stream, messages=QUESTION + follow_up, **request)

    kinds = [block.type for block in first.content]
    assert kinds == ["thinking", "text", "mcp_tool_use", "tool_use", "mcp_tool_result"]
    assert (server_call.input, client_call.input) == ({"status": "open"}, {"city": "Gent"})
    assert (first.stop_reason, result.tool_use_id) == ("tool_use", server_call.id)
    assert (second.stop_reason, second.content[0].text) == ("end_turn", "Dry, and B-7.")
    assert (second.usage.input_tokens, second.usage.cache_read_input_tokens) == (8, 3)
    assert ["B-7" in model.get_tool_results()[0], model.get_tool_results()[1]] == [True, "Dry"]
    assert (
        "reasoning_content" if provider == "openai-chat" else REASONING_SIGNATURE
    ) in model.received_text
    assert "Be curt." in model.received_text
    assert [upstream_request.path for upstream_request in orders.requests] == [
        "/v1/accounts/A-10442/orders"
    ]
    assert not [value for value in VALUES.values() if value in model.received_text]


@pytest.mark.parametrize(
    ("script", "message", "event"),
    [
        ([ScriptedResponse("Hi.", [("weather", {})], "Hm.")], Message, RawMessageStreamEvent),
        ([ORDERS_CALL, "Done."], BetaMessage, BetaRawMessageStreamEvent),
    ],
    ids=["client-tool", "server-tool"],
)
def test_responses_and_events_match_sdk_types(api, orders, start_model, script, message, event):
    body = {"max_tokens": 99, "messages": QUESTION, "tools": [ORDERS, WEATHER]}
    body |= {"model": start_model(*script, *script).name, "tool_variables": VALUES}

    content = message.model_validate(api.post("/messages", json=body).json()).content
    events = parse_sse_events(api.post("/v1/messages", json=body | {"stream": True}).text)

    TypeAdapter(list[event]).validate_python(events)
    starts = [
        sse_event["index"] for sse_event in events if sse_event["type"] == "content_block_start"
    ]
    assert starts == list(range(len(content)))
    outer = [sse_event["type"] for sse_event in events if sse_event["type"].startswith("message")]
    assert outer == ["message_start", "message_delta", "message_stop"]


def test_completed_turn_is_resent_as_alternating_rounds(anthropic_client, orders, start_model):
    model = start_model(ORDERS_CALL, "One.", "B-7.", provider="anthropic")
    first = create_message(anthropic_client.messages, False, model=model.name, **WITH_ORDERS)
    follow_up = [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": "Which?"},
    ]
    create_message(
        anthropic_client.messages,
        False,
        model=model.name,
        messages=QUESTION + follow_up,
        **WITH_ORDERS,
    )

    rounds = [
        (message["role"], message["content"][0]["type"])
        for message in model.requests[-1]["messages"]
    ]
    assert rounds == [
        ("user", "text"),
        ("assistant", "tool_use"),
        ("user", "tool_result"),
        ("assistant", "text"),
        ("user", "text"),
    ]


def test_anthropic_settings_pass_through_unchanged(anthropic_client, start_model):
    model = start_model(ScriptedResponse("Cut", is_truncated=True), provider="anthropic")
    image = {"type": "base64", "media_type": "image/png", "data": "UElYRUxT"}
    settings = {
        "system": [{"type": "text", "text": "Long.", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": [{"type": "image", "source": image}]}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "stop_sequences": ["END"],
        "tools": [WEATHER],
        "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {}}},
        "metadata": {"user_id": "someone"},
        "service_tier": "standard_only",
        "max_tokens": 2000,
    }
    assert (
        create_message(anthropic_client.messages, False, model=model.name, **settings).stop_reason
        == "max_tokens"
    )
    assert model.requests == [settings | {"model": model.name}]


@pytest.mark.parametrize(
    ("fields", "expected_prefix"),
    [
        (
            {"tools": [ORDERS], "tool_variables": {"account_id": "A-1"}},
            "tool_variables.customer_token: api__orders requires customer_token.",
        ),
        ({"thinking": {"type": "adaptive"}}, "thinking: "),
        ({"container": "c"}, "container: "),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]: "),
        (
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages[0].content[0].text: ",
        ),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": 1}]}]},
            "messages[0].content[0].text: ",
        ),
    ],
)
def test_rejection_uses_anthropic_error_format(
    anthropic_client, orders, start_model, fields, expected_prefix
):
    model = start_model("Hi.")
    with pytest.raises(anthropic.BadRequestError) as exc_info:
        create_message(anthropic_client.messages, True, model=model.name, extra_body=fields)
    body = exc_info.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert body["error"]["message"].startswith(expected_prefix), json.dumps(body)
    assert model.requests == []
