"""Limits on schedules."""

from pydantic import Field, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class ScheduleSettings(EnvironmentSettings):
    max_form_schedules: PositiveInt = Field(
        1000, description="Planned runs and form schedules of one user with one key."
    )
