import pytest

from sidelane_forms.definitions.loader import load_definitions
from tests.harness.forms import build_field, build_form, write_yaml


@pytest.mark.parametrize(
    "form",
    [
        build_form("a", credentials={"database": "__self__"}),
        build_form(
            "a", type="multistep", steps=[{"type": "ansible", "vaultCredentials": "__self__"}]
        ),
        build_form("a", build_field("login", "credential", expression="'__self__'")),
        build_form("a", build_field("login", asCredential=True, default="__self__")),
        build_form("a", build_field("rows", "enum", query="select 1", dbConfig="__self__")),
    ],
)
def test_self_credential_gets_a_warning(tmp_path, form):
    write_yaml(tmp_path / "a.yaml", [form])
    [warning] = load_definitions(tmp_path / "a.yaml").warnings
    assert "uses the credential __self__" in warning.message
