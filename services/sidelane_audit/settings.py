"""The audit service's settings."""

from pydantic import Field

from sidelane_runtime.settings import EnvironmentSettings


class AuditSettings(EnvironmentSettings):
    audit_retention_days: float = Field(
        30, gt=0, le=20_000, description="The retention period of the audit log and traces."
    )
    usage_retention_days: float = Field(
        400, gt=0, le=20_000, description="The retention period of hourly usage."
    )
