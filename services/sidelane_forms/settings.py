"""The forms service's settings."""

from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import AliasChoices, DirectoryPath, Field, PositiveFloat, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class FormsSettings(EnvironmentSettings):
    forms_dir: DirectoryPath | None = Field(
        None, description="The directory with `config.yaml`, `forms/` and `playbooks/`."
    )
    forms_readable_dirs: str = Field(
        "", description="Additional directories that the file helpers may read, comma-separated."
    )
    forms_expression_seconds: float = Field(
        2, gt=0, le=50, description="CPU time limit of one expression or jq filter."
    )
    forms_timezone: ZoneInfo = Field(
        ZoneInfo("UTC"),
        validation_alias=AliasChoices("SIDELANE_FORMS_TIMEZONE", "LOG_TZ"),
        description="The time zone of form schedules and planned runs. Also read as `LOG_TZ`.",
    )
    mcp_read_only: bool = Field(
        False,
        validation_alias=AliasChoices("SIDELANE_MCP_READ_ONLY", "MCP_READ_ONLY"),
        description="Disable the form tools that launch, plan or change. Also without the prefix.",
    )
    launch_validation: Literal["off", "log", "enforce"] = Field(
        "off",
        validation_alias=AliasChoices("SIDELANE_LAUNCH_VALIDATION", "LAUNCH_VALIDATION"),
        description="`enforce` rejects raw extravars and validates replays. "
        "Also without the prefix.",
    )
    ansible_playbook: str = Field(
        "ansible-playbook",
        description="The executable: a path, or a name in Python's directory or on PATH.",
    )
    job_environment: str = Field(
        "", description="Names of additional environment variables for playbooks, comma-separated."
    )
    job_concurrency: PositiveInt = Field(16, description="Maximum concurrent jobs per replica.")
    job_retention_days: PositiveFloat = Field(
        90, description="Retention period of an ended job, with its output and files."
    )
    upload_bytes_per_day: PositiveInt = Field(
        1024**3, description="Upload quota per user per 24 hours. A file counts as 64 KiB or more."
    )
    max_job_output_chars: PositiveInt = Field(
        256 * 1024 * 1024,
        description="Stored output per playbook. Of any excess, only the tail is stored.",
    )

    @property
    def readable_directories(self) -> list[Path]:
        extra_directories = filter(None, map(str.strip, self.forms_readable_dirs.split(",")))
        return [self.forms_dir.absolute(), *map(Path, extra_directories)] if self.forms_dir else []
