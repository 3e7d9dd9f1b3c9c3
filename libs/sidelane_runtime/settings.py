"""Settings from `SIDELANE_*` environment variables. A feature subclasses `EnvironmentSettings`."""

from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from sidelane_core.limits import Limits


class StartupError(Exception):
    """An error that the operator can fix. Its message is one line and contains no secret."""


class EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SIDELANE_", env_ignore_empty=True, frozen=True)


class ProcessSettings(EnvironmentSettings):
    """Settings that also apply to a process without NATS and MongoDB."""

    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)
    ] = Field("INFO", description="`DEBUG`, `INFO`, `WARNING` or `ERROR`.")
    drain_seconds: PositiveFloat = Field(
        25, description="How long a stopping service lets its requests finish."
    )


class Settings(ProcessSettings, Limits):
    nats_url: SecretStr = Field(description="NATS servers, comma-separated, with JetStream on.")
    nats_ca_file: FilePath | None = Field(None, description="A CA for TLS to NATS.")
    mongo_url: SecretStr = Field(
        description="A MongoDB replica set. The path names the database (`sidelane`)."
    )
    mongo_ca_file: FilePath | None = Field(None, description="A CA for TLS to MongoDB.")
    max_in_flight: PositiveInt = Field(
        4096, description="Requests that one replica handles concurrently. More get 503."
    )
    max_in_flight_bytes: PositiveInt = Field(
        128 * 1024**2,
        description="Bytes of large bus messages that a process works on at once, and as many of "
        "request bodies in a gateway. More wait.",
    )
    audit_stream_bytes: PositiveInt = Field(
        1024**3, description="Events that JetStream retains while the audit service is unavailable."
    )
    audit_stream_replicas: PositiveInt | None = Field(
        None, description="Replicas of that stream. Unset, a new one gets 3 on a cluster, else 1."
    )
    audit_backlog_bytes: PositiveInt = Field(
        64 * 1024**2,
        description="Events that a process buffers during a JetStream outage. Then calls get 503.",
    )


def load_settings[S: BaseSettings](settings: type[S]) -> S:
    try:
        return settings()
    except ValidationError as error:
        raise StartupError(_describe_error(error)) from None


def _describe_error(error: ValidationError) -> str:
    first_error = error.errors(include_input=False)[0]
    name = f"SIDELANE_{first_error['loc'][0]}".upper() if first_error["loc"] else "A setting"
    if first_error["type"] == "missing":
        return f"{name} is not set."
    return f"{name}: {first_error['msg'].removeprefix('Value error, ').rstrip('.')}."
