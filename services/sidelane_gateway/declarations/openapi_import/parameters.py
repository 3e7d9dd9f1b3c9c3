"""Converts an operation's parameters to placeholders in its path, query and headers."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from sidelane_core.errors import ServiceError
from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.inputs import OperationInput, OperationInputs
from sidelane_gateway.declarations.openapi_import.schemas import get_required_names
from sidelane_validation.argument_styles import ArgumentStyle
from sidelane_validation.bodies import FORM_MEDIA_TYPE, accepts_json
from sidelane_validation.headers import check_header_name

_DELIMITED_STYLES: dict[str, ArgumentStyle] = {
    "spaceDelimited": "space",
    "pipeDelimited": "pipe",
    "tabDelimited": "tab",
}
# OpenAPI says to ignore the first three. The HTTP client sets the others.
_IGNORED_HEADERS = (
    *("accept", "content-type", "authorization"),
    *("accept-encoding", "connection", "content-length", "host", "transfer-encoding"),
)


@dataclass
class RequestTemplates:
    path: JsonObject = field(default_factory=dict)
    query: JsonObject = field(default_factory=dict)
    header: JsonObject = field(default_factory=dict)
    # In lower case, the headers that the connector's `auth` sets.
    auth_headers: Collection[str] = ()


def add_parameter(
    inputs: OperationInputs, templates: RequestTemplates, parameter: JsonObject
) -> None:
    name, location = str(parameter["name"]), parameter["in"]
    required = parameter.get("required") is True or location == "path"
    entry = OperationInput(
        name, location, parameter.get("schema", {}), required, parameter.get("description")
    )
    try:
        _convert_parameter(inputs, templates, parameter, entry)
    except UnsupportedOperationError as error:
        if required or inputs.variable_mapping.match_variable(name):
            raise
        inputs.warnings.append(f"{error} It is optional, and was left out.")


def add_entries(
    inputs: OperationInputs, entry: OperationInput, serialization: JsonObject
) -> JsonObject:
    """Add `entry` with the `style` and `explode` of `serialization`. Return templates by name."""
    style = serialization.get("style", "form")
    is_exploded = entry.location in ("query", "form") and serialization.get(
        "explode", style == "form"
    )
    type_names = inputs.schemas.get_types(entry.schema)
    if not type_names & {"array", "object"}:
        return {entry.name: inputs.add_input(entry)}
    if style == "deepObject" or is_exploded:
        if inputs.variable_mapping.match_variable(entry.name) and "object" not in type_names:
            # One entry is a valid list of one item.
            return {entry.name: inputs.add_input(replace(entry, schema={}))}
        return _add_expanded_entries(inputs, entry, is_deep=style == "deepObject")
    if inputs.variable_mapping.match_variable(entry.name):
        return {entry.name: inputs.add_input(replace(entry, schema={}))}
    return {
        entry.name: inputs.add_input(replace(entry, style=_DELIMITED_STYLES.get(style, "comma")))
    }


def _add_expanded_entries(
    inputs: OperationInputs, entry: OperationInput, *, is_deep: bool
) -> JsonObject:
    schemas, schema = inputs.schemas, inputs.schemas.flatten_schema(entry.schema)
    fields = schema.get("properties") or {}
    has_variable = any(map(inputs.variable_mapping.match_variable, fields))
    # A form's object stays whole, so that its required fields apply only if it is present.
    is_split = entry.location == "query" and not schema.get("additionalProperties")
    if not fields or not (is_split or has_variable):
        is_object = "object" in schemas.get_types(schema)
        style: ArgumentStyle | None = "brackets" if is_deep else "exploded" if is_object else None
        return {entry.name: inputs.add_input(replace(entry, style=style))}
    templates = {}
    for key, field_schema in fields.items():
        name = f"{entry.name}[{key}]" if is_deep else key
        type_names = schemas.get_types(field_schema)
        is_nested = "object" in type_names or (is_deep and "array" in type_names)
        templates[name] = inputs.add_input(
            OperationInput(
                key if inputs.variable_mapping.match_variable(key) else name,
                entry.location,
                field_schema,
                entry.required and key in get_required_names(schema),
                style="brackets" if is_nested else None,
            )
        )
    return templates


def _convert_parameter(
    inputs: OperationInputs,
    templates: RequestTemplates,
    parameter: JsonObject,
    entry: OperationInput,
) -> None:
    name, location = entry.name, entry.location
    if location == "cookie":
        raise UnsupportedOperationError(
            f"The parameter {name} goes in a cookie, which is not supported."
        )
    if location == "querystring":
        if FORM_MEDIA_TYPE not in parameter["content"]:
            raise UnsupportedOperationError(f"The query string {name} is not {FORM_MEDIA_TYPE}.")
        schema = parameter["content"][FORM_MEDIA_TYPE].get("schema") or {"type": "object"}
        templates.query |= add_entries(inputs, replace(entry, location="query", schema=schema), {})
        return
    if location not in ("path", "query", "header"):
        raise UnsupportedOperationError(
            f'The "in" of the parameter {name} must be path, query, querystring, header or cookie.'
        )
    if location == "header" and not _accepts_header(inputs, templates, entry):
        return
    target: JsonObject = getattr(templates, location)
    if parameter.get("content"):
        target[name] = inputs.add_input(_apply_content(inputs, entry, parameter["content"]))
    elif location == "path" and parameter.get("style") in ("matrix", "label"):
        if parameter.get("explode") and inputs.schemas.get_types(entry.schema) & {
            "array",
            "object",
        }:
            raise UnsupportedOperationError(
                f"The parameter {name} is exploded in the path, which is not supported."
            )
        prefix = f";{name}=" if parameter["style"] == "matrix" else "."
        target[name] = prefix + add_entries(inputs, entry, {})[name]
    else:
        # Only a query can have several entries for one parameter.
        is_deep = location != "query" and parameter.get("style") == "deepObject"
        target |= add_entries(inputs, entry, {} if is_deep else parameter)


def _apply_content(
    inputs: OperationInputs, entry: OperationInput, content: JsonObject
) -> OperationInput:
    media_type, media = next(iter(content.items()))
    schema = (media or {}).get("schema")
    if (
        schema
        and accepts_json(media_type)
        and not inputs.variable_mapping.match_variable(entry.name)
    ):
        return replace(entry, schema=schema, style="json")
    description = f"{entry.description or ''} Written as {media_type}.".strip()
    return replace(entry, schema={"type": "string"}, description=description)


def _accepts_header(
    inputs: OperationInputs, templates: RequestTemplates, entry: OperationInput
) -> bool:
    name = entry.name.lower()
    if name in map(str.lower, templates.header):
        return False
    if name in _IGNORED_HEADERS or name in templates.auth_headers:
        variable = inputs.variable_mapping.match_variable(name)
        if name == "authorization" and not templates.auth_headers:
            if variable:
                inputs.variable_mapping.secret_names.add(variable)
            elif entry.required:
                inputs.warnings.append(
                    "It needs Authorization: name it in variables, or give auth."
                )
        return variable is not None
    try:
        check_header_name(entry.name, "request")
    except ServiceError as error:
        raise UnsupportedOperationError(error.message) from None
    return True
