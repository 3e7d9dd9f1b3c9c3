"""Every request field of the installed SDKs is forwarded, handled or rejected on purpose."""

import json

import pytest
from anthropic.types import beta, message_create_params
from openai.types import chat, responses, shared_params
from pydantic import BaseModel

from sidelane_core.errors import ServiceError
from sidelane_turns.api import chat_request, messages_request, openai_fields, responses_request
from sidelane_turns.api.parsing import parse_body
from tests.unit.turns.test_providers import build_request

QUESTION = [{"role": "user", "content": "Hello"}]
OBJECT = {"key": "value"}
OPENAI_SAMPLES = {
    "frequency_penalty": 0.5,
    "presence_penalty": 0.5,
    "temperature": 0.5,
    "top_p": 0.5,
    "top_logprobs": 3,
    "parallel_tool_calls": False,
    "moderation": OBJECT,
    "prompt_cache_key": "key",
    "prompt_cache_options": {"ttl": "30m"},
    "prompt_cache_retention": "24h",
    "safety_identifier": "someone",
    "service_tier": "fast",
    "user": "someone",
}
# For each provider: the body, its SDK types, a minimal request, the fields that Sidelane itself
# implements, and a sample of each field that is forwarded.
APIS = {
    "openai-responses": (
        responses_request.ResponsesBody,
        [responses.response_create_params.ResponseCreateParamsStreaming],
        {"input": QUESTION},
        """model input instructions stream stream_options background store metadata
        previous_response_id max_tool_calls""",
        OPENAI_SAMPLES
        | dict.fromkeys(("access_programs", "image", "storage_routing"), OBJECT)
        | {
            "context_management": [{"type": "compaction"}],
            "include": ["message.output_text.logprobs"],
            "max_output_tokens": 99,
            "reasoning": {"effort": "low", "summary": "auto", "context": "all_turns"}
            | {"mode": "pro", "generate_summary": "auto", "experimental": OBJECT},
            "text": {"verbosity": "low", "format": {"type": "json_object"}},
            "tool_choice": "required",
            "tools": [
                {"type": "function", "name": "a", "parameters": {"type": "object"}, "strict": True}
                | {"async": True, "allowed_callers": ["direct"], "defer_loading": False}
                | {"output_schema": OBJECT}
            ],
            "truncation": "auto",
        },
    ),
    "openai-chat": (
        chat_request.ChatCompletionBody,
        [chat.completion_create_params.CompletionCreateParamsStreaming],
        {"messages": QUESTION},
        "model messages stream stream_options max_tokens n modalities",
        OPENAI_SAMPLES
        | {
            "logit_bias": {"7": -100},
            "logprobs": True,
            "max_completion_tokens": 99,
            "metadata": OBJECT,
            "prediction": OBJECT,
            "reasoning_effort": "low",
            "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
            "seed": 0,
            "stop": ["end"],
            "store": True,
            "tool_choice": {"type": "function", "function": {"name": "a"}},
            "tools": [
                {"type": "function", "function": {"name": "a", "parameters": {"type": "object"}}}
            ],
            "verbosity": "low",
        },
    ),
    "anthropic": (
        messages_request.MessagesBody,
        [
            message_create_params.MessageCreateParamsStreaming,
            beta.message_create_params.MessageCreateParamsStreaming,
            beta.message_count_tokens_params.MessageCountTokensParams,
        ],
        {"messages": QUESTION, "max_tokens": 9},
        "model messages stream betas",
        dict.fromkeys(("cache_control", "context_management", "diagnostics"), OBJECT)
        | {
            "inference_geo": "us",
            "max_tokens": 0,
            "metadata": {"user_id": "someone"},
            "output_config": {"effort": "low", "task_budget": OBJECT},
            "server_timeout_minutes": 15,
            "service_tier": "standard_only",
            "speed": "fast",
            "stop_sequences": ["end"],
            "system": [{"type": "text", "text": "Be brief."}],
            "thinking": {"type": "enabled", "budget_tokens": 2000, "block_binding": OBJECT},
            "tool_choice": {"type": "any"},
            "tools": [
                {"name": "a", "input_schema": {"type": "object"}, "input_examples": [OBJECT]}
                | {"eager_input_streaming": True, "defer_loading": False}
                | {"allowed_callers": ["direct"]}
            ],
        },
    ),
}
parametrize_provider = pytest.mark.parametrize("provider", APIS)


def get_sdk_fields(*sdk_types):
    return {name for sdk_type in sdk_types for name in sdk_type.__annotations__}


@parametrize_provider
def test_each_sdk_field_is_forwarded_implemented_or_rejected_with_reason(provider):
    body_type, sdk_types, minimal_body, implemented_fields, samples = APIS[provider]

    prompt = parse_body(body_type, minimal_body | samples).build_turn_request().prompt
    provider_body = build_request(provider, prompt)

    assert {name: provider_body.get(name) for name in samples} == samples
    assert set(implemented_fields.split()) <= body_type.model_fields.keys()
    for name in get_sdk_fields(*sdk_types) - samples.keys() - set(implemented_fields.split()):
        with pytest.raises(ServiceError, match=rf"does not support {name}: \w"):
            parse_body(body_type, minimal_body | {name: "value"})


@pytest.mark.parametrize(
    ("model", "sdk_type"),
    [
        (responses_request._ReasoningSettings, shared_params.Reasoning),
        (responses_request._TextSettings, responses.ResponseTextConfigParam),
        (responses_request._Function, responses.FunctionToolParam),
        (responses_request._StreamOptions, responses.response_create_params.StreamOptions),
        (openai_fields.McpTool, responses.tool_param.Mcp),
        (openai_fields.FunctionFields, shared_params.FunctionDefinition),
        (chat_request._StreamOptions, chat.ChatCompletionStreamOptionsParam),
        (messages_request._ClientTool, beta.BetaToolParam),
        (messages_request._OutputConfig, beta.BetaOutputConfigParam),
        (messages_request._Metadata, beta.BetaMetadataParam),
        (messages_request._ThinkingSettings, beta.BetaThinkingConfigEnabledParam),
        (messages_request._ThinkingSettings, beta.BetaThinkingConfigAdaptiveParam),
    ],
)
def test_each_nested_sdk_field_is_declared(model: type[BaseModel], sdk_type):
    declared_fields = {field.alias or name for name, field in model.model_fields.items()}
    assert get_sdk_fields(sdk_type) <= declared_fields


@parametrize_provider
def test_unknown_field_is_rejected_without_its_value(provider):
    body_type, _, minimal_body, _, _ = APIS[provider]
    with pytest.raises(ServiceError) as exc_info:
        parse_body(body_type, minimal_body | {"tool_variable": {"token": "hidden"}})
    assert exc_info.value.message == "Sidelane does not support tool_variable."


def test_native_field_is_rejected_for_another_api_and_native_tool_hint_is_omitted():
    body = {"messages": QUESTION, "max_tokens": 9}
    tool = {"name": "a", "input_schema": {}, "eager_input_streaming": True}

    def build_responses_request(**fields):
        request = parse_body(messages_request.MessagesBody, body | fields).build_turn_request()
        return build_request("openai-responses", request.prompt)

    assert "eager" not in json.dumps(build_responses_request(tools=[tool], betas=["beta"]))
    with pytest.raises(ServiceError) as exc_info:
        build_responses_request(context_management=OBJECT)
    assert exc_info.value.field == "context_management"
