import pytest

from sidelane_core.sensitive_values import Variables
from sidelane_validation.composite.workflow import Workflow


@pytest.mark.parametrize(
    ("value", "equals", "expected"),
    [(1, 1.0, True), (True, True, True), (True, 1, False), (0, False, False), ("1", 1, False)],
)
def test_comparison_uses_json_types(value, equals, expected):
    step = {"id": "a", "tool": "api__t", "if": {"value": "{n}", "equals": equals}}
    workflow = Workflow(name="w", parameters={"properties": {"n": {}}}, steps=[step])
    values = workflow.build_template_values(Variables(), {"n": value})
    assert workflow.compiled.steps["a"].should_run(values) is expected
