"""The body of an error response (RFC 9457), over HTTP and over NATS."""

from pydantic import BaseModel

from sidelane_core.errors import ErrorCode


class FieldError(BaseModel):
    field: str
    message: str
    path: str


class ProblemDetails(BaseModel):
    type: str
    title: str
    status: int
    code: ErrorCode
    detail: str
    errors: list[FieldError]
