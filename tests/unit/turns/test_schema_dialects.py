import json
import random
import re

import jsonschema_rs
import pytest

from sidelane_turns.conversation import FunctionDefinition, ModelToolCall, Prompt
from sidelane_turns.providers.schema_dialects import SchemaDialect, ToolTranslator, convert_schema
from sidelane_turns.tool_normalization import normalize_schema

STRICTEST = SchemaDialect(restricts_property_names=True, restricts_patterns=True)
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
NAMES = ["id", "$top", "_top", "filter[id]", "größe", "n" * 65, "a/b", "pattern", "properties"]


def test_root_combinators_become_properties_and_a_description():
    schema = {
        "$defs": {"base": {"properties": {"id": STRING}, "required": ["id"]}},
        "allOf": [{"$ref": "#/$defs/base"}, {"$ref": "#"}],
        "oneOf": [{"properties": {"a": STRING}, "required": ["a"]}, {"properties": {"a": INTEGER}}],
    }
    converted = convert_schema(schema, SchemaDialect()).schema
    assert converted["properties"] == {"id": STRING, "a": {"anyOf": [STRING, INTEGER]}}
    assert (converted["type"], converted["required"]) == ("object", ["id"])
    assert "oneOf" in converted["description"]
    assert converted.keys().isdisjoint({"oneOf", "allOf"})


@pytest.mark.parametrize(
    ("pattern", "is_retained"),
    [(r"^[\p{L} ]+$", False), (r"(?<year>\d+)", False), (r"(?<!a)\d+", True)],
)
def test_only_unportable_patterns_are_dropped(pattern, is_retained):
    schema = {"type": "object", "properties": {"pattern": STRING | {"pattern": pattern}}}
    converted = convert_schema(schema, STRICTEST).schema
    assert ("pattern" in converted["properties"]["pattern"]) == is_retained
    assert schema["properties"]["pattern"]["pattern"] == pattern


def test_reference_to_renamed_property_still_resolves():
    properties = {"$top": INTEGER, "skip": {"$ref": "#/properties/%24top"}}
    converted = convert_schema({"type": "object", "properties": properties}, STRICTEST).schema
    assert not jsonschema_rs.is_valid(converted, {"skip": "text"})


def test_declared_schema_is_converted_once():
    schema = normalize_schema({"properties": {"$top": INTEGER}})
    assert convert_schema(schema, STRICTEST) is convert_schema(schema, STRICTEST)


def generate_object(rng, depth):
    """Return a random object schema and a value that matches it."""
    properties, value = {}, {}
    for name in rng.sample(NAMES, 3):
        subschema, entry = generate_object(rng, depth - 1) if depth else (INTEGER, 1)
        is_array = rng.random() < 0.3
        properties[name] = {"type": "array", "items": subschema} if is_array else subschema
        value[name] = [entry] if is_array else entry
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    if keyword := rng.choice([None, "allOf", "anyOf", "oneOf"]):
        schema = {keyword: [schema | {"additionalProperties": False}]}
    return schema, value


@pytest.mark.parametrize("seed", range(30))
def test_valid_arguments_stay_valid_and_get_their_names_back(seed):
    schema, arguments = generate_object(random.Random(seed), 2)
    call = ModelToolCall("call_1", "tool", json.dumps(arguments))
    prompt = Prompt([call], [FunctionDefinition("tool", None, schema)])
    translator = ToolTranslator(prompt, STRICTEST)

    converted = translator.convert_prompt(prompt)

    [converted_call], parameters = converted.items, converted.functions[0].parameters
    jsonschema_rs.validate(parameters, json.loads(converted_call.arguments))
    for name in re.findall(r'"([^"]*)":', json.dumps(parameters)):
        assert re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name)
    assert json.loads(translator.restore_call(converted_call).arguments) == arguments
