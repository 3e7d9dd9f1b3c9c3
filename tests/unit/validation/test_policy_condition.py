import random
import subprocess
import sys

import pytest

from sidelane_core.errors import ServiceError
from sidelane_validation.policy_condition import MAX_INLINE_COST, Condition, evaluate_condition

CONTEXT = {
    "tool": {"name": "api__a", "read_only": True},
    "arguments": {"a": 1, "b": "arguments.c", "ab": [1, 2], "size": 3},
    "conversation": {"untrusted": False},
}
OPERANDS = [
    *("tool.read_only", "tool.name == 'b'", "conversation.untrusted", "has(arguments.absent)"),
    *("arguments.a > 0", "arguments['a'] < 0", "'b' in arguments", "'a' + 'b' in arguments"),
    *("size(arguments) == 4", "arguments.size() == 4", "arguments.size == 3", "arguments.absent"),
    *("arguments.b == 'arguments.c'", "arguments.exists(k, k == 'ab')", "r'\\' != arguments.b"),
    *("arguments.ab.all(x, x > 1 && tool.read_only)", "arguments // '\n . a == 1"),
    *("'''it's''' != arguments.b", "arguments['\\x61'] == 1", "(arguments).a == 1"),
]


def build_expression(generator, depth=3):
    if not depth or generator.random() < 0.2:
        return generator.choice(OPERANDS)
    template = generator.choice(["({}) && ({})", "({}) || ({})", "!({})", "({}) ? ({}) : ({})"])
    return template.format(*(build_expression(generator, depth - 1) for _ in range(3)))


def test_selected_fields_and_partial_evaluation_preserve_the_value():
    generator = random.Random(1)
    for _ in range(500):
        source = build_expression(generator)
        expected = evaluate_condition(source, CONTEXT)
        selected = {
            name: {
                key: value for key, value in CONTEXT[name].items() if keys is None or key in keys
            }
            for name, keys in Condition(source).fields.items()
        }
        assert evaluate_condition(source, selected) == expected, source
        partial_value = evaluate_condition(source, {"tool": CONTEXT["tool"]})
        assert isinstance(partial_value, str) or partial_value == expected, source


@pytest.mark.parametrize("source", [*OPERANDS, "type(arguments.a) == int", "'a' in variables"])
def test_valid_source_is_accepted(source):
    Condition(source).check_source()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", "syntax error at line 1"),
        ("true &&\n 1 +", "line 2, column 5"),
        ("(" * 2000, "not valid CEL"),
        ("argument.a", "reads argument."),
        ("tool.readonly", "tool has name, read_only"),
        ("arguments.a.lowerAscii() == 'a'", "calls lowerAscii"),
        ("variables[arguments.a] == 1", "must name each variable"),
        ("[1].all(tool, tool > 0)", "variable of a macro"),
    ],
)
def test_invalid_source_is_rejected(source, expected):
    with pytest.raises(ServiceError, match=expected):
        Condition(source).check_source()


@pytest.mark.parametrize(
    ("source", "input_bytes", "is_inline"),
    [
        ("arguments.a > 1", 1000, True),
        ("arguments.a.all(x, x > 1)", 50, True),
        ("arguments.a.all(x, x > 1)", 1000, False),
        ("arguments.a.all(x, arguments.a.all(y, x > y))", 50, False),
        ("arguments.a.matches('a')", 1, False),
        ("arguments.a == 'matches(' // all(", 1000, True),
    ],
)
def test_cost_estimate(source, input_bytes, is_inline):
    assert (Condition(source).estimate_cost(input_bytes) <= MAX_INLINE_COST) == is_inline


@pytest.mark.parametrize(
    "source", ["1", "null", "arguments.b", "int(arguments.b) > 0", "1 / 0 > 0"]
)
def test_failure_reason_has_no_value(source):
    outcome = evaluate_condition(source, CONTEXT)
    assert isinstance(outcome, str) and "arguments.c" not in outcome


def test_pipeline_does_not_import_cel():
    code = "import sys, sidelane_tools.pipeline; sys.exit('cel' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_evaluation_does_not_import_the_command_line_of_cel():
    code = """
import sys
from sidelane_validation.policy_condition import evaluate_condition
assert evaluate_condition("1 < 2", {}) is True
assert not {"prompt_toolkit", "rich"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
