"""The proxy's settings for the runner."""

from typing import Self

from pydantic import Field, PositiveFloat, SecretStr, field_validator, model_validator
from yarl import URL

from sidelane_runtime.settings import EnvironmentSettings


class RunnerClientSettings(EnvironmentSettings):
    mcp_runner_url: str | None = Field(
        None, description="The URL of the MCP runner. Unset, no runner's servers are offered."
    )
    mcp_runner_token: SecretStr | None = Field(
        None, description="The token that the MCP runner requires."
    )
    mcp_runner_call_timeout_seconds: PositiveFloat = Field(
        60, description="The deadline of a call to a runner's server, including its startup."
    )

    @field_validator("mcp_runner_url")
    @classmethod
    def _validate_url(cls, text: str | None) -> str | None:
        if text is None:
            return None
        try:
            url = URL(text)
            is_valid = url.scheme in ("http", "https") and url.host and not set(text) & set("@?#")
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("must be an http or https URL, such as http://mcp-runner:8090")
        return text

    @model_validator(mode="after")
    def _require_token(self) -> Self:
        if self.mcp_runner_url and not self.mcp_runner_token:
            raise ValueError("SIDELANE_MCP_RUNNER_URL requires SIDELANE_MCP_RUNNER_TOKEN")
        return self
