from datetime import UTC, datetime

import pytest

from sidelane_scheduler.schedules.recurrence import get_next_cron_time


@pytest.mark.parametrize(
    ("weekdays", "expected_weekdays"),
    [
        ("SAT-SUN", {6, 7}),
        ("fri-sun", {5, 6, 7}),
        ("MON-SUN", {1, 2, 3, 4, 5, 6, 7}),
        ("6-0,WED", {3, 6, 7}),
        ("FRI-SUN/2", {5, 7}),
        ("SUN-TUE", {7, 1, 2}),
    ],
)
def test_weekday_range_can_end_on_sunday(weekdays, expected_weekdays):
    due_at, weekdays_due = datetime(2030, 1, 1, tzinfo=UTC), set()
    for _ in range(14):
        due_at = get_next_cron_time(f"0 9 * * {weekdays}", "UTC", due_at)
        weekdays_due.add(due_at.isoweekday())
    assert weekdays_due == expected_weekdays
