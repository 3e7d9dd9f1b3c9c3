"""Converts each operation to the fields of a connector, or reports why it is unsupported."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sidelane_core.errors import make_validation_error
from sidelane_gateway.declarations.openapi_import import swagger
from sidelane_gateway.declarations.openapi_import.bodies import JSON, convert_request_body
from sidelane_gateway.declarations.openapi_import.document import (
    MALFORMED_DOCUMENT_ERRORS,
    JsonObject,
    OpenApiDocument,
    OpenApiOperation,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.inputs import (
    OperationInput,
    OperationInputs,
    VariableMapping,
)
from sidelane_gateway.declarations.openapi_import.parameters import RequestTemplates, add_parameter
from sidelane_gateway.declarations.openapi_import.request import MAX_OPERATIONS, ImportRequest
from sidelane_gateway.declarations.openapi_import.schemas import SchemaConverter, make_unique_name
from sidelane_gateway.declarations.openapi_import.security import SecurityConverter
from sidelane_validation.urls import parse_origin

_PLACEHOLDER_PATTERN = re.compile(r"\{([^{}]*)\}")
_MAX_NAME_CHARS = 94
_BODY_METHODS = ("POST", "PUT", "PATCH", "QUERY")
_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE", *_BODY_METHODS)


@dataclass
class ConnectorDraft:
    operation: OpenApiOperation
    name: str
    fields: JsonObject = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    mappable_inputs: list[tuple[str, str]] = field(default_factory=list)
    reason: str | None = None


class OperationConverter:
    def __init__(
        self,
        document: OpenApiDocument,
        request: ImportRequest,
        max_declaration_bytes: int | None,
        secret_names: Collection[str] = (),
        auth_headers: Collection[str] = (),
    ) -> None:
        """`auth_headers` are the lower-case headers that the connectors' `auth` sets.

        If `max_declaration_bytes` is None, referenced schemas are not converted.
        """
        self._document = document
        self._request = request
        self._auth_headers = auth_headers
        self._security_names = [choice.name for choice in request.security.values()]
        self._variable_mapping = VariableMapping(request, {*secret_names, *self._security_names})
        # The rest is for the top-level arguments and the request template.
        self._schemas = SchemaConverter(document, (max_declaration_bytes or 0) * 3 // 4)
        self._converts_schemas = max_declaration_bytes is not None
        self._security = SecurityConverter(document, request, bool(auth_headers))
        self._used_names: JsonObject = {}
        if request.base_url is not None:
            parse_origin(request.base_url.strip(), "base_url")

    def build_drafts(self, operations: Sequence[OpenApiOperation]) -> list[ConnectorDraft]:
        if len(operations) > MAX_OPERATIONS:
            message = f"One import accepts at most {MAX_OPERATIONS} operations. Select fewer."
            raise make_validation_error("operations", message)
        return list(map(self.build_draft, operations))

    def require_matched_variables(self) -> None:
        """Reject a misspelled name, which would leave that parameter under the model's control."""
        for name in self._variable_mapping.list_unmatched_names():
            raise make_validation_error(
                "variables", f"No operation that can be imported has a parameter {name}."
            )

    def build_draft(self, operation: OpenApiOperation) -> ConnectorDraft:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", operation.id).strip("_-")
        name = name or re.sub(r"[^a-z0-9]+", "_", operation.label.lower()).strip("_")
        name = make_unique_name((self._request.prefix + name)[:_MAX_NAME_CHARS], self._used_names)
        self._used_names[name] = None
        inputs = OperationInputs(self._schemas, self._variable_mapping, self._security_names)
        draft = ConnectorDraft(operation, name, {}, inputs.warnings, inputs.mappable_inputs)
        try:
            draft.fields = self._build_fields(operation, inputs)
        except UnsupportedOperationError as error:
            draft.reason = str(error)
        except MALFORMED_DOCUMENT_ERRORS:
            draft.reason = "It is not valid OpenAPI: a field is missing or has the wrong type."
        return draft

    def _build_fields(self, operation: OpenApiOperation, inputs: OperationInputs) -> JsonObject:
        document = self._document
        path_item = document.resolve_object(operation.path_item)
        definition = document.resolve_object(operation.definition)
        if operation.method not in _METHODS:
            raise UnsupportedOperationError(f"The method {operation.method} is not supported.")
        parameters = document.list_parameters(operation)
        if document.is_swagger:
            parameters, request_body = swagger.convert_inputs(document.root, definition, parameters)
        else:
            request_body = document.resolve_object(definition.get("requestBody") or {})
        templates = RequestTemplates(
            header=self._security.build_headers(inputs, definition), auth_headers=self._auth_headers
        )
        # Documents use a fragment to give several operations one path. It is never sent.
        path = "/" + operation.path.partition("#")[0].removeprefix("/")
        path_names = _PLACEHOLDER_PATTERN.findall(path)
        for parameter in parameters:
            if parameter["in"] == "path" and str(parameter["name"]) not in path_names:
                inputs.warnings.append(
                    f"The parameter {parameter['name']} is not in the path, and was left out."
                )
            else:
                add_parameter(inputs, templates, parameter)
        path = _convert_path(path, templates, inputs)
        body = self._convert_body(operation.method, request_body, templates, inputs)
        description = (str(definition.get(key) or "").strip() for key in ("summary", "description"))
        return {
            "description": "\n\n".join(dict.fromkeys(filter(None, description))) or operation.label,
            "http_url": self._resolve_base_url(definition, path_item) + path,
            "parameters": inputs.build_parameters_schema() if self._converts_schemas else {},
            "request": {
                "method": operation.method,
                "query": templates.query,
                "headers": templates.header,
                "body": "" if body is None and operation.method in _BODY_METHODS else body,
            },
            "argument_options": inputs.argument_options,
            "call_variables": inputs.build_variables_schema(),
        }

    def _convert_body(
        self,
        method: str,
        request_body: JsonObject,
        templates: RequestTemplates,
        inputs: OperationInputs,
    ) -> Any:
        if not request_body.get("content"):
            return None
        if method in ("GET", "HEAD"):
            if request_body.get("required") is True:
                raise UnsupportedOperationError(f"A {method} request cannot have a body.")
            inputs.warnings.append(f"A {method} request has no body, so that was left out.")
            return None
        content_type, body = convert_request_body(self._document, inputs, request_body)
        if content_type != JSON and body is not None:
            templates.header["Content-Type"] = content_type
        return body

    def _resolve_base_url(self, definition: JsonObject, path_item: JsonObject) -> str:
        if self._request.base_url:
            return self._request.base_url.strip().rstrip("/")
        url = get_server_url(self._document, definition, path_item)
        if not url.lower().startswith(("http://", "https://")) or "{" in url:
            hint = f" Its own is {url}." if url else ""
            message = f"The document names no full server URL. Give base_url, with its path.{hint}"
            raise make_validation_error("base_url", message)
        return url


def get_server_url(document: OpenApiDocument, definition: JsonObject, path_item: JsonObject) -> str:
    """Return the URL of an operation's first server, which may be relative or empty."""
    if document.is_swagger:
        servers = swagger.convert_servers(document.root, definition)
    else:
        owners = definition, path_item, document.root
        servers = next((owner["servers"] for owner in owners if owner.get("servers")), [{}])
    variables = servers[0].get("variables") or {}
    return (
        _PLACEHOLDER_PATTERN.sub(
            lambda name: str(variables.get(name[1], {}).get("default", name[0])),
            servers[0].get("url", ""),
        )
        .strip()
        .rstrip("/")
    )


def _convert_path(path: str, templates: RequestTemplates, inputs: OperationInputs) -> str:
    def replace_placeholder(match: re.Match[str]) -> str:
        if match[1] not in templates.path:
            entry = OperationInput(match[1], "path", {"type": "string"}, required=True)
            templates.path[match[1]] = inputs.add_input(entry)
        return str(templates.path[match[1]])

    return _PLACEHOLDER_PATTERN.sub(replace_placeholder, path)
