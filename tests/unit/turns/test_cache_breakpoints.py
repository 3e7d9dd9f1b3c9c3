"""A content part's cache breakpoint goes to the provider that defines it."""

import json

import pytest

from sidelane_turns.api.chat_request import ChatCompletionBody
from sidelane_turns.api.parsing import parse_body
from sidelane_turns.api.responses_request import ResponsesBody
from tests.unit.turns.test_providers import build_request

BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit", "ttl": "12h"}}
DATA_URL = "data:application/pdf;base64,AA=="


def test_chat_breakpoints_are_forwarded_unchanged():
    text = {"type": "text", "text": "Hello"} | BREAKPOINT
    image = {"type": "image_url", "image_url": {"url": DATA_URL}} | BREAKPOINT
    file = {"type": "file", "file": {"file_data": DATA_URL, "filename": "a"}} | BREAKPOINT
    call = {"id": "1", "type": "function", "function": {"name": "a", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": [text, {"type": "text", "text": "Today"}]},
        {"role": "user", "content": [image, file]},
        {"role": "assistant", "content": [text], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [text]},
    ]
    prompt = parse_body(ChatCompletionBody, {"messages": messages}).build_turn_request().prompt

    assert build_request("openai-chat", prompt)["messages"] == messages
    assert "cache" not in json.dumps(build_request("anthropic", prompt))


def test_responses_breakpoints_are_forwarded_unchanged():
    text = {"type": "input_text", "text": "Hello"} | BREAKPOINT
    image = {"type": "input_image", "image_url": DATA_URL, "detail": "low"} | BREAKPOINT
    file = {"type": "input_file", "file_data": DATA_URL} | BREAKPOINT
    items = [
        {"type": "message", "role": "user", "content": [text, image, file]},
        {"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [text]},
    ]
    prompt = parse_body(ResponsesBody, {"input": items}).build_turn_request().prompt

    assert build_request("openai-responses", prompt)["input"] == items
    assert "cache" not in json.dumps(build_request("anthropic", prompt))


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic"])
def test_each_provider_gets_only_its_own_breakpoint(provider):
    text, cache_control = {"type": "text", "text": "Hi"}, {"cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": [text | BREAKPOINT | cache_control]}]
    prompt = parse_body(ChatCompletionBody, {"messages": messages}).build_turn_request().prompt

    expected = text | (cache_control if provider == "anthropic" else BREAKPOINT)
    assert build_request(provider, prompt)["messages"][0]["content"] == [expected]
