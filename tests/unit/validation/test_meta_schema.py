"""`jsonschema` checks declared schemas, and never rejects one that jsonschema-rs can compile."""

import random
import subprocess
import sys

import jsonschema
import pytest

from sidelane_core.errors import ServiceError
from sidelane_validation.meta_schema import find_invalid_location
from sidelane_validation.parameters import Parameters

DIALECTS = [
    "https://json-schema.org/draft/2020-12/schema",
    "https://json-schema.org/draft/2019-09/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-06/schema#",
]
KEYWORDS = [
    "type",
    "properties",
    "items",
    "prefixItems",
    "anyOf",
    "not",
    "required",
    "enum",
    "minimum",
    "maxLength",
    "multipleOf",
    "exclusiveMinimum",
    "description",
    "default",
    "$defs",
    "definitions",
    "dependencies",
    "dependentRequired",
    "$anchor",
    "additionalProperties",
    "uniqueItems",
    "examples",
    "format",
    "contentSchema",
    "unevaluatedItems",
]
VALUES = ["string", "1 a", ["string"], ["a", 1], [], {}, True, None, 0, -1, 1.0, 2.5]


def generate_schema(generator, depth=2):
    def generate_value():
        if depth == 0 or generator.random() < 0.6:
            return generator.choice(VALUES)
        subschema = generate_schema(generator, depth - 1)
        return generator.choice([subschema, [subschema], {"name": subschema}])

    return {
        keyword: generate_value()
        for keyword in generator.sample(KEYWORDS, 1 + (generator.random() < 0.2))
    }


@pytest.mark.parametrize("dialect", DIALECTS)
def test_result_matches_the_published_meta_schema_and_the_compiler(dialect):
    generator = random.Random(dialect)
    for _ in range(400):
        schema = {"$schema": dialect, "properties": {"a": generate_schema(generator)}}
        parameters = Parameters(schema)
        validator_class = jsonschema.validators.validator_for(schema)
        is_valid = validator_class(validator_class.META_SCHEMA).is_valid(schema)

        assert (find_invalid_location(schema, parameters.encoded) is None) == is_valid, schema
        if not is_valid:
            with pytest.raises(ServiceError):
                parameters.compile()


@pytest.mark.parametrize("description_length", [0, 3000, 10_000])
def test_error_names_the_location_and_not_the_value(description_length):
    schema = {
        "description": "x" * description_length,
        "properties": {"order": {"items": {"maxLength": "submitted-value"}}},
    }

    with pytest.raises(ServiceError) as raised:
        Parameters(schema).check_schema()

    assert raised.value.message == (
        "parameters is not a usable JSON Schema: at properties.order.items.maxLength."
    )


def test_argument_validation_does_not_import_jsonschema():
    source = """
import sys
from sidelane_validation.parameters import Parameters
parameters = Parameters({"required": ["a"]})
assert parameters.find_errors("tool", {}, 2)
assert "jsonschema" not in sys.modules
parameters.check_schema()
assert "jsonschema" in sys.modules
"""
    subprocess.run([sys.executable, "-c", source], check=True)
