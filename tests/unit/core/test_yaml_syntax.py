import pytest
import yaml

from sidelane_core.yaml_parser import YamlError, parse_yaml


@pytest.mark.parametrize(
    "text",
    [
        "a:\n  b: |-\n    \t\n    text\n  c: 1\n",
        "a: |\r\n\r\n  \tindented\r\n  text\r\nb: |\n  x |\n  \ty\n",
    ],
)
def test_tab_can_start_a_block_scalar(text):
    assert parse_yaml(text).value == yaml.load(text, yaml.SafeLoader)


def test_tab_as_indentation_after_a_block_scalar_is_rejected():
    with pytest.raises(YamlError, match="Indent with spaces"):
        parse_yaml("a:\n  b: |\n  \tc: 1\n")


def test_no_break_space_is_named_with_its_line():
    with pytest.raises(YamlError, match="Line 1: Replace the no-break space"):
        parse_yaml("name:\xa0form\nfields: []\n")
