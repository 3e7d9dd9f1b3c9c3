"""A turn's request, independent of the entry point."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from sidelane_core.errors import make_validation_error
from sidelane_turns.conversation import Item, ModelToolCall, ModelToolResult, Prompt
from sidelane_validation.agent import Reference


class AgentChoice(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str
    variables: dict[str, str | bool | int | float] = {}


@dataclass(frozen=True, slots=True)
class TurnRequest:
    prompt: Prompt
    model: str | None = None
    agent: AgentChoice | None = None
    references: Sequence[Reference] = ()
    instructions: str | None = None
    max_tool_calls: int | None = None


def validate_call_result_pairs(items: Sequence[Item], param: str) -> None:
    """Reject `items` with a call that has no result, or the reverse, as every provider does."""
    pending_call_ids: set[str] = set()
    for item in items:
        if isinstance(item, ModelToolCall):
            pending_call_ids.add(item.id)
        elif isinstance(item, ModelToolResult):
            if item.call_id not in pending_call_ids:
                raise make_validation_error(
                    param, "A tool result has no matching earlier tool call."
                )
            pending_call_ids.remove(item.call_id)
    if pending_call_ids:
        raise make_validation_error(
            param, f"No result was given for {len(pending_call_ids)} of the tool calls."
        )
