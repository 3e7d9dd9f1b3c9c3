"""Nested turns: an agent called as a tool, and the subagent."""

from contextlib import aclosing

from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_core.sensitive_values import Variables
from sidelane_protocols.final_text import FinalTextCollector
from sidelane_tools.tool_search import build_object_schema
from sidelane_turns.approvals.paused_turns import restore_turn, serialize_turn
from sidelane_turns.conversation import (
    ChatMessage,
    Json,
    ModelToolResult,
    Prompt,
    Text,
    generate_id,
    join_text,
)
from sidelane_turns.request import AgentChoice, TurnRequest
from sidelane_turns.tool_executor import ToolExecutor, TurnTool
from sidelane_turns.turn import Turn, TurnFactory
from sidelane_validation.agent import Agent

_INCOMPLETE_REASONS = {
    "length": "it ran out of output tokens",
    "filtered": "its provider's content filter stopped it",
    "rounds": "it reached the limit on tool rounds",
}


async def call_agent(turns: TurnFactory, call: ToolCall) -> ToolResult:
    ref, registry = call.ref, turns.runtime.registry
    # The turn loads the current version, and an approval covers only that of `ref`.
    await registry.sync_if_behind()
    await registry.get_at_version(Agent, ref.org, ref.id, ref.version)
    request = TurnRequest(
        _build_user_prompt(call.arguments["input"]), agent=AgentChoice(name=ref.id)
    )
    timeout_seconds = turns.runtime.settings.max_timeout_seconds
    async with turns.continuations.open_call(call, timeout_seconds) as continuation:
        turn = await turns.create_turn(continuation.get_caller("turn"), request, call.variables)
        held_calls = turn.executor.held_calls
        held_calls.pausing_approvers = ("caller", "reviewer")
        if continuation.state:
            restore_turn(turn, continuation.state)
        result = await _run_nested_turn(turn)
        if turn.loop.stop != "approval":
            return result
        return await continuation.pause_call(
            serialize_turn(turn), held_calls.pending[0].approval_id
        )


def create_subagent_tool(turns: TurnFactory) -> TurnTool:
    async def run_subagent(executor: ToolExecutor, arguments: Json) -> ToolResult:
        executor.consume_fan_out()
        request = TurnRequest(
            _build_user_prompt(arguments["input"]),
            executor.model,
            instructions=arguments.get("instructions"),
        )
        return await _run_nested_turn(
            await turns.create_turn(executor.caller, request, Variables())
        )

    return TurnTool(
        "Hand a self-contained piece of work to a fresh model. It has no tools, and sees only "
        "what you write here.",
        build_object_schema(
            {"input": {"type": "string", "minLength": 1, "description": "The work to do."}},
            {"instructions": {"type": "string", "description": "How it should behave."}},
        ),
        run_subagent,
    )


def _build_user_prompt(text: str) -> Prompt:
    return Prompt([ChatMessage("user", [Text(text)])])


async def _run_nested_turn(turn: Turn) -> ToolResult:
    """Execute `turn` and return the model's text after its last tool call."""
    final_text = FinalTextCollector()
    async with aclosing(turn.stream_events(generate_id("turn"))) as events:
        async for event in events:
            if isinstance(event, ModelToolResult):
                final_text.add_tool_call()
            elif isinstance(event, ChatMessage):
                final_text.add_text(join_text(event.parts))
    if turn.error:
        return ToolResult.from_text(turn.error.summary, turn.error.code)
    if cause := _INCOMPLETE_REASONS.get(turn.loop.stop):
        return ToolResult.from_text(final_text.get_text(f"Not finished: {cause}."), "incomplete")
    return ToolResult.from_text(final_text.get_text())
