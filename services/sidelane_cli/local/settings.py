"""The settings of `sidelane up`."""

from pydantic import Field

from sidelane_runtime.settings import EnvironmentSettings


class LocalStackSettings(EnvironmentSettings):
    colocate: bool = Field(
        False,
        description="Runs gateway, dispatch and mcp-proxy together, one process for each core.",
    )
