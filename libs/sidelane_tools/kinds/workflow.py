"""Workflows as tools."""

from sidelane_contracts.composite_tools import CALL_WORKFLOW
from sidelane_tools.catalog import ToolKind
from sidelane_tools.composite_tools import build_composite_tool
from sidelane_validation.composite.workflow import Workflow

KIND = ToolKind.from_collection(
    Workflow, lambda snapshot, record: build_composite_tool(snapshot, record, CALL_WORKFLOW)
)
