"""Converts an upstream server's result to a `ToolResult`."""

import re
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.calls import ToolResult
from sidelane_protocols.mcp.content import downgrade_blocks, to_text_block

# Group 1 matches what must be preserved: an escaped backslash or a complete surrogate pair.
_LONE_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def parse_jsonrpc_message(data: bytes, is_tool_call: bool = True) -> dict[str, Any]:
    """Parse the JSON-RPC message `data`. If `is_tool_call`, `result.content` is a `ToolResult`.

    Large values are re-encoded immediately, so they are cheap to pass between processes.
    """
    try:
        message = from_json(data)
    except ValueError:
        # JavaScript emits a lone surrogate when it truncates a string, which `from_json` rejects.
        message = from_json(_LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", data))
    if not isinstance(message, dict):
        return {}
    if is_tool_call and isinstance(result := message.get("result"), dict):
        result["content"] = _build_tool_result(result)
    return message


def _build_tool_result(result: dict[str, Any]) -> ToolResult:
    content, value = result.get("content") or [], result.pop("structuredContent", None)
    blocks = downgrade_blocks(content if isinstance(content, list) else [content])
    structured = None if value is None else to_json(value, inf_nan_mode="null")
    # Models and older clients read only `content`.
    if structured and not blocks:
        blocks = [to_text_block(structured.decode())]
    return ToolResult(
        content=to_json(blocks, inf_nan_mode="null"),
        structured=structured,
        error="tool_error" if result.get("isError") else None,
    )
