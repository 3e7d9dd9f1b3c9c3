"""Parsing of `Retry-After`."""

import pytest

from sidelane_protocols.retry_after import parse_retry_after


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("30", 30),
        ("0.2", 1),
        ("9" * 5000, 365 * 86_400),
        ("Sun, 06 Nov 1994 08:50:37 GMT", 60),
        ("Sun Nov  6 08:50:37 1994", 60),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("-1", None),
        ("soon", None),
        ("Sun, 99 Nov 1994 08:50:37 GMT", None),
        (None, None),
    ],
)
def test_value_is_converted_to_seconds(value, expected):
    assert parse_retry_after(value, "Sun, 06 Nov 1994 08:49:37 GMT") == expected
