import asyncio

import pytest

from sidelane_core.errors import ServiceError
from sidelane_turns.approvals.held_calls import HeldCalls
from sidelane_turns.conversation import (
    ChatMessage,
    Delta,
    Finish,
    FunctionDefinition,
    ModelToolCall,
    ModelToolResult,
    Prompt,
    Text,
    TokenUsage,
    ToolChoice,
)
from sidelane_turns.loop import TurnLimits, TurnLoop

DONE = Finish("done", TokenUsage(1, 20))
CALL = ModelToolCall("same", "ours", "{}")
TEXT_RESPONSE = [Delta("text", "Hi"), DONE]


class FakeTools:
    functions = (FunctionDefinition("ours", None, {}),)
    held_calls = HeldCalls()

    def __init__(self):
        self.executed_calls = []

    async def before_first_call(self):
        assert not self.executed_calls

    async def run_call(self, call):
        self.executed_calls.append(call)
        return ModelToolResult(call.id, [Text("ok")])


def build_loop(*rounds, tools=None, bounds=None, **prompt):
    prompts, script = [], iter(rounds)

    async def model(model_prompt):
        prompts.append(model_prompt)
        for event in next(script):
            if isinstance(event, Exception):
                raise event
            yield event

    tools = tools or FakeTools()
    return TurnLoop(model, tools, Prompt([], **prompt), bounds or TurnLimits(4, 8)), tools, prompts


async def collect_events(loop):
    return [event async for event in loop.stream_events()]


async def test_calls_of_one_round_run_concurrently():
    class BarrierTools(FakeTools):
        barrier = asyncio.Barrier(3)

        async def run_call(self, call):
            await asyncio.wait_for(self.barrier.wait(), 10)
            return await super().run_call(call)

    loop, tools, prompts = build_loop([CALL, CALL, CALL, DONE], TEXT_RESPONSE, tools=BarrierTools())
    await collect_events(loop)

    ids = [item.id for item in prompts[1].items[:3]]
    assert len(set(ids)) == len(tools.executed_calls) == 3
    assert [item.call_id for item in prompts[1].items[3:]] == ids
    assert (loop.stop, loop.usage) == ("done", TokenUsage(2, 40))


async def test_loop_stops_at_round_limit_with_a_result_for_every_call():
    loop, tools, _ = build_loop(*[[CALL, DONE]] * 9)
    await collect_events(loop)
    assert (loop.stop, len(tools.executed_calls), type(loop.output[-1])) == (
        "rounds",
        4,
        ModelToolResult,
    )


async def test_forced_choice_applies_to_first_round_only():
    loop, _, prompts = build_loop(
        [CALL, DONE], TEXT_RESPONSE, choice=ToolChoice("required", "ours")
    )
    await collect_events(loop)
    assert [prompt.choice for prompt in prompts] == [ToolChoice("required", "ours"), ToolChoice()]


async def test_no_tool_runs_when_tool_choice_is_none():
    loop, tools, prompts = build_loop(
        [CALL, DONE], [CALL, DONE], TEXT_RESPONSE, choice=ToolChoice("none")
    )
    await collect_events(loop)
    assert tools.executed_calls == []
    assert {prompt.choice.mode for prompt in prompts} == {"none"}


@pytest.mark.parametrize(
    ("bounds", "mode"), [(TurnLimits(4, 2), "auto"), (TurnLimits(4, 8, 2), "none")]
)
async def test_calls_past_a_limit_get_an_error_and_do_not_run(bounds, mode):
    loop, tools, prompts = build_loop([CALL, CALL, CALL, DONE], TEXT_RESPONSE, bounds=bounds)
    events = await collect_events(loop)
    assert [event.is_error for event in events if isinstance(event, ModelToolResult)] == [
        False,
        False,
        True,
    ]
    assert (len(tools.executed_calls), prompts[1].choice.mode) == (2, mode)


async def test_the_token_limit_covers_the_whole_turn():
    loop, _, prompts = build_loop(
        *[[CALL, DONE]] * 4,
        settings={"max_output_tokens": 45},
        bounds=TurnLimits(4, 8, min_output_tokens=16),
    )
    await collect_events(loop)
    assert [prompt.settings["max_output_tokens"] for prompt in prompts] == [45, 25]
    assert loop.stop == "length"


async def test_call_in_truncated_response_is_not_run():
    loop, tools, _ = build_loop([CALL, Finish("length", TokenUsage())])
    assert (await collect_events(loop), tools.executed_calls, loop.stop) == ([], [], "length")


async def test_client_tool_call_ends_turn_after_server_tools_run():
    client_tool = FunctionDefinition("their.own", None, {})
    loop, tools, _ = build_loop(
        [ModelToolCall("b", "their.own", ""), CALL, DONE], functions=[client_tool]
    )
    await collect_events(loop)
    assert loop.output[0] == ModelToolCall("b", "their.own", "{}", is_server_side=False)
    assert (loop.stop, [call.name for call in tools.executed_calls]) == ("client_tools", ["ours"])


async def test_rate_limited_model_is_retried_only_after_a_tool_has_run():
    rate_limited = [ServiceError("rate_limited", "Busy.")]
    with pytest.raises(ServiceError):
        await collect_events(build_loop(rate_limited, TEXT_RESPONSE)[0])

    loop, tools, _ = build_loop([CALL, DONE], rate_limited, TEXT_RESPONSE)
    await collect_events(loop)
    assert (loop.output[-1], len(tools.executed_calls)) == (
        ChatMessage("assistant", [Text("Hi")]),
        1,
    )


async def test_cancelling_stops_the_running_calls_and_leaves_each_with_a_result():
    started, stopped = asyncio.Event(), asyncio.Event()

    class HangingTools(FakeTools):
        async def run_call(self, call):
            started.set()
            try:
                await asyncio.Future()
            finally:
                stopped.set()

    loop, _, _ = build_loop([CALL, DONE], tools=HangingTools())
    loop_task = asyncio.create_task(collect_events(loop))
    await started.wait()
    loop_task.cancel()
    await stopped.wait()

    [result] = loop.close_open_items()
    assert (result.call_id, result.is_error) == ("same", True)
