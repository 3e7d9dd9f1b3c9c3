"""The reference from a call to the declaration version that it was validated against."""

from typing import Any

from sidelane_contracts.calls import ToolRef
from sidelane_runtime.records import Record


def build_tool_ref(record: Record[Any], member: str | None = None) -> ToolRef:
    return ToolRef(org=record.org, id=record.id, version=record.version, member=member)
