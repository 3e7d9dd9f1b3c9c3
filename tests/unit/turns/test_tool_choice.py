"""The `allowed_tools` choice reaches each provider, and the loop enforces it."""

import pytest

from sidelane_core.errors import ServiceError
from sidelane_turns.api.chat_request import ChatCompletionBody
from sidelane_turns.api.parsing import parse_body
from sidelane_turns.api.responses_request import ResponsesBody
from sidelane_turns.conversation import FunctionDefinition, ModelToolCall, ToolChoice
from tests.unit.turns.test_loop import CALL, DONE, TEXT_RESPONSE, build_loop, collect_events
from tests.unit.turns.test_providers import build_request

QUESTION = [{"role": "user", "content": "Hello"}]
FUNCTIONS = [{"type": "function", "name": name} for name in ("a", "b")]
CHAT_FUNCTIONS = [{"type": "function", "function": {"name": name}} for name in ("a", "b")]
RESPONSES_CHOICE = {"type": "allowed_tools", "mode": "required", "tools": FUNCTIONS[:1]}
CHAT_CHOICE = {
    "type": "allowed_tools",
    "allowed_tools": {"mode": "required", "tools": CHAT_FUNCTIONS[:1]},
}


def parse_responses_body(choice):
    return parse_body(ResponsesBody, {"input": "Hello", "tools": FUNCTIONS, "tool_choice": choice})


def test_allowed_tools_is_translated_for_each_provider():
    chat_fields = {"messages": QUESTION, "tools": CHAT_FUNCTIONS, "tool_choice": CHAT_CHOICE}
    responses_body = parse_responses_body(RESPONSES_CHOICE)
    assert responses_body.build_echoed_fields()["tool_choice"] == RESPONSES_CHOICE
    for body in (responses_body, parse_body(ChatCompletionBody, chat_fields)):
        prompt = body.build_turn_request().prompt
        assert build_request("openai-responses", prompt)["tool_choice"] == RESPONSES_CHOICE
        assert build_request("openai-chat", prompt)["tool_choice"] == CHAT_CHOICE
        anthropic_body = build_request("anthropic", prompt)
        assert [tool["name"] for tool in anthropic_body["tools"]] == ["a"]
        assert anthropic_body["tool_choice"] == {"type": "any"}


def test_mcp_choice_names_a_tool():
    body = parse_responses_body({"type": "mcp", "server_label": "shop", "name": "a"})
    assert body.build_turn_request().prompt.choice == ToolChoice("required", "a")


@pytest.mark.parametrize(
    ("tools", "expected_field"),
    [
        ([], "tool_choice.tools"),
        ([{"type": "mcp", "server_label": "shop"}], "tool_choice.tools[0].name"),
    ],
)
def test_invalid_allowed_tools_is_rejected(tools, expected_field):
    with pytest.raises(ServiceError) as exc_info:
        parse_responses_body(RESPONSES_CHOICE | {"tools": tools})
    assert exc_info.value.field == expected_field


@pytest.mark.parametrize(
    ("allowed_name", "excluded_call"),
    [("ours", ModelToolCall("1", "theirs", "{}")), ("theirs", CALL)],
)
async def test_excluded_tool_is_not_run_or_returned_in_any_round(allowed_name, excluded_call):
    loop, tools, prompts = build_loop(
        [excluded_call, DONE],
        [excluded_call, DONE],
        TEXT_RESPONSE,
        functions=[FunctionDefinition("theirs", None, {})],
        choice=ToolChoice("required", allowed_names=(allowed_name,)),
    )
    await collect_events(loop)

    assert (loop.stop, loop.call_count, tools.executed_calls) == ("done", 0, [])
    assert prompts[2].choice == ToolChoice("auto", allowed_names=(allowed_name,))
    assert "tool_choice does not allow" in prompts[2].items[-1].parts[0].text


async def test_allowed_tool_runs_after_an_excluded_one():
    loop, tools, prompts = build_loop(
        [ModelToolCall("1", "other", "{}"), CALL, DONE],
        TEXT_RESPONSE,
        choice=ToolChoice(allowed_names=("ours",)),
    )
    await collect_events(loop)

    assert [call.name for call in tools.executed_calls] == ["ours"]
    assert [result.is_error for result in prompts[1].items[2:]] == [True, False]
