"""An OpenAPI document and its operations."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from sidelane_core.errors import make_validation_error
from sidelane_core.json_pointer import resolve_path, resolve_reference
from sidelane_core.text import to_text
from sidelane_core.yaml_parser import YamlError, parse_yaml

JsonObject = dict[str, Any]

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_MAX_TITLE_CHARS = 200
_MAX_REFERENCE_HOPS = 32


class UnsupportedOperationError(Exception):
    """An operation cannot be imported. The message states the reason."""


# What reading a malformed operation can raise, since any of its fields can have any type.
MALFORMED_DOCUMENT_ERRORS = (AttributeError, LookupError, TypeError, RecursionError)


class OpenApiOperation(NamedTuple):
    method: str
    path: str
    # In a malformed document, these can have any type.
    definition: Any
    path_item: Any

    @property
    def label(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def id(self) -> str:
        return (
            str(self.definition.get("operationId") or "")
            if isinstance(self.definition, dict)
            else ""
        )


class OpenApiDocument:
    def __init__(self, source: object) -> None:
        root = _parse_document(source) if isinstance(source, str) else source
        if root is None or root == {}:
            raise make_validation_error("document", "The document is empty.")
        if not isinstance(root, dict):
            message = "document must hold an OpenAPI document itself, not a URL or a file's name."
            raise make_validation_error("document", message)
        self.is_swagger = "openapi" not in root and str(root.get("swagger")) in ("2.0", "2")
        if not self.is_swagger and not re.match(r"3\.[012](\.|$)", str(root.get("openapi"))):
            message = (
                "The document needs an openapi field of 3.0 to 3.2, or a swagger field of 2.0."
            )
            raise make_validation_error("document", message)
        if not isinstance(root.get("paths"), dict) or not root["paths"]:
            raise make_validation_error("document", "The document has no paths.")
        self.root: JsonObject = root
        self.title = to_text(resolve_path(root, ["info", "title"]))[:_MAX_TITLE_CHARS]

    @property
    def security_schemes(self) -> JsonObject:
        path = ["securityDefinitions"] if self.is_swagger else ["components", "securitySchemes"]
        schemes = resolve_path(self.root, path)
        return schemes if isinstance(schemes, dict) else {}

    def iter_operations(self) -> Iterator[OpenApiOperation]:
        for path, item in self.root["paths"].items():
            if path.startswith("x-"):
                continue
            try:
                path_item = self.resolve_object(item or {})
            except UnsupportedOperationError:
                yield OpenApiOperation("*", path, None, item)
                continue
            for method, definition in path_item.items():
                if method.lower() in _METHODS:
                    yield OpenApiOperation(method.upper(), path, definition, path_item)
            if isinstance(additional := path_item.get("additionalOperations"), dict):
                for method, definition in additional.items():
                    yield OpenApiOperation(method, path, definition, path_item)

    def resolve_object(self, node: object) -> JsonObject:
        """Resolve the `$ref` chain of `node`. Fields next to a `$ref` override its target's."""
        for _ in range(_MAX_REFERENCE_HOPS):
            if not isinstance(node, dict):
                raise UnsupportedOperationError("A part of it that must be an object is not one.")
            if "$ref" not in node:
                return node
            target = self.get_reference_target(node["$ref"])
            sibling_fields = {key: value for key, value in node.items() if key != "$ref"}
            node = target | sibling_fields if isinstance(target, dict) else target
        raise UnsupportedOperationError("Its references form a cycle.")

    def list_parameters(self, operation: OpenApiOperation) -> list[JsonObject]:
        """List the parameters of `operation`, and those of its path that it does not override."""
        parameters = (
            self.resolve_object(parameter)
            for owner in (operation.path_item, operation.definition)
            for parameter in self.resolve_object(owner).get("parameters") or ()
        )
        return list({(entry["in"], entry["name"]): entry for entry in parameters}.values())

    def get_reference_target(self, reference: object) -> Any:
        if not str(reference).startswith("#"):
            raise UnsupportedOperationError(
                f"It refers to another file, {reference}. Bundle the document first."
            )
        target = resolve_reference(self.root, reference)
        if target is None:
            raise UnsupportedOperationError(
                f"It refers to {reference}, which is not in the document."
            )
        return target


def _parse_document(text: str) -> object:
    # Try JSON first: the YAML parser accepts it too, but is slow.
    with suppress(ValueError):
        return from_json(text.removeprefix("\ufeff"), allow_inf_nan=False)
    try:
        return parse_yaml(text).value
    except YamlError as error:
        message = f"The document is neither JSON nor YAML: {error}."
        raise make_validation_error("document", message) from None
