import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from sidelane_validation.composite.schema_projection import remove_arguments

TEXT = {"type": "string"}
BOTH = {"properties": {"tenant": TEXT, "q": TEXT}, "required": ["tenant", "q"]}
SCHEMAS = [
    BOTH | {"additionalProperties": False, "minProperties": 2, "examples": [{"tenant": "a"}]},
    {"$ref": "#/$defs/Input", "$defs": {"Input": BOTH}},
    {"allOf": [{"$ref": "#/definitions/Input"}], "definitions": {"Input": BOTH}},
    {"oneOf": [{"properties": {"tenant": {"const": c}, "q": TEXT}} for c in "ab"]},
    BOTH | {"if": {"properties": {"tenant": {"const": "b"}}}, "then": {"required": ["n"]}},
    BOTH | {"dependentRequired": {"q": ["tenant"]}},
    {"properties": {"tenant": TEXT, "q": {"$ref": "#/properties/tenant"}}},
    {
        "properties": {"tenant": {"$ref": "#/$defs/tenant_id"}, "q": {"$ref": "#/$defs/Q"}},
        "$defs": {"tenant_id": TEXT, "Q": {"anyOf": [TEXT, {"items": {"$ref": "#/$defs/Q"}}]}},
    },
]


@pytest.mark.parametrize("schema", SCHEMAS)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.dictionaries(st.sampled_from(["q", "n"]), st.sampled_from(["x", 1, ["x"]])))
def test_hidden_name_is_removed_and_valid_calls_are_accepted(schema, arguments):
    before = json.dumps(schema)
    projected = remove_arguments(schema, ["tenant"])
    assert "tenant" not in json.dumps(projected) and json.dumps(schema) == before
    if Draft202012Validator(schema).is_valid(arguments | {"tenant": "a"}):
        assert Draft202012Validator(projected).is_valid(arguments)


@pytest.mark.parametrize("schema", SCHEMAS[:6])
def test_the_other_arguments_keep_their_rules(schema):
    assert not Draft202012Validator(remove_arguments(schema, ["tenant"])).is_valid({"q": 1})
