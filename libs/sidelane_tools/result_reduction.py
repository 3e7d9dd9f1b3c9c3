"""`result_filter` and `max_result_chars`. Both must receive a result that is already masked."""

from contextlib import suppress

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_core.truncation import shorten_text, truncate_json
from sidelane_runtime.process_pool import offload_if_large
from sidelane_runtime.result_filters.pool import FILTER_POOL, FilterError
from sidelane_tools.tool import Tool

FILTER_FAILED = "filter_failed"


async def filter_result(org: str, tool: Tool, result: ToolResult) -> ToolResult:
    """Apply the filters of `tool` to a successful `result`. One that is not JSON is unchanged."""
    document = result.structured or await offload_if_large(
        len(result.content), _extract_json_text, result.content
    )
    if document is None:
        return result
    try:
        for source in tool.result_filters:
            document = await FILTER_POOL.apply_filter(org, source, document)
    except FilterError as error:
        # The unfiltered result is not returned, because the filter may exist to hide fields.
        content = _encode_text(f"{tool.name} ran, but its result_filter {error}.")
        changes = {"content": content, "structured": None, "error": FILTER_FAILED}
        return result.model_copy(update=changes)
    text = from_json(document) if document.startswith(b'"') else document.decode()
    return result.model_copy(update={"content": _encode_text(text), "structured": document})


async def truncate_result(result: ToolResult, max_chars: int) -> ToolResult:
    size = max(len(result.content), len(result.structured or b""))
    if size <= max_chars:
        return result
    return await offload_if_large(size, _truncate_blocks, result, max_chars)


def _encode_text(text: str) -> bytes:
    return ToolResult.from_text(text).content


def _extract_json_text(content: bytes) -> bytes | None:
    """Return the only block's text if it is a JSON array or object, as many MCP servers send."""
    match from_json(content):
        case [{"type": "text", "text": str(text)}]:
            with suppress(ValueError):
                if isinstance(from_json(text, allow_inf_nan=False), list | dict):
                    return text.encode()
    return None


def _truncate_blocks(result: ToolResult, max_chars: int) -> ToolResult:
    text, structured = result.get_text(), result.structured
    is_structured_long = structured is not None and len(structured.decode()) > max_chars
    if len(text) <= max_chars and not is_structured_long:
        return result
    # The two usually have the same value, which is then parsed once.
    is_duplicate = structured == text.encode()
    if structured and is_structured_long:
        structured = (truncate_json(structured, max_chars) or "").encode() or None
    if is_duplicate and structured:
        text = structured.decode()
    elif len(text) > max_chars:
        text = shorten_text(text, max_chars)
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += (block for block in result.parse_blocks() if block["type"] != "text")
    return result.model_copy(update={"content": to_json(blocks), "structured": structured})
