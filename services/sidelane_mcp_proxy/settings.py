"""The proxy's settings."""

from pydantic import Field, PositiveFloat, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class McpProxySettings(EnvironmentSettings):
    mcp_refresh_seconds: PositiveFloat = Field(
        60, description="How often the tool list of each MCP server is read."
    )
    mcp_max_sessions: PositiveInt = Field(
        256, description="Idle sessions that one proxy replica keeps with one MCP server."
    )
    mcp_session_idle_seconds: PositiveFloat = Field(
        900, description="How long an unused session with an MCP server is kept."
    )
