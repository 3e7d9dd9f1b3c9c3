"""A full disk is a transient database error, so that a run's writes are retried."""

import pytest
from pymongo.errors import BulkWriteError, OperationFailure

from sidelane_runtime.errors import is_transient_database_error


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"code": 14031, "errmsg": "Out of disk space"}, True),
        ({"code": 8, "errmsg": "28: No space left on device"}, True),
        ({"code": 11000, "errmsg": "E11000 duplicate key error"}, False),
    ],
)
def test_only_a_full_disk_is_transient(details, expected):
    single = OperationFailure(details["errmsg"], details["code"], details)
    bulk = BulkWriteError({"writeErrors": [details], "writeConcernErrors": []})
    assert [is_transient_database_error(error) for error in (single, bulk)] == [expected] * 2
