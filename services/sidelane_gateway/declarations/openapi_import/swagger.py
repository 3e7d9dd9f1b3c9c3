"""Converts the parts of a Swagger 2.0 document that an import reads to their OpenAPI 3 form."""

from sidelane_gateway.declarations.openapi_import.document import JsonObject
from sidelane_validation.bodies import FORM_MEDIA_TYPE, FORM_MEDIA_TYPES
from sidelane_validation.multipart import MULTIPART_MEDIA_TYPE

# A parameter's other fields are the keywords of its schema.
_PARAMETER_FIELDS = ("name", "in", "required", "description")
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def convert_servers(root: JsonObject, definition: JsonObject) -> list[JsonObject]:
    schemes = definition.get("schemes") or root.get("schemes") or ["https"]
    scheme = "http" if "http" in schemes and "https" not in schemes else "https"
    origin = f"{scheme}://{str(root['host']).rstrip('/')}" if root.get("host") else ""
    return [{"url": f"{origin}/{str(root.get('basePath') or '').lstrip('/')}"}]


def convert_inputs(
    root: JsonObject, definition: JsonObject, parameters: list[JsonObject]
) -> tuple[list[JsonObject], JsonObject]:
    """Split `parameters` into OpenAPI 3 parameters and a request body."""
    consumes = definition.get("consumes") or root.get("consumes") or []
    media_types = [consumes] if isinstance(consumes, str) else list(map(str, consumes))
    converted = [_convert_parameter(entry) for entry in parameters if entry["in"] != "body"]
    form_fields = [entry for entry in converted if entry["in"] == "formData"]
    body = next((entry for entry in parameters if entry["in"] == "body"), None)
    request_body: JsonObject = {}
    if body is not None:
        media = {"schema": body.get("schema", {})}
        request_body = body | {"content": dict.fromkeys(media_types or ["application/json"], media)}
    elif form_fields:
        request_body = _build_form_body(form_fields, media_types)
    return [entry for entry in converted if entry["in"] != "formData"], request_body


def _convert_parameter(parameter: JsonObject) -> JsonObject:
    converted = {key: value for key, value in parameter.items() if key in _PARAMETER_FIELDS}
    schema = {key: value for key, value in parameter.items() if key not in _PARAMETER_FIELDS}
    if "type" not in schema and isinstance(schema.get("schema"), dict):
        schema = schema["schema"]
    collection_format = parameter.get("collectionFormat")
    converted["explode"] = collection_format == "multi"
    if collection_format in _STYLES:
        converted["style"] = _STYLES[collection_format]
    return converted | {"schema": schema}


def _build_form_body(fields: list[JsonObject], media_types: list[str]) -> JsonObject:
    has_file = any(field["schema"].get("type") == "file" for field in fields)
    form_types = [name for name in media_types if name.lower().startswith(FORM_MEDIA_TYPES)]
    required = [field["name"] for field in fields if field.get("required") is True]
    properties = {
        field["name"]: field["schema"] | {"description": field.get("description")}
        for field in fields
    }
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {
            field["name"]: field for field in fields if field["schema"].get("type") == "array"
        },
    }
    content_types = [MULTIPART_MEDIA_TYPE] if has_file else form_types or [FORM_MEDIA_TYPE]
    return {"required": bool(required), "content": dict.fromkeys(content_types, media)}
