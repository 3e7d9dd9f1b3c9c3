"""Converts an operation's request body to a template."""

from dataclasses import replace
from typing import Any

from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    OpenApiDocument,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.inputs import (
    OperationInput,
    OperationInputs,
    make_nested_variable_error,
)
from sidelane_gateway.declarations.openapi_import.parameters import add_entries
from sidelane_gateway.declarations.openapi_import.schemas import get_required_names
from sidelane_validation.bodies import FORM_MEDIA_TYPE, FORM_MEDIA_TYPES, accepts_json
from sidelane_validation.multipart import BINARY_MEDIA_TYPE, MULTIPART_MEDIA_TYPE

JSON = "application/json"
_WILDCARD_MEDIA_TYPES = ("*/*", "application/*")
_PREFERRED_SUFFIXES = (JSON, "application/merge-patch+json", "+json", "/json")
_TEXT_SUFFIXES = ("xml", "yaml", "/graphql", "ndjson", "jsonl", "jsonlines", "json-seq", "/sql")
_FILE_CONTENT_PROPERTIES = {
    "text": {"type": "string", "description": "The content, if it is text."},
    "base64": {"type": "string", "description": "Otherwise, the content in base64."},
}


def convert_request_body(
    document: OpenApiDocument, inputs: OperationInputs, request_body: JsonObject
) -> tuple[str, Any]:
    """Return the Content-Type and the body template, which is None if there is nothing to send."""
    content: JsonObject = request_body["content"]
    schemas = {
        name: inputs.schemas.flatten_schema(document.resolve_object(media or {}).get("schema"))
        for name, media in content.items()
    }
    content_type = min(content, key=lambda name: _rank_media_type(inputs, name, schemas[name]))
    media_type, flat_schema = _get_media_type(content_type), schemas[content_type]
    media = document.resolve_object(content[content_type] or {})
    required, description = request_body.get("required") is True, request_body.get("description")
    body = OperationInput("body", "body", media.get("schema", {}), required, description)
    if media_type in FORM_MEDIA_TYPES:
        return media_type, _convert_form(inputs, body, media_type, media.get("encoding") or {})
    if media_type.startswith("multipart/"):
        raise UnsupportedOperationError(f"Its body is {media_type}, which is not supported.")
    is_json = accepts_json(media_type) or (
        media_type in _WILDCARD_MEDIA_TYPES and not _is_binary(flat_schema)
    )
    if is_json:
        content_type = JSON if "*" in media_type else content_type
        if _has_only_fields(flat_schema):
            fields = _build_json_fields(inputs, flat_schema)
            return content_type, fields if fields or required else None
    for name in filter(inputs.variable_mapping.match_variable, flat_schema.get("properties") or ()):
        raise make_nested_variable_error(name)
    if is_json:
        return content_type, inputs.add_argument(body)
    if _is_text(media_type):
        content_type = content_type.replace("text/*", "text/plain")
        description = f"{description or ''} Written as {_get_media_type(content_type)}.".strip()
        body = replace(body, schema={"type": "string"}, description=description)
        return content_type, inputs.add_argument(body)
    has_wildcard = any("*" in name for name in content)
    type_schema = {"description": ", ".join(content)} if has_wildcard else {"enum": list(content)}
    has_choice = has_wildcard or len(content) > 1
    schema = _build_file_schema(
        {"content_type": {"type": "string"} | type_schema} if has_choice else {}
    )
    placeholder = inputs.add_argument(replace(body, schema=schema, style="file"))
    return BINARY_MEDIA_TYPE if "*" in media_type else content_type, placeholder


def _rank_media_type(inputs: OperationInputs, content_type: str, schema: JsonObject) -> int:
    """Rank `content_type` by preference: the lowest is used."""
    media_type = _get_media_type(content_type)
    fields = (schema.get("properties") or {}).values()
    criteria = (
        # A document may list other types for the same fields, but only this one can carry a file.
        media_type == MULTIPART_MEDIA_TYPE and any(_has_files(inputs, field) for field in fields),
        *map(media_type.endswith, _PREFERRED_SUFFIXES),
        accepts_json(media_type),
        media_type in _WILDCARD_MEDIA_TYPES,
        media_type == FORM_MEDIA_TYPE,
        media_type == MULTIPART_MEDIA_TYPE and bool(fields),
        _is_text(media_type),
        not media_type.startswith("multipart/"),
        media_type == MULTIPART_MEDIA_TYPE,
    )
    return (*criteria, True).index(True)


def _get_media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(_TEXT_SUFFIXES)


def _is_binary(schema: JsonObject) -> bool:
    return (
        schema.get("type") == "file"
        or schema.get("format") in ("binary", "file")
        or ("contentMediaType" in schema and "contentEncoding" not in schema)
    )


def _has_files(inputs: OperationInputs, schema: object) -> bool:
    flat_schema = inputs.schemas.flatten_schema(schema)
    return any(
        _is_binary(part) or _is_binary(inputs.schemas.flatten_schema(part.get("items")))
        for part in (flat_schema, *inputs.schemas.iter_branches(flat_schema))
    )


def _build_file_schema(metadata_properties: JsonObject) -> JsonObject:
    return {
        "type": "object",
        "properties": metadata_properties | _FILE_CONTENT_PROPERTIES,
        "additionalProperties": False,
        "anyOf": [{"required": [name]} for name in _FILE_CONTENT_PROPERTIES],
    }


def _has_only_fields(schema: JsonObject) -> bool:
    fields, additional = schema.get("properties") or {}, schema.get("additionalProperties")
    return (
        (additional is False or (additional is None and bool(fields)))
        and schema.get("type") != "array"
        and fields.keys() >= set(get_required_names(schema))
        and schema.keys().isdisjoint(("oneOf", "anyOf", "if", "patternProperties", "$ref"))
    )


def _build_json_fields(inputs: OperationInputs, schema: JsonObject) -> JsonObject:
    required = get_required_names(schema)
    return {
        name: inputs.add_input(OperationInput(name, "body", field, name in required))
        for name, field in (schema.get("properties") or {}).items()
        if not inputs.schemas.is_read_only(field)
    }


def _convert_form(
    inputs: OperationInputs, body: OperationInput, media_type: str, encodings: JsonObject
) -> Any:
    schema = inputs.schemas.flatten_schema(body.schema)
    required = get_required_names(schema)
    fields: JsonObject = {}
    for part in schema, *inputs.schemas.iter_branches(schema):
        for name, field in (part.get("properties") or {}).items():
            is_alternative = name in fields and fields[name] != field
            fields[name] = {"anyOf": [fields[name], field]} if is_alternative else field
    if not fields:
        if schema.get("additionalProperties") is False:
            return None
        is_object = "$ref" in schema or "object" in inputs.schemas.get_types(schema)
        body_schema = body.schema if is_object else {"type": "object"}
        return inputs.add_argument(replace(body, schema=body_schema, style="exploded"))
    templates: JsonObject = {}
    for name, field in (fields | {name: {} for name in required if name not in fields}).items():
        if not inputs.schemas.is_read_only(field):
            entry = OperationInput(name, "form", field, name in required)
            templates |= _add_form_field(inputs, entry, media_type, encodings.get(name) or {})
    return templates


def _add_form_field(
    inputs: OperationInputs, entry: OperationInput, media_type: str, encoding: JsonObject
) -> JsonObject:
    content_type = str(encoding.get("contentType") or "").partition(",")[0].strip()
    is_multipart = media_type == MULTIPART_MEDIA_TYPE
    if is_multipart and content_type and "*" not in content_type:
        entry = replace(entry, content_type=content_type)
    if inputs.variable_mapping.match_variable(entry.name):
        return add_entries(inputs, entry, encoding)
    type_names = inputs.schemas.get_types(entry.schema)
    if is_multipart and _has_files(inputs, entry.schema):
        schema = _build_file_schema(
            {key: {"type": "string"} for key in ("filename", "content_type")}
        )
        entry = replace(
            entry,
            schema={"type": "array", "items": schema} if "array" in type_names else schema,
            description=inputs.schemas.flatten_schema(entry.schema).get("description"),
            style="file",
        )
    elif encoding.keys() & {"style", "explode"}:
        return add_entries(inputs, entry, encoding)
    elif accepts_json(content_type) and "array" in type_names:
        entry = replace(entry, style="json")
    return {entry.name: inputs.add_input(entry)}
