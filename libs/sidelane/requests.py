"""Request construction and response parsing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx

from sidelane.errors import ApiError, UsageError, parse_error_response
from sidelane.models import Event

END_USER_HEADER = "Sidelane-End-User"


@dataclass(frozen=True)
class ApiRequest:
    """An unsent request. Query parameters and headers whose value is None are omitted."""

    method: str
    path: str
    body: object = field(default=None, repr=False)
    query: Mapping[str, Any] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str | None] = field(default_factory=dict, repr=False)

    def build_http_request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        query = {
            name: _to_json_value(value) if isinstance(value, datetime) else value
            for name, value in self.query.items()
            if value is not None
        }
        headers = {n: validate_header_value(v, n) for n, v in self.headers.items() if v is not None}
        content = None
        if self.body is not None:
            headers["content-type"], content = "application/json", _encode_json(self.body)
        return http.build_request(
            self.method, self.path, params=query, headers=headers, content=content
        )


def build_path(*names: str) -> str:
    """Join `names` into a URL path, rejecting any that could address another route."""
    if any(name in ("", ".", "..") or "/" in name for name in names):
        raise UsageError("A name or id cannot be empty, . or .., or contain a slash.")
    return "".join(f"/{quote(name, safe='')}" for name in names)


def validate_header_value(text: str, label: str) -> str:
    """Return `text` as a header value. Validated here because httpx's error would quote it."""
    text = text.strip()
    if not (text and text.isascii() and text.isprintable()):
        raise UsageError(f"{label} must be one line of ASCII text.")
    return text


def encode_end_user(end_user: str) -> bytes:
    # Stripping whitespace would merge two different ids.
    if not (end_user and end_user.isprintable() and end_user == end_user.strip()):
        raise UsageError("end_user must be printable text without surrounding whitespace.")
    return end_user.encode()


def parse_response_body(response: httpx.Response) -> Any:
    if not response.is_success:
        raise parse_error_response(response)
    if "x-trace-id" not in response.headers or not _is_json(response):
        raise ApiError("The response is not from Sidelane. Check the URL.", response.status_code)
    return response.json() if response.content else None


def parse_event_line(line: str) -> Event | None:
    """Convert the CloudEvent on `line` to an audit entry, or return None for a non-data line."""
    if not line.startswith("data:"):
        return None
    cloud_event = json.loads(line.removeprefix("data:"))
    _, trace_id, span_id, _ = cloud_event.get("traceparent", "---").split("-")
    metadata = {
        "event_id": cloud_event["id"],
        "type": cloud_event["type"].partition(".")[2],
        "time": cloud_event["time"],
    }
    return Event(
        metadata, trace_id=trace_id or None, span_id=span_id or None, **cloud_event["data"]
    )


def _is_json(response: httpx.Response) -> bool:
    return not response.content or "json" in response.headers.get("content-type", "")


def _encode_json(body: object) -> bytes:
    try:
        return json.dumps(
            body, default=_to_json_value, allow_nan=False, separators=(",", ":")
        ).encode()
    except (TypeError, ValueError) as error:
        # These messages name a type, never a value.
        raise UsageError(f"The request cannot be sent as JSON: {error}.") from None


def _to_json_value(value: object) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it contains a {type(value).__name__}")
