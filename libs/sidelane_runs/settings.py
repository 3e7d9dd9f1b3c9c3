from pydantic import Field, PositiveFloat, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class RunSettings(EnvironmentSettings):
    run_concurrency: PositiveInt = Field(
        256,
        description="Runs of one kind that a replica executes concurrently. "
        "One organisation gets at most half.",
    )
    run_lease_seconds: PositiveFloat = Field(
        15, description="Time after which another worker may claim an unresponsive worker's runs."
    )
    run_attempts: PositiveInt = Field(
        40, description="Attempts of a run, while services are unavailable, before it fails."
    )
    run_retention_days: PositiveFloat = Field(7, description="How long an ended run is retained.")
    max_open_runs: PositiveInt = Field(
        50_000, description="Queued and running runs of one organisation. More get 429."
    )
