"""Only a known success reason makes a model response complete."""

from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus

from sidelane_core.errors import ServiceError
from sidelane_turns.conversation import SUCCESSFUL_STOPS, TokenUsage, UsageUpdate
from tests.harness.fakes.provider_responses import ENCODERS, ScriptedResponse
from tests.unit.turns.test_providers import ADAPTERS, read_stream

pytestmark = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])

UNKNOWN_REASONS = {"abort", "repetition", "error", "insufficient_system_resource", "future_reason"}


def read_finish(provider, streamed, body, events):
    parsed_events = (
        read_stream(provider, events) if streamed else list(ADAPTERS[provider].parse_response(body))
    )
    return parsed_events[-1]


def select_successful_reasons(provider, streamed, reasons):
    responses = {
        reason: ENCODERS[provider](ScriptedResponse("Hi", stop_reason=reason)) for reason in reasons
    }
    return {
        reason
        for reason, response in responses.items()
        if read_finish(provider, streamed, *response).stop in SUCCESSFUL_STOPS
    }


def test_anthropic_success_reasons(streamed):
    reasons = {*get_args(BetaStopReason), *UNKNOWN_REASONS}
    expected = {"end_turn", "tool_use", "stop_sequence"}
    assert select_successful_reasons("anthropic", streamed, reasons) == expected


def test_chat_success_reasons_include_those_of_compatible_servers(streamed):
    compatible = {"eos", "eos_token", "stop_sequence", "end_turn", "tool_use", "STOP"}
    official = get_args(Choice.model_fields["finish_reason"].annotation)
    reasons = {*official, *compatible, *UNKNOWN_REASONS, "model_length"}
    expected = {"stop", "tool_calls", "function_call", *compatible}
    assert select_successful_reasons("openai-chat", streamed, reasons) == expected


@pytest.mark.parametrize("status", [*get_args(ResponseStatus), "future_status"])
def test_only_a_completed_response_is_successful(streamed, status):
    body, events = ENCODERS["openai-responses"](ScriptedResponse("Hi"))
    body["status"] = status
    expected = {"completed": "done", "incomplete": "length"}.get(status, "failed")
    assert read_finish("openai-responses", streamed, body, events).stop == expected


def test_a_completed_response_with_an_incomplete_call_is_not_successful(streamed):
    body, events = ENCODERS["openai-responses"](ScriptedResponse(calls=[("pay", {})]))
    body["output"][0]["status"] = "incomplete"
    assert read_finish("openai-responses", streamed, body, events).stop == "length"


def test_a_missing_reason_is_not_successful(streamed):
    body, events = ENCODERS["anthropic"](ScriptedResponse("Hi"))
    body["stop_reason"] = events[-2]["delta"]["stop_reason"] = None
    assert read_finish("anthropic", streamed, body, events).stop == "failed"

    body, events = ENCODERS["openai-responses"](ScriptedResponse("Hi"))
    body["status"], events[-1]["type"] = None, "response.failed"
    assert read_finish("openai-responses", streamed, body, events).stop == "failed"

    body, events = ENCODERS["openai-chat"](ScriptedResponse("Hi"))
    body["choices"][0]["finish_reason"] = events[-2]["choices"][0]["finish_reason"] = None
    last_event = read_finish("openai-chat", streamed, body, events)
    assert isinstance(last_event, UsageUpdate) if streamed else last_event.stop == "failed"


def test_a_later_chunk_does_not_override_a_failure(streamed):
    body, events = ENCODERS["openai-chat"](ScriptedResponse("Hi", stop_reason="error"))
    events.append({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    assert read_finish("openai-chat", streamed, body, events).failure_reason == "error"


def test_a_free_text_reason_is_not_quoted(streamed):
    response = ENCODERS["openai-chat"](ScriptedResponse("Hi", stop_reason="bad key sk-123"))
    finish = read_finish("openai-chat", streamed, *response)
    assert (finish.stop, finish.failure_reason) == ("failed", None)


def test_a_failed_response_reports_its_usage_before_its_error(streamed):
    body, events = ENCODERS["openai-responses"](ScriptedResponse("Hi"))
    body |= {"status": "failed", "error": {"message": "Overloaded"}}
    adapter = ADAPTERS["openai-responses"]
    parsed_events = (
        adapter.create_stream_parser()(events[-1]) if streamed else adapter.parse_response(body)
    )
    assert next(parsed_events) == UsageUpdate(TokenUsage(input=11, output=7, cached=3))
    with pytest.raises(ServiceError, match="Overloaded"):
        next(parsed_events)
