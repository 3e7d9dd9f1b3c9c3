"""The names and capability declarations of MCP's tasks extension."""

from typing import Any

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
TASKS_CAPABILITIES: dict[str, Any] = {"extensions": {TASKS_EXTENSION: {}}}
TASK_NOTIFICATION = "notifications/tasks"
TASK_IDS_FIELD = "taskIds"
MISSING_CAPABILITY = -32021


def has_tasks_extension(capabilities: object) -> bool:
    extensions = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS_EXTENSION), dict)
