"""The MCP annotations of a tool."""

from typing import Any

from sidelane_tools.tool import Tool


def build_annotations(
    read_only: bool, destructive: bool | None, idempotent: bool
) -> dict[str, bool]:
    """If `destructive` is None, its hint is omitted, and MCP clients assume true."""
    destructive_hint = {} if destructive is None else {"destructiveHint": destructive}
    return {"readOnlyHint": read_only, **destructive_hint, "idempotentHint": idempotent}


def get_annotations(tool: Tool) -> dict[str, Any]:
    """Return those of a connector or an upstream server. A declared `read_only` has precedence."""
    annotations: dict[str, Any] = tool.listing.get("annotations") or {}
    if tool.read_only and not annotations.get("readOnlyHint"):
        return annotations | {"readOnlyHint": True, "destructiveHint": False}
    return annotations
