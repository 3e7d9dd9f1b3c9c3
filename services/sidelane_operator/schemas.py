"""Navigation of the JSON Schemas that pydantic generates for the API's models."""

from sidelane_core.sensitive_values import KEEP_SECRET
from sidelane_operator.kinds import JsonObject


def is_secret_schema(schema: JsonObject) -> bool:
    return {"const": KEEP_SECRET} in schema.get("anyOf", ())


def list_variants(schema: JsonObject, root: JsonObject) -> list[JsonObject]:
    """Return the non-null alternatives of `schema`, with references resolved in `root`."""
    if reference := schema.get("$ref"):
        return list_variants(root["$defs"][reference.rpartition("/")[2]], root)
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if alternatives and not is_secret_schema(schema):
        return [variant for entry in alternatives for variant in list_variants(entry, root)]
    return [] if schema.get("type") == "null" else [schema]


def get_map_value_schema(schema: JsonObject) -> JsonObject | None:
    """Return the schema of the values, if `schema` is a map with typed values."""
    candidates = *schema.get("patternProperties", {}).values(), schema.get("additionalProperties")
    return next((candidate for candidate in candidates if isinstance(candidate, dict)), None)


def get_tag_values(schema: JsonObject) -> list[object] | None:
    """Return the values of `type` that select the variant `schema`, or None if it has no tag."""
    tag = schema.get("properties", {}).get("type", {})
    return [tag["const"]] if "const" in tag else tag.get("enum")
