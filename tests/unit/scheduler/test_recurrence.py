from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_scheduler.schedules.recurrence import get_next_cron_time

AMSTERDAM = "Europe/Amsterdam"


def list_due_times(cron, zone, start, count):
    due_at = datetime.fromisoformat(start)
    return [
        (due_at := get_next_cron_time(cron, zone, due_at)).strftime("%d %H:%M")
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T00:00Z", ["27 01:30", "28 01:00", "29 00:30"]),
        ("30 2 * * *", "2027-10-30T00:00Z", ["30 00:30", "31 00:30", "01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:10Z", ["01 01:30"]),
        ("*/30 * * * *", "2027-10-31T00:10Z", ["31 00:30", "31 01:00", "31 01:30", "31 02:00"]),
    ],
    ids=["skipped hour", "repeated hour", "start in the repeated hour", "interval"],
)
def test_dst_change_neither_skips_nor_duplicates_a_run(cron, start, expected):
    assert list_due_times(cron, AMSTERDAM, start, len(expected)) == expected


DST_CHANGES = [
    (AMSTERDAM, "2027-03-28"),
    (AMSTERDAM, "2027-10-31"),
    ("America/New_York", "2027-11-07"),
    ("America/Santiago", "2027-09-05"),
    ("America/Havana", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
]


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(DST_CHANGES), st.integers(0, 59), st.integers(0, 4))
def test_a_nightly_job_runs_once_on_each_day(change, minute, hour):
    zone, day = ZoneInfo(change[0]), datetime.fromisoformat(change[1])
    due_at, days = (day - timedelta(hours=36)).replace(tzinfo=zone), []
    for _ in range(3):
        due_at = get_next_cron_time(f"{minute} {hour} * * *", change[0], due_at)
        days.append((due_at.astimezone(zone).date() - day.date()).days)
    assert days == [-1, 0, 1]


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(DST_CHANGES),
    st.sampled_from(["* * * * *", "*/20 2 * * *", "15,45 0-3 * * *", "0 * * * *", "*/5 0 * * 0"]),
    st.integers(-86400, 86400),
)
def test_next_due_time_is_always_in_the_future(change, cron, seconds):
    after = datetime.fromisoformat(change[1]).replace(tzinfo=UTC) + timedelta(seconds=seconds + 0.5)
    assert after < get_next_cron_time(cron, change[0], after) < after + timedelta(days=15)
