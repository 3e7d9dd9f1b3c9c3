"""Code that a model wrote. `ref.id` has the ids of its toolsets, separated by spaces."""

from sidelane_contracts.base import Subject
from sidelane_contracts.calls import ToolCall, ToolResult

CALL_CODE = Subject("dispatch", "call_code", ToolCall, ToolResult, has_side_effects=True)
