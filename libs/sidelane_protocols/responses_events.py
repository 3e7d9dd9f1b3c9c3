"""The Responses API's stream events, as its SSE and WebSocket transports share them."""

from typing import Any

from sidelane_core.errors import ServiceError
from sidelane_protocols.llm_api_errors import build_openai_error, get_api_status

END_OF_STREAM = b"data: [DONE]\n\n"
TERMINAL_EVENT_TYPES = frozenset({"response.completed", "response.incomplete", "response.failed"})


def build_websocket_error(error: ServiceError, code: str | None = None) -> dict[str, Any]:
    """Build the WebSocket error envelope. With `code`, which the API defines, the status is 400."""
    if error.field == "previous_response_id" and error.status in (404, 422):
        code = "previous_response_not_found"
    fields = build_openai_error(error)["error"]
    if error.retry_after:
        fields["headers"] = {"retry-after": str(error.retry_after)}
    if code:
        return {"type": "error", "status": 400, "error": fields | {"code": code}}
    return {"type": "error", "status": get_api_status(error), "error": fields}
