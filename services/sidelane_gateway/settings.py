"""The gateway's settings."""

from pydantic import Field, SecretStr, field_validator

from sidelane_runtime.settings import EnvironmentSettings


class GatewaySettings(EnvironmentSettings):
    host: str = Field("127.0.0.1", description="The address that the gateway listens on.")
    port: int = Field(8080, ge=1, le=65535, description="The port that it listens on.")
    reuse_port: bool = Field(
        False, description="Whether other processes share that port. `serve --workers` sets it."
    )
    admin_key: SecretStr | None = Field(
        None, description="The deployment's admin key, of the organisation `default`."
    )
    wait_for: str = Field(
        "dispatch,vault,audit",
        description="Services that must have responded once before `/readyz` is 200.",
    )
    max_queue_seconds: float = Field(
        0.1,
        gt=0,
        description="A sustained queue delay above this is overload: 503s cut it to a tenth.",
    )
    max_body_seconds: float = Field(
        120, gt=0, description="How long a client may take to send a request's body."
    )
    lame_duck_seconds: int = Field(
        0, ge=0, description="How long a stopping gateway still serves while `/readyz` is 503."
    )

    @field_validator("admin_key")
    @classmethod
    def _validate_admin_key(cls, key: SecretStr | None) -> SecretStr | None:
        # A key from a file often ends in a newline, which is invalid in a header.
        text = key.get_secret_value().strip() if key else None
        if text is not None and len(text) < 12:
            raise ValueError("must have at least 12 characters")
        return SecretStr(text) if text else None
