"""The response headers that a connector adds to its results."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import StringConstraints

from sidelane_core.errors import make_validation_error

DEFAULT_RESPONSE_HEADERS = ("Link", "Location", "Retry-After", "X-Total-Count")
# These carry credentials that the upstream issued, which masking does not know.
_CREDENTIAL_HEADERS = frozenset(
    {"set-cookie", "set-cookie2", "authorization", "authentication-info", "proxy-authorization"}
)

HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}$")]


def check_response_headers(names: Sequence[str]) -> None:
    for name in names:
        if name.lower() in _CREDENTIAL_HEADERS:
            message = f"response_headers cannot list {name}, because it contains a credential."
            raise make_validation_error("response_headers", message)
    if len({name.lower() for name in names}) < len(names):
        message = "response_headers lists a header more than once."
        raise make_validation_error("response_headers", message)
