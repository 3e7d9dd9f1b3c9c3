import json

import pytest

from sidelane_forms.errors import FormError
from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_subform,
    get_fields_by_name,
)

HOST = build_subform(
    "host",
    build_field("name", required=True, model="host.name"),
    build_field("addr", default="'$(name)' + '/24'", evalDefault=True),
    build_expression_field("zone", "'$(__parent__.zone)'"),
)
LOGIN = build_subform(
    "login",
    build_field("user"),
    build_field("pw", "password"),
    build_expression_field("copy", "'$(pw)'"),
)
HOSTS = [
    build_expression_field("zone", "'eu'", output=False),
    build_field("hosts", "list", subform="host"),
]


def test_rows_are_rebuilt_from_their_subform(form_resolver):
    submitted_value = {
        "hosts": [{"name": "a", "zone": "forged", "more": 1, "__output__": {"x": 1}}]
    }
    resolution = form_resolver(
        *HOSTS,
        build_expression_field("first", "$(hosts)[0].host.name"),
        values=submitted_value,
        subforms=[HOST],
    )
    row = {"host": {"name": "a"}, "addr": "a/24", "zone": "eu"}
    assert resolution.extravars == {"hosts": [row], "first": "a"}
    assert get_fields_by_name(resolution.build_report())["hosts"]["value"][0]["__output__"] == row
    assert resolution.user_input == {"hosts": [{"name": "a"}]}
    assert form_resolver(*HOSTS, subforms=[HOST]).extravars == {"hosts": []}


def test_empty_row_waits_and_never_exposes_source_text(form_resolver):
    resolution = form_resolver(*HOSTS, values={"hosts": [{"name": "a"}, {}]}, subforms=[HOST])
    assert resolution.validation.row_errors == {
        "hosts": [{"index": 1, "missing": ["name"], "waiting": ["addr"]}]
    }
    assert resolution.validation.invalid == ["hosts"] and "$(" not in json.dumps(
        resolution.build_report()
    )


def test_one_row_resolves_against_its_parent(async_runner, form_driver):
    form = form_driver.load_form(*HOSTS, subforms=[HOST])
    resolution = async_runner(
        form_driver.resolve_form(form, {"name": "a"}, subform="host", parent={"zone": "forged"})
    )
    assert resolution.extravars["zone"] == "eu"


@pytest.mark.parametrize(
    ("container_field", "submitted_value"),
    [
        (build_field("x", "yaml", subform="login"), {"pw": "hunter2"}),
        (build_field("x", "yaml", subform="login"), "pw: hunter2"),
        (build_field("x", "yaml", subform="login"), "pw: [hunter2"),
        (build_field("x", "yaml", subform="login"), [{"pw": "hunter2"}]),
        (build_field("x", "list", subform="login"), [{"pw": "hunter2"}]),
        (build_field("x", "list", subform="login"), [{"pw": ["hunter2"]}]),
        (build_field("x", "list", subform="login"), {"pw": "hunter2"}),
        (build_field("x", "list", subform="login", default=[{"pw": "hunter2"}]), []),
        (
            build_field("x", "list", subform="login", deleteMarker="gone"),
            [{"pw": "hunter2", "copy": "hunter2", "gone": True}],
        ),
        (build_field("x", "table", tableFields=LOGIN["fields"]), [{"pw": "hunter2"}]),
    ],
)
def test_nested_password_is_never_reported(form_resolver, container_field, submitted_value):
    resolution = form_resolver(
        container_field,
        build_expression_field("all", "JSON.stringify($(x))"),
        values={"x": submitted_value},
        subforms=[LOGIN],
    )
    assert "hunter2" not in json.dumps(
        [resolution.build_report(), resolution.masked_extravars, resolution.user_input]
    )


def test_lists_nest_and_report_their_password_fields(form_resolver):
    inner = build_subform(
        "inner",
        build_field("pw", "password"),
        build_expression_field("top", "$(__parent__.__parent__.top)"),
    )
    outer = build_subform("outer", build_field("items", "list", subform="inner"))
    resolution = form_resolver(
        build_field("groups", "list", subform="outer"),
        build_expression_field("top", "[1][0]"),
        values={"groups": [{"items": [{"pw": "hunter2"}]}]},
        subforms=[inner, outer],
    )
    assert resolution.extravars["groups"] == [{"items": [{"pw": "hunter2", "top": 1}]}]
    assert resolution.password_fields == ["groups[0].items[0].pw"]
    with pytest.raises(FormError, match="500 rows"):
        form_resolver(
            build_field("groups", "list", subform="outer"),
            build_expression_field("top", "1"),
            subforms=[inner, outer],
            values={"groups": [{"items": [{}] * 300}] * 2},
        )


def build_table_fields(**properties):
    uniqueness_rule = {"field": "taken", "description": "Taken", "when": "add"}
    columns = [
        build_field("name", notIn=uniqueness_rule),
        build_field("size", "enum", **{"from": "sizes"}),
    ]
    return (
        build_field(
            "t",
            "table",
            tableFields=columns,
            expression="[{id: 1, name: 'a', size: 's'}]",
            **properties,
        ),
        build_expression_field("sizes", "['s', 'l']", output=False),
        build_expression_field("taken", "['a', 'b']", output=False),
    )


INITIAL_ROW = {"id": 1, "name": "a", "size": "s"}


def test_table_retains_markers_and_only_undeclared_columns_from_its_source(form_resolver):
    assert form_resolver(*build_table_fields()).extravars == {"t": [INITIAL_ROW]}
    rows = [INITIAL_ROW | {"gone": True}, {"id": 2, "name": "c", "size": "l", "__inserted__": True}]
    resolution = form_resolver(*build_table_fields(deleteMarker="gone"), values={"t": rows})
    assert resolution.is_complete
    assert resolution.extravars["t"] == [rows[0], {"name": "c", "size": "l", "__inserted__": True}]


@pytest.mark.parametrize(
    ("properties", "rows", "expected_error"),
    [
        ({}, [INITIAL_ROW, {"name": "b"}], "notIn"),
        ({}, [INITIAL_ROW | {"size": "xl"}], "notInOptions"),
        ({}, "rows", "must be a list of objects"),
        ({"allowInsert": False}, [INITIAL_ROW, {"name": "c"}], "allowInsert"),
        ({"allowDelete": False}, [], "allowDelete"),
        (
            {"allowInsert": False, "readonlyColumns": ["name"]},
            [INITIAL_ROW | {"name": "c"}],
            "readonlyColumns",
        ),
    ],
)
def test_table_constraints_are_enforced(form_resolver, properties, rows, expected_error):
    resolution = form_resolver(*build_table_fields(**properties), values={"t": rows})
    assert resolution.validation.invalid == ["t"] and expected_error in json.dumps(
        resolution.validation.to_details()
    )


def test_wizard_resolves_completely_and_per_step(async_runner, form_driver):
    form = form_driver.load_form(
        wizard=[
            {"subform": "base", "defaultModel": "vm"},
            {
                "subform": "disk",
                "name": "extra",
                "defaultModel": "vm.disk",
                "when": "$(__parent__.base.big)",
            },
            {"subform": "notes", "optional": True},
        ],
        subforms=[
            build_subform(
                "base",
                build_field("name", required=True),
                build_field("big", "checkbox", model="/big"),
            ),
            build_subform("disk", build_field("label", default="$(__parent__.base.name)-data")),
            build_subform("notes", build_field("text", required=True)),
        ],
    )
    base = {"name": "web", "big": True}
    all_steps = async_runner(form_driver.resolve_form(form, {"base": base}))
    assert all_steps.is_complete
    assert all_steps.extravars == {
        "vm": {"name": "web", "disk": {"label": "web-data"}},
        "big": True,
    }
    without_disk = async_runner(form_driver.resolve_form(form, {"base": {"name": "web"}}))
    assert without_disk.extravars == {"vm": {"name": "web"}, "big": False}
    step = async_runner(form_driver.resolve_form(form, subform="disk", parent={"base": base}))
    assert step.extravars == {"label": "web-data"}
    without_parent = async_runner(form_driver.resolve_form(form, subform="extra"))
    assert without_parent.build_report()["fields"][0]["waitingFor"] == ["__parent__.base.name"]
