"""The application exception and its error codes. Each entry point maps it to its protocol."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

ErrorCode = Literal[
    "malformed",
    "unauthenticated",
    "forbidden",
    "policy_denied",
    "approval_required",
    "connection_required",
    "not_found",
    "method_not_allowed",
    "conflict",
    "stale",
    "precondition_failed",
    "too_large",
    "invalid_request",
    "invalid_arguments",
    "invalid_variable",
    "variable_missing",
    "rate_limited",
    "budget_exceeded",
    "internal",
    "outcome_unknown",
    "upstream_failed",
    "unavailable",
    "overloaded",
    "no_encryption_key",
    "timeout",
]

HTTP_STATUS_BY_CODE: dict[ErrorCode, int] = {
    "malformed": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "policy_denied": 403,
    "approval_required": 403,
    "connection_required": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "stale": 409,
    "precondition_failed": 412,
    "too_large": 413,
    "invalid_request": 422,
    "invalid_arguments": 422,
    "invalid_variable": 422,
    "variable_missing": 422,
    "rate_limited": 429,
    "budget_exceeded": 429,
    "internal": 500,
    "outcome_unknown": 502,
    "upstream_failed": 502,
    "unavailable": 503,
    "overloaded": 503,
    "no_encryption_key": 503,
    "timeout": 504,
}


class ErrorDetail(NamedTuple):
    field: str
    message: str
    # The dotted path of the invalid value, if it is nested inside `field`.
    path: str = ""

    def serialize(self) -> dict[str, str]:
        return {"field": self.field, "message": self.message, "path": self.path or self.field}


class ServiceError(Exception):
    """Contains names and fixed messages, never a submitted value, so it is safe to return."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        field: str | None = None,
        *,
        path: str = "",
        other_details: Sequence[ErrorDetail] = (),
        retry_after: int | None = None,
        extensions: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
        self.field = field
        self.path = path
        self.other_details = tuple(other_details)
        self.retry_after = retry_after
        # Extension members of the problem document, such as `approval_id`.
        self.extensions = dict(extensions or {})

    @property
    def status(self) -> int:
        return HTTP_STATUS_BY_CODE[self.code]

    @property
    def is_retryable(self) -> bool:
        """Whether the request was not executed, and may succeed if it is sent again later."""
        return self.status in (429, 503)

    @property
    def field_errors(self) -> tuple[ErrorDetail, ...]:
        return (ErrorDetail(self.field or "", self.message, self.path), *self.other_details)

    @property
    def summary(self) -> str:
        """All messages concatenated, for protocols that have no list of errors."""
        return " ".join(problem.message for problem in self.field_errors)


def make_validation_error(field: str, message: str, *, path: str = "") -> ServiceError:
    return ServiceError("invalid_request", message, field, path=path)


def combine_errors(code: ErrorCode, problems: Sequence[ErrorDetail]) -> ServiceError:
    first, *others = problems
    return ServiceError(code, first.message, first.field, path=first.path, other_details=others)
