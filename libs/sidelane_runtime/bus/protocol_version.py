"""The NATS headers of an opening frame: the version of the bus protocol, and the organisation.

The response uses the request's version. Adding an optional field to a message needs no new version.
The header and the error frame must be the same in every version, so that a mismatch is reported.
"""

import re
from functools import lru_cache

from sidelane_core.errors import ServiceError

PROTOCOL_VERSION = 1

_VERSION_PATTERN = re.compile(rb"\r\nBus-Version: (\d{1,9})\r\n")
_ORG_PATTERN = re.compile(rb"\r\nOrg: ([\w-]+)\r\n")


@lru_cache(maxsize=4096)
def encode_headers(org: str) -> bytes:
    """`org` only determines whose share of a limit the request uses."""
    return b"NATS/1.0\r\nBus-Version: %d\r\nOrg: %b\r\n\r\n" % (PROTOCOL_VERSION, org.encode())


@lru_cache(maxsize=4096)
def parse_headers(headers: bytes, service: str) -> str:
    """Return the organisation. Raise `unavailable` for a version above `PROTOCOL_VERSION`."""
    if (match := _VERSION_PATTERN.search(headers)) and int(match[1]) > PROTOCOL_VERSION:
        message = (
            f"The request uses bus protocol version {int(match[1])}, but this {service} replica "
            f"supports versions up to {PROTOCOL_VERSION}. Upgrade the {service} service."
        )
        raise ServiceError("unavailable", message, retry_after=1)
    return match[1].decode() if (match := _ORG_PATTERN.search(headers)) else ""
