import json
import subprocess
import sys

import pytest

from sidelane_core.yaml_parser import YamlError, parse_yaml
from sidelane_forms.definitions.loader import load_definitions
from sidelane_forms.definitions.roles import build_user
from sidelane_forms.definitions.schema import Config
from tests.harness.forms import build_field, build_form, build_subform, write_yaml

VALID_FORM = """\
name: Café
type: ansible
playbook: site.yaml
roles: [public]
help: |
  Één
  twee
fields:
  - name: answer
    type: text
    default: YES
"""


def write_and_load(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            (directory / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        else:
            write_yaml(directory / name, content)
    return load_definitions(directory)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "\ufeff" + VALID_FORM),
        ("a.yaml", VALID_FORM.replace("\n", "\r\n")),
        ("a.yaml", VALID_FORM.encode("utf-16")),
        ("a.yaml", f"---\n{VALID_FORM}---\n"),
        ("a.yaml", VALID_FORM.replace("ansible\n", "ansible\t\n")),
        ("déjà vu/A.YML", VALID_FORM),
    ],
)
def test_encoding_and_whitespace_variants_load_identically(tmp_path, name, content):
    clean = write_and_load(tmp_path / "clean", {"forms/a.yaml": VALID_FORM}).forms["Café"]
    variant = write_and_load(
        tmp_path / "saved", {f"forms/{name}": content, "forms/._a.yaml": b"\0"}
    )
    assert not variant.errors
    assert variant.forms["Café"].definition == clean.definition | {"source": name}


def test_yaml_is_version_1_2():
    assert parse_yaml("a\n---\n---\nb", multi_document=True).value == ["a", "b"]
    text = "[no, on, YES, 2030-01-01, 1:30, 010, 0o10, 1_000, 1e3, ~, True, '1', !!str 1, .inf]"
    expected = [
        "no",
        "on",
        "YES",
        "2030-01-01",
        "1:30",
        10,
        8,
        "1_000",
        1000,
        None,
        True,
        "1",
        "1",
        ".inf",
    ]
    assert parse_yaml(text).value == expected
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}").value["b"] == {"x": 1, "y": 2}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(40))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(900))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expand"),
        (CHAIN, "nested"),
        ("[" * 100_000, "nest"),
        ("&a [*a]", "no anchor"),
    ],
    ids=["bomb", "chain", "deep", "cycle"],
)
def test_yaml_bombs_and_deep_nesting_are_rejected(text, cause):
    with pytest.raises(YamlError, match=cause):
        parse_yaml(text)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (VALID_FORM.encode("latin-1"), 1, "UTF-8"),
        (VALID_FORM + "\t- x\n", 12, "invalid YAML"),
        (f"```yaml\n{VALID_FORM}```\n", 1, "fence"),
        (VALID_FORM + "name: again\n", 12, "'name' appears twice"),
        (VALID_FORM + "---\na: 1\n", 12, "second YAML document"),
        (VALID_FORM.replace("type: text", "type: txt"), 10, "field 'answer', type"),
        (VALID_FORM.replace("type: text", "type: list"), 9, "needs `subform`"),
        (VALID_FORM.replace("type: text", "type: list\n    subform: row"), 1, "no form 'row'"),
        (VALID_FORM.replace("playbook: site.yaml\n", ""), 1, "needs `playbook`"),
        (VALID_FORM.replace("roles: [public]\n", ""), 1, "needs `roles`"),
        (VALID_FORM + "varsFiles: [gone.yaml]\n", 1, "gone.yaml"),
        ("- just text\n", 1, "should be a mapping"),
    ],
)
def test_invalid_file_reports_path_line_and_cause(tmp_path, content, line, cause):
    definitions = write_and_load(
        tmp_path, {"forms/bad.yaml": content, "forms/good.yaml": build_form("good")}
    )
    [error] = definitions.errors
    assert (error.file, error.line, list(definitions.forms)) == ("forms/bad.yaml", line, ["good"])
    assert cause in error.message


def test_config_file_takes_precedence_and_a_forms_key_is_accepted(tmp_path):
    parent = build_form(
        "parent", build_field("rows", "list", subform="row"), varsFiles=["a.yaml", "b.yaml"]
    )
    definitions = write_and_load(
        tmp_path,
        {
            "forms.yaml": {
                "constants": {"c": 1, "v": 0},
                "forms": [build_form("twice", description="base")],
            },
            "forms/z.yaml": {"forms": [parent, build_subform("row"), build_form("twice")]},
            "a.yaml": {"v": {"x": 1, "y": 1}},
            "vars/b.yaml": {"v": {"y": 2}},
        },
    )
    assert list(definitions.forms) == ["twice", "parent", "row"] and not definitions.errors
    assert definitions.forms["twice"].spec.description == "base"
    assert definitions.forms["parent"].constants == {"c": 1, "v": {"x": 1, "y": 2}}
    assert "forms.yaml has a form of this name" in definitions.warnings[0].message


@pytest.mark.parametrize(
    "properties",
    [
        {"aproval": {"roles": []}},
        {"type": "multistep", "steps": [{"playbook": "a", "Check": True}]},
    ],
)
def test_misspelled_safety_property_rejects_the_form(tmp_path, properties):
    write_yaml(tmp_path / "forms/a.yaml", build_form("a", **properties))
    definitions = load_definitions(tmp_path)
    assert not definitions.forms and "did you mean" in definitions.errors[0].message


def test_an_empty_file_is_a_warning(tmp_path):
    assert write_and_load(tmp_path, {"a.yaml": "# soon\n"}).warnings == [
        ("a.yaml", 1, "the file is empty")
    ]


def test_a_subform_cannot_contain_itself(tmp_path):
    definitions = write_and_load(
        tmp_path, {"a.yaml": build_subform("row", build_field("rows", "list", subform="row"))}
    )
    assert "contains itself" in definitions.errors[0].message


def run_forms_check(*arguments):
    command = [sys.executable, "-m", "sidelane_cli", "forms", "check", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_check_reports_warnings_and_fails_on_errors(tmp_path):
    invalid_lines = "    dependencies: [{name: anwser, values: [1]}]\n"
    invalid_lines += "    model: $(t).title\n    requierd: true\n"
    write_and_load(tmp_path, {"forms/a.yaml": VALID_FORM + invalid_lines})
    result = run_forms_check(tmp_path, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["forms"], report["errors"]) == (0, ["Café"], [])
    assert {(warning["file"], warning["line"]) for warning in report["warnings"]} == {
        ("forms/a.yaml", 9)
    }
    unknown, model, typo = (warning["message"] for warning in report["warnings"])
    assert "field 'answer' refers to the unknown name 'anwser'" in unknown
    assert "literal key" in model and "did you mean 'required'" in typo

    write_and_load(tmp_path, {"forms/b.yaml": "a: ["})
    result = run_forms_check(tmp_path)
    assert (
        result.returncode == 1
        and f"{tmp_path}/forms/b.yaml:2: error: invalid YAML" in result.stdout
    )
    assert "does not exist" in run_forms_check(tmp_path / "nothing").stderr


def test_role_options_are_anded_with_public_and_defaults_as_fallback():
    config = Config(
        roles=[
            {"name": "a", "groups": ["local/a"], "options": {"showLogs": True, "showJobs": True}},
            {
                "name": "b",
                "users": ["local/ann"],
                "options": {"showLogs": False, "enableLogin": False},
            },
            {"name": "public", "options": {"showJobs": False, "allowJobRelaunch": True}},
        ]
    )
    ann, bob = build_user(config, "ann", ["local/a"]), build_user(config, "bob")
    assert (ann.roles, bob.roles) == (("a", "b", "public"), ("public",))
    options = ("showLogs", "showJobs", "allowJobRelaunch", "allowLogin", "allowScheduledJobs")
    assert [ann.is_allowed(option) for option in options] == [False, True, True, False, False]
    assert [bob.is_allowed(option) for option in options] == [False, False, True, True, False]
    assert build_user(config, "root", admin=True).is_allowed("allowScheduledJobs")


def test_check_fails_on_a_regex_that_javascript_cannot_compile(tmp_path):
    fields = """\
  - {name: host, type: text, regex: "(?i)^test-[a-z]+$"}
  - {name: named, type: text, regex: "^(?<digit>[0-9])$"}
  - {name: rows, type: table, tableFields: [{name: id, type: text, regex: "(?P<id>a)"}]}
"""
    write_and_load(tmp_path, {"forms/a.yaml": VALID_FORM + fields})
    result = run_forms_check(tmp_path, "--json")
    errors, first_line = json.loads(result.stdout)["errors"], VALID_FORM.count("\n") + 1
    assert result.returncode == 1
    assert [error["line"] for error in errors] == [first_line, first_line + 2]
    assert "field 'host' has a regex that is not a valid" in errors[0]["message"]
    assert "field 'rows' column 'id'" in errors[1]["message"]
