"""Each provider adapter against its official SDK's types."""

import functools
import json

import anthropic.types
import jsonschema_rs
import openai.types.chat
import openai.types.responses
import pytest
from pydantic import TypeAdapter

from sidelane_core.errors import ServiceError
from sidelane_turns.conversation import (
    BlockEnd,
    ChatMessage,
    Delta,
    Finish,
    FunctionDefinition,
    Media,
    ModelToolCall,
    ModelToolResult,
    Prompt,
    Reasoning,
    Text,
    TokenUsage,
    ToolChoice,
)
from sidelane_turns.providers.anthropic import ANTHROPIC
from sidelane_turns.providers.openai_chat import OPENAI_CHAT
from sidelane_turns.providers.openai_responses import OPENAI_RESPONSES
from tests.harness.fakes.provider_responses import ENCODERS, REASONING_SIGNATURE, ScriptedResponse

ADAPTERS = {
    "openai-chat": OPENAI_CHAT,
    "openai-responses": OPENAI_RESPONSES,
    "anthropic": ANTHROPIC,
}
SDK = {
    "openai-chat": (
        openai.types.chat.completion_create_params.CompletionCreateParamsStreaming,
        openai.types.chat.ChatCompletion,
        openai.types.chat.ChatCompletionChunk,
    ),
    "openai-responses": (
        openai.types.responses.response_create_params.ResponseCreateParamsStreaming,
        openai.types.responses.Response,
        openai.types.responses.ResponseStreamEvent,
    ),
    "anthropic": (
        anthropic.types.message_create_params.MessageCreateParamsStreaming,
        anthropic.types.Message,
        anthropic.types.RawMessageStreamEvent,
    ),
}
PIXEL = "data:image/png;base64,AAAA"
SCHEMA = {"type": "object", "properties": {"status": {"type": "string"}}}
CONVERSATION = [
    ChatMessage("system", [Text("Be brief.", cache={"type": "ephemeral"})]),
    ChatMessage("developer", [Text("Use tools.")]),
    ChatMessage(
        "user", [Text("Look."), Media("image", PIXEL), Media("image", "https://a.example/b.png")]
    ),
    ChatMessage("user", [Media("file", "data:application/pdf;base64,AAAA", filename="a.pdf")]),
    Reasoning("Thought.", "anthropic:signed"),
    Reasoning("", "anthropic-redacted:hidden"),
    Reasoning("Thought.", "openai:rs_1:encrypted"),
    ChatMessage("assistant", [Text("Looking.")]),
    ModelToolCall("call_1", "mcp__crm__a.b", '{"status": "open"}'),
    ModelToolCall("functions.orders:2", "api__orders", "{broken"),
    ModelToolResult("call_1", [Text("A chart."), Media("image", PIXEL)]),
    ModelToolResult("functions.orders:2", [Text("No.")], is_error=True),
]
SETTINGS = {
    "max_output_tokens": 100,
    "parallel_tool_calls": False,
    "reasoning.effort": "low",
    "service_tier": "default",
    "user": "someone",
    "text.format": {"type": "json_schema", "name": "out", "schema": SCHEMA, "strict": True},
}
parametrize_provider = pytest.mark.parametrize("provider", ADAPTERS)


@functools.cache
def build_request_validator(provider):
    """Use a closed JSON Schema, because pydantic checks an Iterable lazily and allows extras."""
    schema = TypeAdapter(SDK[provider][0]).json_schema()
    for definition in [schema, *schema["$defs"].values()]:
        definition.setdefault("additionalProperties", False)
    return jsonschema_rs.validator_for(schema)


def build_request(provider, prompt, base_url="https://api.openai.com/v1"):
    return ADAPTERS[provider].build_request(prompt, base_url, True)


def read_stream(provider, events):
    reader = ADAPTERS[provider].create_stream_parser()
    return [model_event for event in [*events, {}] for model_event in reader(event)]


@parametrize_provider
@pytest.mark.parametrize(
    "choice",
    [ToolChoice(), ToolChoice("none"), ToolChoice("required"), ToolChoice("required", "a.b")],
)
def test_request_matches_official_sdk_types(provider, choice):
    functions = [
        FunctionDefinition("a.b", "Does it.", SCHEMA),
        FunctionDefinition("own", None, SCHEMA, strict=True),
    ]
    body = build_request(provider, Prompt(CONVERSATION, functions, choice, SETTINGS)) | {
        "model": "m"
    }

    build_request_validator(provider).validate(body)
    assert not build_request_validator(provider).is_valid(body | {"misspelt": 1})
    assert "a.b" not in json.dumps(body)


@pytest.mark.parametrize(
    ("provider", "signatures"),
    [
        ("openai-chat", set()),
        ("openai-responses", {"encrypted"}),
        ("anthropic", {"signed", "hidden"}),
    ],
)
def test_reasoning_is_resent_only_to_originating_provider(provider, signatures):
    request_json = json.dumps(build_request(provider, Prompt(CONVERSATION)))
    assert {
        signature
        for signature in ("signed", "hidden", "encrypted")
        if f'"{signature}"' in request_json
    } == signatures


@pytest.mark.parametrize(
    ("provider", "setting", "value"),
    [
        ("openai-chat", "thinking", {"type": "adaptive"}),
        ("openai-chat", "truncation", "auto"),
        ("openai-chat", "reasoning.summary", "detailed"),
        ("openai-responses", "top_k", 5),
        ("openai-responses", "stop_sequences", ["end"]),
        ("anthropic", "presence_penalty", 0.5),
        ("anthropic", "text.format", {"type": "json_object"}),
        ("anthropic", "reasoning.effort", "minimal"),
        ("anthropic", "service_tier", "flex"),
    ],
)
def test_unsupported_setting_is_rejected_by_name(provider, setting, value):
    with pytest.raises(ServiceError) as exc_info:
        build_request(provider, Prompt(CONVERSATION, settings={setting: value}))
    assert exc_info.value.field == setting


@pytest.mark.parametrize(
    ("base_url", "field"),
    [
        ("https://api.openai.com/v1", "max_completion_tokens"),
        ("http://ollama:11434/v1", "max_tokens"),
    ],
)
def test_token_limit_field_name_depends_on_host(base_url, field):
    assert (
        build_request("openai-chat", Prompt([], settings={"max_output_tokens": 9}), base_url)[field]
        == 9
    )


@parametrize_provider
@pytest.mark.parametrize("streamed", [False, True])
def test_sdk_valid_response_is_fully_parsed(provider, streamed):
    model_response = ScriptedResponse(
        "Héllo there", [("a", {"n": 1}), ("b", {})], reasoning="Let me think"
    )
    body, events = ENCODERS[provider](model_response)
    SDK[provider][1].model_validate(body)
    TypeAdapter(list[SDK[provider][2]]).validate_python(events)

    parsed_events = (
        read_stream(provider, events) if streamed else list(ADAPTERS[provider].parse_response(body))
    )

    def join_deltas(kind):
        return "".join(
            event.text for event in parsed_events if isinstance(event, Delta) and event.kind == kind
        )

    calls = [
        (event.name, json.loads(event.arguments))
        for event in parsed_events
        if isinstance(event, ModelToolCall)
    ]
    [signature] = [
        event.signature
        for event in parsed_events
        if isinstance(event, BlockEnd) and event.signature
    ]
    assert (join_deltas("text"), join_deltas("reasoning")) == (
        model_response.text,
        model_response.reasoning,
    )
    assert calls == model_response.calls
    assert signature.endswith(
        "reasoning_content" if provider == "openai-chat" else REASONING_SIGNATURE
    )
    assert parsed_events[-1] == Finish("done", TokenUsage(input=11, output=7, cached=3))


@parametrize_provider
def test_interrupted_stream_has_no_finish(provider):
    _, events = ENCODERS[provider](ScriptedResponse("Half an answer"))
    assert not any(isinstance(event, Finish) for event in read_stream(provider, events[:-2]))


@parametrize_provider
def test_an_error_inside_a_stream_is_raised(provider):
    with pytest.raises(ServiceError, match="Overloaded"):
        read_stream(provider, [{"type": "error", "error": {"message": "Overloaded"}}])


@pytest.mark.parametrize(
    "identifiers",
    [({"index": 0, "id": "x"}, {"index": 0, "id": "y"}), ({}, {})],
    ids=["zeros", "none"],
)
def test_calls_without_distinct_indexes_are_not_merged(identifiers):
    calls = [
        identifier | {"function": {"name": "a", "arguments": {"n": 1}}}
        for identifier in identifiers
    ]
    chunk = {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}
    parsed_events = read_stream("openai-chat", [chunk])
    assert [event.arguments for event in parsed_events if isinstance(event, ModelToolCall)] == [
        '{"n":1}'
    ] * 2
