from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr

from sidelane_runtime.settings import ProcessSettings


class McpRunnerSettings(ProcessSettings):
    mcp_config: Path = Field(description="A JSON file with `mcpServers` or `servers`.")
    mcp_runner_host: str = Field("127.0.0.1", description="The address that the runner listens on.")
    mcp_runner_port: int = Field(
        8090, gt=0, lt=65536, description="The port that the runner listens on."
    )
    mcp_runner_token: SecretStr = Field(
        min_length=16, description="The token that the proxy must send. At least 16 characters."
    )
    mcp_runner_max_processes: PositiveInt = Field(
        64, description="Processes and HTTP+SSE connections of all servers."
    )
    mcp_runner_max_processes_per_server: PositiveInt = Field(
        32, description="Processes or HTTP+SSE connections of one server."
    )
    mcp_runner_idle_seconds: PositiveFloat = Field(
        600, description="Time without a request or an open stream after which a process stops."
    )
    mcp_runner_response_timeout_seconds: PositiveFloat = Field(
        60,
        description="Time in which a process must respond, after its start or a cancelled "
        "request. Otherwise it is killed.",
    )
    mcp_runner_max_message_bytes: PositiveInt = Field(
        16 * 1024 * 1024, description="The maximum size of one message to or from a server."
    )
