import pytest

from tests.harness.forms import build_expression_field, build_field


def build_rule(field_name):
    return {"field": field_name, "description": "No, $(limit)"}


INVALID_REGEX_MESSAGE = (
    "X cannot be validated: its regex is not a valid JavaScript regular expression"
)
OTHER_FIELDS = [
    build_field("limit", "number", default=3, label="Limit"),
    build_expression_field("taken", "['a', 'b']"),
    build_expression_field("no", "false"),
    build_field("unset"),
]


@pytest.mark.parametrize(
    ("kind", "properties", "value", "errors"),
    [
        ("checkbox", {"required": True}, False, {"checkboxRequired": "X is required"}),
        ("checkbox", {}, "maybe", {"type": "X must be true or false"}),
        ("text", {"required": True}, "  ", {"required": "X is required"}),
        ("text", {}, {"a": 1}, {"type": "X must be text"}),
        ("text", {"minLength": 3, "regex": "^a", "in": build_rule("taken")}, "", {}),
        ("text", {"minLength": 3}, "ab", {"minLength": "X must be at least 3 characters long"}),
        ("text", {"maxLength": 1}, "😀", {"maxLength": "X must be at most 1 characters long"}),
        ("number", {"required": True, "minValue": 1}, 0, {"minValue": "X must be at least 1"}),
        ("number", {"maxValue": "$(limit)"}, "4", {"maxValue": "X must be at most 3"}),
        ("number", {"maxValue": "$(unset)", "minValue": 4}, 4, {}),
        *[("number", {}, v, {"type": "X must be a number"}) for v in ("1,5", "1e999", True, [1])],
        (
            "text",
            {"regex": {"expression": "^(?<a>\\d)$", "description": "D"}},
            "1\n",
            {"regex": "D"},
        ),
        ("text", {"regex": "b"}, "abc", {}),
        ("text", {"regex": "("}, "abc", {"regex": INVALID_REGEX_MESSAGE}),
        ("text", {"regex": "(?i)^test-[a-z]+$"}, "prod-db", {"regex": INVALID_REGEX_MESSAGE}),
        ("text", {"regex": "^(a+)+$"}, "a" * 60 + "!", {"regex": ""}),
        ("text", {"validIf": build_rule("no")}, "a", {"validIf": "No, 3"}),
        ("text", {"validIfNot": build_rule("taken")}, "a", {"validIfNot": "No, 3"}),
        (
            "text",
            {"notIn": build_rule("taken"), "in": build_rule("taken")},
            "a",
            {"notIn": "No, 3"},
        ),
        (
            "text",
            {"notIn": build_rule("no"), "in": build_rule("no")},
            "a",
            {"notIn": "No, 3", "in": "No, 3"},
        ),
        ("text", {"sameAs": "limit"}, "3", {}),
        ("text", {"sameAs": "limit"}, "4", {"sameAs": "Must match the field 'Limit'"}),
        ("yaml", {}, "a: [", {"validYaml": "X must be valid YAML"}),
        ("yaml", {"yamlError": {"description": "Fix it"}}, "a: [", {"validYaml": "Fix it"}),
        ("expression", {"required": True, "expression": "null"}, 1, {"required": "X is required"}),
        ("expression", {"required": True, "expression": "''"}, 1, {}),
        (
            "datetime",
            {"dateType": "date"},
            "01/02/2030",
            {"type": "X must be a date, such as 2030-12-31"},
        ),
        (
            "datetime",
            {"dateType": "datetime", "convertToUtc": True},
            "2030-01-01T01:00",
            {"type": "X needs an offset or Z, such as 2030-12-31T22:00:00Z"},
        ),
    ],
)
def test_each_rule_has_its_message(form_resolver, kind, properties, value, errors):
    resolution = form_resolver(
        build_field("x", kind, label="X", **properties), *OTHER_FIELDS, values={"x": value}
    )
    actual_errors = resolution.build_report()["fields"][0].get("validationErrors", [])
    assert [(error["type"], error["description"]) for error in actual_errors] == list(
        errors.items()
    )
    assert resolution.is_complete == (not errors)


@pytest.mark.parametrize(
    ("kind", "properties", "submitted_value", "expected"),
    [
        ("number", {}, " 5 ", 5),
        ("number", {}, "-1.50", -1.5),
        ("text", {}, 5, "5"),
        ("checkbox", {}, None, False),
        ("radio", {"values": [{"label": "One", "value": 1}]}, "One", 1),
        ("yaml", {}, "a: no\nb: [1]", {"a": "no", "b": [1]}),
        ("yaml", {"readonly": True, "default": {"a": 1}}, {"a": 2}, {"a": 1}),
        ("html", {"expression": "`<b>${1 + 1}</b>`"}, "x", "<b>2</b>"),
        ("datetime", {"dateType": "month"}, {"month": 0, "year": 2030}, {"month": 1, "year": 2030}),
        ("datetime", {"dateType": "time"}, "22:00", "22:00"),
        ("datetime", {"dateType": "week"}, "2030-W52", "2030-W52"),
        ("datetime", {"dateType": "year"}, 2030, 2030),
        (
            "datetime",
            {"dateType": "datetime", "convertToUtc": True},
            "2030-01-01T01:00+02:00",
            "2029-12-31T23:00:00.000Z",
        ),
    ],
)
def test_values_are_converted_to_the_field_type(
    form_resolver, kind, properties, submitted_value, expected
):
    resolution = form_resolver(build_field("x", kind, **properties), values={"x": submitted_value})
    assert resolution.is_complete and resolution.extravars == {"x": expected}
