"""The names, descriptions and schemas of the form tools are public."""

import json
from pathlib import Path

from sidelane_contracts.forms_api.operations import API_OPERATIONS, LAUNCH_FROM_CHAT
from sidelane_forms.tools.table import API_TOOLS, MCP_TOOLS


def test_mcp_tool_definitions_match_the_published_ones():
    expected = json.loads(Path(__file__).with_name("mcp_tool_definitions.json").read_text())
    assert [tool.definition for tool in MCP_TOOLS] == expected


def test_each_api_operation_has_exactly_one_implementation():
    expected = {operation.name for operation in API_OPERATIONS} | {LAUNCH_FROM_CHAT}
    expected |= {tool.name for tool in MCP_TOOLS}
    assert sorted(tool.name for tool in API_TOOLS) == sorted(expected)
