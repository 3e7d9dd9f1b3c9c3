"""Scripts as tools."""

from sidelane_contracts.composite_tools import CALL_SCRIPT
from sidelane_tools.catalog import ToolKind
from sidelane_tools.composite_tools import build_composite_tool
from sidelane_validation.composite.script import Script

KIND = ToolKind.from_collection(
    Script, lambda snapshot, record: build_composite_tool(snapshot, record, CALL_SCRIPT)
)
