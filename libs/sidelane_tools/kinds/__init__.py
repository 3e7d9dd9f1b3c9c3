"""One module for each kind of tool. Its `KIND` tells the catalog how to build those tools."""

from collections.abc import Sequence

from sidelane_tools.catalog import ToolKind
from sidelane_tools.kinds import agent, alias, connector, forms, mcp, script, workflow

TOOL_KINDS: Sequence[ToolKind] = (
    agent.KIND,
    alias.KIND,
    connector.KIND,
    forms.KIND,
    mcp.KIND,
    script.KIND,
    workflow.KIND,
)
