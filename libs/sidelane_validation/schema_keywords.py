"""The JSON Schema keywords whose values a traversal must not treat as subschemas."""

DATA_KEYWORDS = ("const", "default", "enum", "examples")
# Each maps arbitrary names to subschemas.
SCHEMA_MAP_KEYWORDS = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
)
