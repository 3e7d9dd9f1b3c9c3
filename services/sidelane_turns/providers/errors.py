"""Converts a provider's error to a `ServiceError`, wherever the provider nests its cause."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import from_json

from sidelane_core.errors import ErrorCode, ServiceError
from sidelane_egress import StreamedResponse

# The official SDKs retry 408, 409, 429 and 5xx. A 501 is permanent.
_ERROR_CODE_BY_STATUS: dict[int, ErrorCode] = {
    **dict.fromkeys((400, 413, 422), "invalid_request"),
    429: "rate_limited",
    **dict.fromkeys((408, 409, 500, *range(502, 600)), "overloaded"),
}
# The HTTP status that the `type` or `code` of an error inside a 200 response represents.
_STATUS_BY_ERROR_TYPE = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "too_many_requests"), 429),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded", "api_error", "server_error"), 503),
    **dict.fromkeys(("invalid_request_error", "context_length_exceeded"), 400),
}
# OpenRouter puts the upstream provider's error in `metadata.raw`.
_CAUSE_FIELDS = ("message", "msg", "error", "errors", "detail", "details", "metadata", "raw")
_MAX_CAUSES = 5
_MAX_CAUSE_DEPTH = 12


def extract_error_message(body: Any) -> str:
    return " ".join(dict.fromkeys(islice(_iter_causes(body, 0), _MAX_CAUSES)))


def _iter_causes(value: Any, depth: int) -> Iterator[str]:
    if depth > _MAX_CAUSE_DEPTH:
        return
    if isinstance(value, list):
        for entry in value:
            yield from _iter_causes(entry, depth + 1)
    elif isinstance(value, dict):
        # A validation error of FastAPI, which vLLM and Mistral return.
        if isinstance(location := value.get("loc"), list):
            yield f"{'.'.join(map(str, location))}: {value.get('msg')}"
            return
        for field in _CAUSE_FIELDS:
            yield from _iter_causes(value.get(field), depth + 1)
    elif isinstance(value, str) and value.strip():
        # A proxy may quote the provider's JSON body as a string.
        try:
            nested_causes = list(islice(_iter_causes(from_json(value), depth + 1), _MAX_CAUSES))
        except ValueError:
            nested_causes = []
        yield from nested_causes or [value.strip()]


def raise_for_error(body: Any) -> None:
    """Raise if `body` is an error, which providers also send in a 200 response or a stream."""
    if isinstance(body, list) and body:
        body = body[0]
    if not (body.get("error") or "error" in (body.get("type"), body.get("object"))):
        return
    error = body["error"] if isinstance(body.get("error"), dict) else body
    labels = [str(error.get(field)) for field in ("code", "type")]
    statuses = (
        int(label) if label.isdecimal() else _STATUS_BY_ERROR_TYPE.get(label, 0) for label in labels
    )
    code = next(filter(None, map(_ERROR_CODE_BY_STATUS.get, statuses)), None)
    message = f"The model's provider reported an error. {extract_error_message(body)}"
    raise ServiceError(code or "upstream_failed", message.strip())


async def parse_error_response(response: StreamedResponse, model_name: str) -> ServiceError:
    message = f"The provider of {model_name} responded with HTTP {response.status}."
    if response.status in (401, 403):
        # These bodies quote parts of the key, which masking cannot recognise.
        return ServiceError("upstream_failed", f"{message} Check the model's api_key.")
    body = await response.read()
    try:
        cause = extract_error_message(from_json(body))
    except ValueError:
        is_text = response.media_type == "text/plain"
        cause = body.decode(errors="replace") if is_text else "Its response is not JSON."
    code = _ERROR_CODE_BY_STATUS.get(response.status, "upstream_failed")
    return ServiceError(code, f"{message} {cause}".strip(), retry_after=response.retry_after)
