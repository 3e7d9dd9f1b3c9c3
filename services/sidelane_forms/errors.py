"""The errors of the forms service."""

from typing import Literal

from sidelane_core.errors import ErrorCode, ServiceError
from sidelane_forms.js_values import MAX_DEPTH, JsonObject, JsonValue, is_too_deep

FormErrorCode = Literal[
    "form_incomplete",
    "payload_mismatch",
    "access_denied",
    "not_found",
    "unsupported",
    "no_form_data",
    "invalid_request",
    "conflict",
    "internal_error",
]

_SERVICE_CODES: dict[FormErrorCode, ErrorCode] = {
    "access_denied": "forbidden",
    "not_found": "not_found",
    "conflict": "conflict",
    "payload_mismatch": "conflict",
    "internal_error": "internal",
}
_FORM_CODES_BY_STATUS: dict[int, FormErrorCode] = {
    403: "access_denied",
    404: "not_found",
    409: "conflict",
}


class FormError(ServiceError):
    """A `ServiceError` with the code and the details of a form tool's error result."""

    def __init__(self, form_code: FormErrorCode, message: str, **details: JsonValue) -> None:
        super().__init__(_SERVICE_CODES.get(form_code, "invalid_request"), message)
        self.form_code = form_code
        self.details = details


class BrokenConfigError(FormError):
    """The config file does not load, so the service is unavailable until it is fixed."""

    def __init__(self, cause: str) -> None:
        super().__init__("internal_error", f"The forms' config file is broken ({cause}).")
        self.code = "unavailable"


def serialize_error(error: ServiceError) -> JsonObject:
    """Return `error` as the structured content of a form tool's error result."""
    if isinstance(error, FormError):
        return {"code": error.form_code, "message": error.message, **error.details}
    default_code: FormErrorCode = "invalid_request" if error.status < 500 else "internal_error"
    return {
        "code": _FORM_CODES_BY_STATUS.get(error.status, default_code),
        "message": error.summary,
        "errors": [problem.serialize() for problem in error.field_errors],
    }


def check_nesting_depth(*values: JsonValue) -> None:
    if any(map(is_too_deep, values)):
        raise FormError(
            "invalid_request", f"Values exceed the maximum nesting depth of {MAX_DEPTH}."
        )


class EvaluationError(Exception):
    """One field's expression or query failed.

    `message` is written by Sidelane. `detail` comes from an interpreter and may quote part of a
    value, so it is reported only for a field that has read no secret.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.detail = detail


class MissingValueError(EvaluationError):
    """A placeholder refers to a hidden or empty field, which may be intentional."""

    def __init__(self, placeholder: str) -> None:
        super().__init__(f"$({placeholder}) has no value")
