"""openai-agents' own approval flows decide a call that Sidelane holds."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.harness.approvals import ARGUMENTS, TOOL, VARIABLES, ApprovalScenario
from tests.harness.fakes.model import build_tool_call_response
from tests.harness.packages import install_from_pypi

pytestmark = pytest.mark.timeout(900)

SCRIPT = Path(__file__).parent / "servers/openai_agents_approval.py"


@pytest.mark.parametrize("flow", ["callback", "interruption"])
@pytest.mark.parametrize(
    ("require_approval", "approve"), [("always", True), ("never", True), ("never", False)]
)
def test_approval_flow(stack, api, upstream, start_model, flow, require_approval, approve):
    python = install_from_pypi("openai-agents", "0.30.0", python="python3.14") / "python"
    scenario = ApprovalScenario(stack, api, upstream, approver="caller")
    # With "never", only the policy holds the call. With "always", only the request does.
    if require_approval == "always":
        api.delete("/policies/hold")
    scenario.create("toolsets", name="all", tools=["*"])
    model = start_model(build_tool_call_response(TOOL, **ARGUMENTS), "Finished.")
    config = {
        "url": stack.url,
        "key": scenario.app.key,
        "model": model.name,
        "variables": VARIABLES,
        "flow": flow,
        "require_approval": require_approval,
        "approve": approve,
    }

    process = subprocess.run(
        [python, SCRIPT], input=json.dumps(config), capture_output=True, text=True, check=False
    )

    assert process.returncode == 0, process.stderr
    expected = {"requests": [[TOOL, '{"amount":250}']], "output": "Finished."}
    assert json.loads(process.stdout) == expected
    assert scenario.called_paths == (["/refund"] if approve else [])
    [result_text] = model.get_tool_results()
    assert ('"done"' if approve else "The user rejected") in result_text
