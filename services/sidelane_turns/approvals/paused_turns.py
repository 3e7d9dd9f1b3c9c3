"""The state of a nested or background turn while it waits for an approval."""

from typing import Any, TypedDict

from pydantic import TypeAdapter

from sidelane_turns.conversation import Item, ModelToolCall, TokenUsage
from sidelane_turns.turn import Turn


class PausedTurn(TypedDict):
    """Every key is a stored name."""

    items: list[Item]
    # Each held call with the id of its approval.
    held: list[tuple[ModelToolCall, str]]
    usage: TokenUsage
    call_count: int
    nested_count: int
    task_ids: set[str]


_ADAPTER = TypeAdapter(PausedTurn)


def serialize_turn(turn: Turn) -> Any:
    loop, executor = turn.loop, turn.executor
    state = PausedTurn(
        items=loop.output,
        held=[(held.call, held.approval_id) for held in executor.held_calls.pending],
        usage=loop.usage,
        call_count=loop.call_count - len(executor.held_calls.pending),
        nested_count=executor.nested_count,
        task_ids=executor.task_ids,
    )
    return _ADAPTER.dump_python(state, mode="json", by_alias=True)


def restore_turn(turn: Turn, serialized: object) -> None:
    """Make the new `turn` continue from the output of `serialize_turn`."""
    state, loop, executor = _ADAPTER.validate_python(serialized), turn.loop, turn.executor
    loop.output, loop.usage, loop.call_count = state["items"], state["usage"], state["call_count"]
    # Resuming a nested agent counts it again.
    executor.nested_count = max(state["nested_count"] - len(state["held"]), 0)
    executor.task_ids |= state["task_ids"]
    executor.held_calls.resumed_calls.clear()
    executor.held_calls.replayed_ids.clear()
    for call, approval_id in state["held"]:
        executor.held_calls.resume_call(call, approval_id)
