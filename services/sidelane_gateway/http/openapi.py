"""The parts of the OpenAPI document that FastAPI does not generate."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from sidelane_contracts.problem_details import ProblemDetails
from sidelane_gateway.http.context import RawRoute

type JsonObject = dict[str, Any]
type SchemaSource = type[BaseModel] | JsonObject

# The models for the document's `components`, by schema name.
_REGISTERED_MODELS: dict[str, type[BaseModel]] = {}


def register_schema(model: type[BaseModel]) -> JsonObject:
    """Add `model` to the document's `components`, and return a reference to it."""
    _REGISTERED_MODELS[model.__name__] = model
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def describe_json(source: SchemaSource) -> JsonObject:
    """Return the `content` member of a request body or response with the schema `source`."""
    schema = source if isinstance(source, dict) else register_schema(source)
    return {"content": {"application/json": {"schema": schema}}}


def describe_operation(
    operation_id: str,
    *,
    tag: str,
    responses: dict[str, JsonObject],
    body: SchemaSource | None = None,
    parameters: Iterable[JsonObject] = (),
) -> JsonObject:
    """Build the `operation` of a `RawRoute`."""
    operation = {
        "operationId": operation_id,
        "tags": [tag],
        "security": [{"key": []}],
        "parameters": list(parameters),
        "responses": {
            status: {"description": "Successful Response"} | response
            for status, response in responses.items()
        },
    }
    if body is not None:
        operation["requestBody"] = {"required": True, **describe_json(body)}
    return operation


def complete_document(document: JsonObject, raw_routes: Iterable[RawRoute]) -> JsonObject:
    """Add `raw_routes` and the registered models to `document`, and set the error response."""
    for route in raw_routes:
        path_item = document["paths"].setdefault(route.path, {})
        path_item[route.methods[0].lower()] = _describe_raw_route(route)
    error_content = {"application/problem+json": {"schema": register_schema(ProblemDetails)}}
    for path_item in document["paths"].values():
        for operation in path_item.values():
            operation["responses"].pop("422", None)
            operation["responses"].setdefault(
                "default", {"description": "An error", "content": error_content}
            )
    _, registered = models_json_schema(
        [(model, "validation") for model in _REGISTERED_MODELS.values()],
        ref_template="#/components/schemas/{model}",
    )
    schemas = document["components"].get("schemas", {}) | registered["$defs"]
    for unused_name in "HTTPValidationError", "ValidationError":
        schemas.pop(unused_name, None)
    document["components"]["schemas"] = dict(sorted(schemas.items()))
    return document


def _describe_raw_route(route: RawRoute) -> JsonObject:
    path_parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    return {
        "summary": route.handler.__name__.replace("_", " ").title(),
        "description": inspect.getdoc(route.handler),
        **route.operation,
        "parameters": path_parameters + route.operation["parameters"],
    }
