import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_cli.errors import CommandError
from sidelane_cli.remote.declarations import build_export_document
from sidelane_cli.remote.yaml_files import read_file, to_yaml

TEXT = (
    st.text(max_size=90)
    | st.text("0123456789eEox._+-:~ \n<")
    | st.sampled_from(["no", "<<", "0o7", "1e3"])
)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.dictionaries(
    TEXT,
    st.recursive(SCALARS | TEXT, lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=6),
    max_size=4,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES)
def test_exported_values_round_trip(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "exported"
    for text in to_yaml(value), json.dumps(value), json.dumps(value, ensure_ascii=False, indent=2):
        path.write_bytes(text.encode())
        assert json.dumps(read_file(path).documents) == json.dumps([value])


def test_no_two_secrets_share_an_environment_variable():
    declarations = [
        {"collection": "models", "body": {"name": name, "api_key": {}}, "secrets": [["api_key"]]}
        for name in ("a-b", "a.b", "A_B")
    ]
    names = [body["api_key"]["$env"] for body in build_export_document(declarations)["models"]]
    assert names[0] == "MODELS_A_B_API_KEY" and len(set(names)) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n\tb: 1", "Line 2: Indent with spaces"),
        ("a:\n  - b:\xa01\n    c: 2", "Line 2: Replace the no-break space"),
        ("```yaml\na: 1\n```", "Line 1: Remove the Markdown fence"),
        ('// tools\n{\n  "a": 1\n}', "Line 1: JSON has no comments"),
    ],
)
def test_parse_error_names_its_cause(tmp_path, text, cause):
    (tmp_path / "a").write_bytes(text.encode())
    with pytest.raises(CommandError, match=cause):
        read_file(tmp_path / "a")
