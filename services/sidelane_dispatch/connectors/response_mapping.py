"""Conversion of an HTTP response to a tool result."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.masking import Masker
from sidelane_protocols.http_body import decode_body, is_json_media_type, is_text_media_type
from sidelane_runtime.process_pool import offload_if_large
lazy from sidelane_egress import (
    EgressResponse,  # A worker process loads this module, and makes no call.
)


class _ResponseData(NamedTuple):
    status: int
    media_type: str
    charset: str | None
    body: bytes


async def build_tool_result(
    tool: str, response: EgressResponse, header_names: Sequence[str], masker: Masker
) -> ToolResult:
    response_data = _ResponseData(
        response.status, response.media_type, response.charset, response.body
    )
    result = await offload_if_large(
        len(response.body), _convert_response, tool, response_data, masker
    )
    if response.has_any_header(header_names):
        headers = {
            name: masker.mask_text(value)
            for name in header_names
            if (value := response.get_joined_header(name))
        }
        result = result.model_copy(update={"headers": headers or None})
    if result.is_error and (retry_after := response.retry_after):
        result = result.model_copy(update={"retry_after": retry_after})
    return result


def _convert_response(tool: str, response: _ResponseData, masker: Masker) -> ToolResult:
    text = _decode_text(response)
    if not 200 <= response.status < 300:
        detail = f"\n{masker.mask_text(text)}" if text else ""
        message = f"{tool} failed: the API answered {response.status}.{detail}"
        return ToolResult.from_text(message, f"http_{response.status}")
    if not response.body:
        return ToolResult()
    if text is None:
        return ToolResult(content=to_json([_build_binary_block(response, masker)]))
    if is_json_media_type(response.media_type):
        has_secret = masker.has_match(text)
        try:
            value = from_json(text, allow_inf_nan=False)
        except ValueError:
            return ToolResult.from_text(masker.mask_text(text) if has_secret else text)
        if has_secret:
            # Mask the parsed value, so that the text is valid JSON even if a secret was a number.
            text = to_json(masker.mask_json(value), inf_nan_mode="null").decode()
        return ToolResult.from_text(text, structured=text.encode())
    return ToolResult.from_text(masker.mask_text(text))


def _decode_text(response: _ResponseData) -> str | None:
    """Decode the body of `response`. Return None for binary data or an unknown charset."""
    media_type = response.media_type
    if is_text_media_type(media_type):
        return decode_body(response.body, response.charset)
    # An error's message is often sent with the media type of the file that was requested.
    if not media_type or not 200 <= response.status < 300:
        return decode_body(response.body, response.charset, is_strict=True)
    return None


def _build_binary_block(response: _ResponseData, masker: Masker) -> dict[str, Any]:
    media_type = masker.exclude_words().mask_text(response.media_type) or "application/octet-stream"
    data = base64.b64encode(masker.mask_bytes(response.body)).decode()
    family = media_type.partition("/")[0]
    if family in ("image", "audio"):
        return {"type": family, "data": data, "mimeType": media_type}
    # The request URL is not used, because it can contain variable values.
    resource = {"uri": "sidelane://result", "mimeType": media_type, "blob": data}
    return {"type": "resource", "resource": resource}
