"""The limits of scripts."""

from pydantic import Field, PositiveFloat, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class ScriptSettings(EnvironmentSettings):
    script_seconds: PositiveFloat = Field(
        5, description="How long a script may compute. Waiting for its tools does not count."
    )
    script_memory_bytes: PositiveInt = Field(64 * 1024**2, description="Memory of one script.")
    script_result_bytes: PositiveInt = Field(
        16 * 1024**2, description="A script's result, or the arguments of one of its calls."
    )
    script_workers: int = Field(
        32,
        ge=2,
        description="Scripts that one replica runs at once, for each level of nesting. "
        "One organisation can take half.",
    )
