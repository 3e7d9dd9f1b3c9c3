"""Events and errors in the formats of the OpenAI and Anthropic APIs."""

from typing import Any

from pydantic_core import to_json

from sidelane_core.errors import ServiceError

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
# The turns service reports these fields by their Responses API names.
_ANTHROPIC_FIELDS = {"input": "messages", "reasoning.effort": "output_config.effort"}


def encode_sse_event(event: dict[str, Any]) -> bytes:
    return b"event: %b\n%b" % (event["type"].encode(), encode_sse_data(to_json(event)))


def encode_sse_data(json: bytes) -> bytes:
    """Encode `json` as a data line, escaping Unicode line separators that some clients split on."""
    if not json.isascii():
        for separator in "\x85\u2028\u2029":
            json = json.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % json


def get_api_status(service_error: ServiceError) -> int:
    """Return the HTTP status of `service_error`, with 422 as 400: neither API uses 422."""
    return 400 if service_error.status == 422 else service_error.status


def build_openai_error(service_error: ServiceError) -> dict[str, Any]:
    status = get_api_status(service_error)
    error_type = "rate_limit_error" if status == 429 else "invalid_request_error"
    return {
        "error": {
            "message": service_error.summary,
            "type": "server_error" if status >= 500 else error_type,
            "param": service_error.field,
            "code": "invalid_request" if status == 400 else service_error.code,
        }
    }


def build_openai_error_event(service_error: ServiceError) -> dict[str, Any]:
    """Build an event in both OpenAI's flat and Open Responses' nested form; the SDK then raises."""
    error = build_openai_error(service_error)["error"]
    return {**error, "type": "error", "error": error}


def build_anthropic_error(service_error: ServiceError) -> dict[str, Any]:
    status, message = get_api_status(service_error), service_error.summary
    if service_error.field:
        message = message.removeprefix(f"{service_error.field}: ")
        message = f"{_ANTHROPIC_FIELDS.get(service_error.field, service_error.field)}: {message}"
    error_type = _ANTHROPIC_TYPES.get(
        status, "api_error" if status >= 500 else "invalid_request_error"
    )
    return {"type": "error", "error": {"type": error_type, "message": message}}
