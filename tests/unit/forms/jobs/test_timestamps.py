from datetime import UTC, datetime

from sidelane_forms.jobs.timestamps import format_run_time
from sidelane_forms.settings import FormsSettings


def test_run_time_is_also_formatted_in_the_configured_timezone(monkeypatch):
    monkeypatch.setenv("LOG_TZ", "Europe/Brussels")
    times = format_run_time(datetime(2030, 10, 15, 20, tzinfo=UTC), FormsSettings().forms_timezone)
    assert times["runAtLocal"] == "2030-10-15 22:00:00 Europe/Brussels"
