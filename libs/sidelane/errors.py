"""The client's exceptions. None contains a key, a variable's value or the request."""

from collections.abc import Sequence
from typing import NamedTuple

import httpx


class SidelaneError(Exception):
    pass


class UsageError(SidelaneError, ValueError):
    """An argument is invalid. No request was sent."""


class Unreachable(SidelaneError):
    """The connection failed, so the request did not run."""


class StillRunning(SidelaneError, TimeoutError):
    """Waiting for a run timed out. The run continues."""


class Problem(NamedTuple):
    field: str
    message: str


class ApiError(SidelaneError):
    """A request failed. `status` is None if no response was received."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        code: str | None = None,
        problems: Sequence[Problem] = (),
        trace_id: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.problems = tuple(problems)
        self.trace_id = trace_id
        self.retry_after = retry_after


class InvalidRequest(ApiError):
    """`problems` lists each invalid field."""


class Unauthenticated(ApiError):
    """The key is unknown, revoked or expired."""


class Forbidden(ApiError):
    """The key's scopes or policy do not allow this."""


class ConnectionRequired(Forbidden):
    """The call has not run. Repeat it once the end user has completed `connect_url`."""

    connect_url: str


class ApprovalRequired(Forbidden):
    """The call is held and has not run. Repeat it once `approval_id` is approved."""

    approval_id: str


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The name already exists, the entry is in use, or it has changed since it was read."""


class RateLimited(ApiError):
    pass


class Unavailable(ApiError):
    """Sidelane cannot accept the request now."""


class OutcomeUnknown(ApiError):
    """The request may have run. Retry it only if it is idempotent or has an idempotency key."""


_ERROR_TYPES_BY_STATUS: dict[int, type[ApiError]] = {
    400: InvalidRequest,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    412: Conflict,
    413: InvalidRequest,
    422: InvalidRequest,
    429: RateLimited,
    502: OutcomeUnknown,
    503: Unavailable,
    504: OutcomeUnknown,
}


def parse_error_response(response: httpx.Response) -> ApiError:
    status, retry_after = response.status_code, response.headers.get("retry-after", "")
    try:
        body = response.json()
        message, code = body["detail"], body["code"]
        problems = [Problem(entry["field"], entry["message"]) for entry in body["errors"]]
    except ValueError, LookupError, TypeError:
        # A proxy's error page may contain the request, so the body is discarded.
        message, code, problems = f"HTTP {status}, in a response not from Sidelane.", None, []
    error_type = _ERROR_TYPES_BY_STATUS.get(status, ApiError)
    if code == "connection_required":
        error_type = ConnectionRequired
    if code == "approval_required":
        error_type = ApprovalRequired
    trace_id = response.headers.get("x-trace-id")
    error = error_type(
        message,
        status,
        code,
        problems,
        trace_id,
        int(retry_after) if retry_after.isdecimal() else None,
    )
    if isinstance(error, ConnectionRequired):
        error.connect_url = body["connect_url"]
    if isinstance(error, ApprovalRequired):
        error.approval_id = body["approval_id"]
    return error


def convert_transport_error(error: httpx.HTTPError, url: str) -> SidelaneError:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        # Nothing was sent yet, so httpx's message cannot contain request data.
        return Unreachable(f"Cannot connect to Sidelane at {url}: {str(error) or 'timed out'}.")
    cause = type(error).__name__
    return OutcomeUnknown(f"No complete response from {url} ({cause}).", code="outcome_unknown")
