"""Egress errors with fixed messages. A library's message may quote a URL or a header."""

from typing import Literal

EgressErrorCode = Literal[
    "address_refused",
    "auth_failed",
    "bad_request",
    "broken_reply",
    "connection_lost",
    "overloaded",
    "redirect_refused",
    "timeout",
    "tls",
    "too_large",
    "unreachable",
]


class EgressError(Exception):
    """Safe to display and log. `sent` is False only if the request provably did not run."""

    def __init__(self, code: EgressErrorCode, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.sent = sent


def make_malformed_response_error() -> EgressError:
    return EgressError("broken_reply", "The server's response is truncated or is not valid HTTP.")


def make_too_large_error(limit: int) -> EgressError:
    message = f"The response is larger than the limit of {limit} bytes (SIDELANE_MAX_RESULT_BYTES)."
    return EgressError("too_large", message)
