"""One error has a service code for the bus and a form code for a tool's result."""

import pytest

from sidelane_core.errors import ServiceError
from sidelane_forms.errors import BrokenConfigError, FormError, serialize_error


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_code"),
    [
        (FormError("access_denied", "No."), 403, "access_denied"),
        (FormError("payload_mismatch", "No."), 409, "payload_mismatch"),
        (FormError("form_incomplete", "No."), 422, "form_incomplete"),
        (BrokenConfigError("config.yaml, line 1"), 503, "internal_error"),
        (ServiceError("forbidden", "No."), 403, "access_denied"),
        (ServiceError("stale", "No."), 409, "conflict"),
        (ServiceError("variable_missing", "No."), 422, "invalid_request"),
        (ServiceError("no_encryption_key", "No."), 503, "internal_error"),
    ],
)
def test_error_has_a_status_and_a_form_code(error, expected_status, expected_code):
    assert error.status == expected_status
    content = serialize_error(error)
    assert (content["code"], content["message"]) == (expected_code, error.message)


def test_details_are_serialized():
    error = FormError("conflict", "No.", runsAs="ann")
    assert serialize_error(error) == {"code": "conflict", "message": "No.", "runsAs": "ann"}
