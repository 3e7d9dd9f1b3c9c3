"""Defaults, empty selections and failed lookups of choice fields."""

import pytest

from tests.harness.form_engine import FakeLookups
from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_subform,
    get_fields_by_name,
)

CITIES = [{"name": "Lyon"}, {"name": "Graz"}]
FAILING_LOOKUP = "fn.fnReadYamlFile('missing')"


@pytest.mark.parametrize(
    ("kind", "properties", "expected"),
    [
        ("enum", {"values": CITIES, "default": ["Graz"]}, {"city": "Graz"}),
        ("enum", {"values": CITIES, "default": [{"name": "Graz"}]}, {"city": "Graz"}),
        ("enum", {"values": CITIES, "default": "['Graz']", "evalDefault": True}, {"city": "Graz"}),
        ("enum", {"values": CITIES, "default": []}, {}),
        ("enum", {"values": CITIES, "default": ["Graz"], "multiple": True}, {"city": ["Graz"]}),
        ("radio", {"values": ["Lyon", "Graz"], "default": ["Graz"]}, {"city": "Graz"}),
    ],
)
def test_list_default_matches_the_cardinality_of_the_field(
    form_resolver, kind, properties, expected
):
    resolution = form_resolver(build_field("city", kind, **properties))
    assert resolution.is_complete and resolution.extravars == expected


def test_single_choice_with_several_defaults_is_invalid_until_chosen(form_resolver):
    city = build_field("city", "enum", values=CITIES, default=["Lyon", "Graz"])
    assert form_resolver(city).validation.invalid == ["city"]
    assert form_resolver(city, values={"city": "Lyon"}).is_complete


@pytest.mark.parametrize("multiple", [False, True])
@pytest.mark.parametrize("submitted_value", [[], {}, "", None, "__none__"])
def test_required_choice_rejects_every_empty_value(form_resolver, multiple, submitted_value):
    city = build_field("city", "enum", values=CITIES, required=True, multiple=multiple)
    resolution = form_resolver(city, values={"city": submitted_value})
    assert resolution.validation.missing == ["city"]
    assert resolution.build_report()["fields"][0]["validationErrors"][0]["type"] == "required"


def test_required_multiple_choice_rejects_all_of_zero_options(form_resolver):
    city = build_field(
        "city", "enum", expression="[]", required=True, multiple=True, default="__all__"
    )
    assert form_resolver(city).validation.missing == ["city"]


def test_report_lists_only_the_invalid_items(form_resolver):
    city = build_field("city", "enum", values=CITIES, multiple=True)
    [entry] = form_resolver(city, values={"city": ["Graz", "Oslo"]}).build_report()["fields"]
    assert (entry["value"], entry["invalidChoices"]) == ([{"name": "Graz"}, "Oslo"], ["Oslo"])


def test_failed_lookup_reports_the_submitted_choice(form_resolver):
    stage = build_field("stage", "enum", expression=FAILING_LOOKUP, default="__auto__")
    [entry] = form_resolver(stage, values={"stage": "test"}).build_report()["fields"]
    assert (entry["value"], entry["status"], entry["lookupFailed"]) == ("test", "error", True)
    assert entry["notInOptions"]


def test_unchecked_choice_does_not_reach_a_lookup(form_resolver):
    lookups = FakeLookups()
    resolution = form_resolver(
        build_field("host", "enum", expression=FAILING_LOOKUP),
        build_expression_field("state", "fn.fnRestBasic('get','https://$(host)/')"),
        values={"host": "a.test"},
        lookups=lookups,
    )
    assert resolution.validation.waiting == ["state"] and lookups.recorded_requests == [
        ("missing",)
    ]


@pytest.mark.parametrize(
    ("kind", "properties", "values", "is_complete"),
    [
        ("expression", {}, {}, False),
        ("expression", {"output": False, "hide": True}, {}, False),
        ("expression", {"default": []}, {}, True),
        ("expression", {"editable": True}, {"x": "typed"}, True),
        ("enum", {}, {}, False),
        ("enum", {"default": "prod"}, {}, False),
        ("enum", {"multiple": True, "default": "__all__"}, {}, False),
        ("enum", {"multiple": True}, {"x": "__all__"}, False),
        ("enum", {}, {"x": "__none__"}, True),
        ("list", {"subform": "row"}, {}, False),
    ],
)
def test_failed_lookup_blocks_unless_it_has_a_fallback(
    form_resolver, kind, properties, values, is_complete
):
    resolution = form_resolver(
        build_field("x", kind, expression=FAILING_LOOKUP, **properties),
        subforms=[build_subform("row", build_field("name"))],
        values=values,
    )
    assert resolution.validation.invalid == ([] if is_complete else ["x"])
    assert resolution.is_complete is is_complete


@pytest.mark.parametrize("ignore_incomplete", [False, True])
def test_lookup_with_an_unset_input_does_not_block(form_resolver, ignore_incomplete):
    lookup = build_expression_field(
        "x", "fn.fnReadYamlFile('$(path)')", ignoreIncomplete=ignore_incomplete
    )
    resolution = form_resolver(build_field("path"), lookup)
    assert (
        resolution.is_complete
        and "lookupFailed" not in get_fields_by_name(resolution.build_report())["x"]
    )
