"""The scheduler sends a form request to the forms service unless its sender validated it."""

import pytest

from sidelane_contracts.schedules import ScheduleRequester


@pytest.mark.parametrize(
    ("stored_owner", "expected"),
    [
        ({"entrance": "forms"}, True),
        ({"entrance": "rest"}, False),
        ({"entrance": "forms", "validated": False}, False),
        ({"entrance": "rest", "validated": True}, True),
    ],
)
def test_validated_is_read_from_a_stored_owner(stored_owner, expected):
    assert ScheduleRequester(org="default", **stored_owner).validated is expected
