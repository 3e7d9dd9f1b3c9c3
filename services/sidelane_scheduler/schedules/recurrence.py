"""Pure functions that compute when a schedule is due. The current time is a parameter."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from sidelane_contracts.schedules import Schedule
from sidelane_core.errors import make_validation_error

# Tolerance for a `run_at` that is the current time on a client whose clock is behind.
_CLOCK_SKEW = timedelta(minutes=1)
# In the last field, a range from another day to Sunday. CronSim reads that Sunday as 0.
_RANGE_TO_SUNDAY = re.compile(r"\b([1-6]|MON|TUE|WED|THU|FRI|SAT)-(?:SUN|0)\b(?=\S*\s*$)", re.I)


def get_next_cron_time(cron: str, timezone: str, after: datetime) -> datetime | None:
    """Return the next match of `cron` after `after`.

    A fixed time that a DST change skips is due at the change; a repeated one is due once.
    """
    expression = _RANGE_TO_SUNDAY.sub(r"\1-7", cron)
    instants = (
        local_time.astimezone(UTC)
        for local_time in CronSim(expression, after.astimezone(ZoneInfo(timezone)))
    )
    # In a repeated hour, the first wall-clock match may be in the past.
    return next((instant for instant in instants if instant > after), None)


def get_next_due_time(
    schedule: Schedule, after: datetime, last_due: datetime | None
) -> datetime | None:
    if not schedule.enabled:
        return None
    if schedule.cron is not None:
        return get_next_cron_time(schedule.cron, schedule.timezone, after)
    assert schedule.run_at
    # Truncate to milliseconds, the precision of `last_due` in MongoDB.
    due_at = schedule.run_at.replace(microsecond=schedule.run_at.microsecond // 1000 * 1000)
    return None if due_at == last_due else due_at


def check_timing(schedule: Schedule, previous: Schedule | None, now: datetime) -> None:
    if (schedule.cron is None) == (schedule.run_at is None):
        raise make_validation_error("cron", "Set exactly one of cron and run_at.")
    if schedule.timezone != "UTC" and schedule.timezone not in _load_timezones():
        raise make_validation_error(
            "timezone", "timezone must be an IANA name, such as Europe/Amsterdam."
        )
    if schedule.cron is not None:
        _check_cron(schedule.cron, schedule.timezone, now)
    is_new = previous is None or previous.run_at != schedule.run_at
    if schedule.run_at and is_new and schedule.run_at < now - _CLOCK_SKEW:
        raise make_validation_error("run_at", "run_at is in the past.")


def _check_cron(cron: str, timezone: str, now: datetime) -> None:
    if len(cron.split()) != 5:
        raise make_validation_error(
            "cron", "cron has five fields: minute, hour, day, month and day of the week."
        )
    try:
        due_at = get_next_cron_time(cron, timezone, now)
    except CronSimError as error:
        # Its message is a fixed phrase that names the field.
        raise make_validation_error("cron", f"cron: {error}.") from None
    if due_at is None:
        raise make_validation_error("cron", "cron never matches a date.")


@cache
def _load_timezones() -> set[str]:
    return available_timezones() - {"localtime"}
