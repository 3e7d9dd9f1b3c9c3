"""A held call pauses a model's code, which resumes without repeating a call."""

import pytest

from tests.harness.api import get_result_text
from tests.harness.approvals import TOOL, VARIABLES, ApprovalScenario
from tests.harness.mcp_calls import call_toolset_tool

CODE = "[await call_tool('lookup'), await call_tool('refund', {'amount': 5})]"


@pytest.fixture
def scenario(stack, api, upstream):
    scenario = ApprovalScenario(stack, api, upstream)
    members = [{"name": "api__*", "as": "*"}]
    scenario.create("toolsets", name="all", tools=members, code_mode=True, router=True)
    return scenario


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_paths"),
    [
        ("core__run_code", {"code": CODE}, ["/lookup", "/refund"]),
        ("core__call_tool", {"tool": "refund"}, ["/refund"]),
    ],
)
def test_inner_call_is_held_under_its_real_name(scenario, tool, arguments, expected_paths):
    def call_tool():
        return call_toolset_tool(scenario.app, tool, arguments, VARIABLES)["result"]

    assert call_tool()["isError"] and call_tool()["isError"]
    [approval] = scenario.list_pending()
    assert (approval["tool"], scenario.called_paths) == (TOOL, expected_paths[:-1])
    scenario.approve(approval["id"])
    result = call_tool()
    assert not result["isError"], get_result_text(result)
    assert scenario.called_paths == expected_paths
