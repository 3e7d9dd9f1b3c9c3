"""The response formats of the routes that implement OpenAI's and Anthropic's APIs."""

from typing import Any

from pydantic_core import to_json

from sidelane_core.errors import ServiceError
from sidelane_gateway.http.context import HttpContext, build_error_headers
from sidelane_gateway.http.openapi import describe_json
from sidelane_protocols.llm_api_errors import (
    build_anthropic_error,
    build_openai_error,
    get_api_status,
)

# For the OpenAPI document.
RESPONSES = {
    "200": describe_json({"type": "object"}),
    "default": {"description": "An error, in that API's own shape."},
}


async def write_openai_error(context: HttpContext, error: ServiceError) -> None:
    await _write_error(context, error, build_openai_error(error))


async def write_anthropic_error(context: HttpContext, error: ServiceError) -> None:
    await _write_error(context, error, build_anthropic_error(error))


async def _write_error(context: HttpContext, error: ServiceError, body: dict[str, Any]) -> None:
    # A turn returns 429 or 503 only before any tool has run. The SDKs would retry other errors too.
    retry_headers = [] if error.status in (429, 503) else [(b"x-should-retry", b"false")]
    headers = [*build_error_headers(error), *retry_headers]
    await context.send_response(get_api_status(error), to_json(body), headers=headers)
