"""Parsing of the `Retry-After` header (RFC 9110, section 10.2.3)."""

import math
import re
from datetime import UTC, datetime
lazy from email.utils import parsedate_to_datetime

_MAX_SECONDS = 365 * 86_400
# Some servers send a fraction, which the RFC does not allow.
_DELAY_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]+)?")


def parse_retry_after(value: str | None, date: str | None = None) -> int | None:
    """Return the seconds to wait, or None if `value` is absent or invalid.

    `date` is the response's `Date` header. It makes an HTTP date independent of clock skew.
    """
    if not value:
        return None
    if _DELAY_SECONDS.fullmatch(value):
        seconds = float(value)
    elif retry_at := _parse_http_date(value):
        seconds = (retry_at - (_parse_http_date(date) or datetime.now(UTC))).total_seconds()
    else:
        return None
    return math.ceil(min(max(seconds, 0), _MAX_SECONDS))


def _parse_http_date(text: str | None) -> datetime | None:
    try:
        parsed = parsedate_to_datetime(text or "")
    except ValueError, OverflowError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
