"""Limits on a turn."""

from pydantic import Field, PositiveFloat, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class TurnSettings(EnvironmentSettings):
    max_turn_rounds: PositiveInt = Field(16, description="Model requests in one turn.")
    max_calls_per_round: PositiveInt = Field(
        32, description="Tool calls that one model reply may start."
    )
    max_turn_fan_out: PositiveInt = Field(
        16,
        description="Agents, subagents and tasks that one turn may start. "
        "It halves with each level of nesting.",
    )
    max_model_result_chars: PositiveInt = Field(
        100_000, description="Characters of one tool result that a model is shown."
    )
    response_retention_days: PositiveFloat = Field(
        30, description="How long a response is kept after the last turn that builds on it."
    )
