"""Converts security schemes to secret call variables."""

from sidelane_core.errors import make_validation_error
from sidelane_gateway.declarations.openapi_import.document import (
    JsonObject,
    OpenApiDocument,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.inputs import OperationInputs
from sidelane_gateway.declarations.openapi_import.request import ImportRequest


class SecurityConverter:
    def __init__(self, document: OpenApiDocument, request: ImportRequest, has_auth: bool) -> None:
        self._default = document.root.get("security")
        self._has_auth = has_auth
        self._variables = request.security
        self._headers = {
            name: _get_scheme_header(document, name, choice.prefix)
            for name, choice in request.security.items()
        }

    def build_headers(self, inputs: OperationInputs, operation: JsonObject) -> JsonObject:
        """Return the headers that `operation` requires. If unspecified, use every mapped scheme."""
        alternatives = operation.get("security", self._default)
        names = (
            list(self._headers)
            if alternatives is None
            else [scheme for alternative in alternatives for scheme in alternative]
        )
        if (
            alternatives
            and not self._has_auth
            and not any(set(alternative) <= self._headers.keys() for alternative in alternatives)
        ):
            inputs.warnings.append(f"It needs {', '.join(alternatives[0])}: give security or auth.")
        headers: JsonObject = {}
        for name in names:
            if name in self._headers and self._headers[name][0] not in headers:
                header, prefix = self._headers[name]
                placeholder = inputs.add_variable(self._variables[name].name, "string", secret=True)
                headers[header] = prefix + placeholder
        return headers


def find_scheme_header(scheme: JsonObject) -> tuple[str, str] | None:
    """Return the header of `scheme` and its default prefix, or None if it is not sent in one."""
    if scheme.get("type") == "apiKey" and scheme.get("in") == "header":
        return str(scheme.get("name")), ""
    if scheme.get("type") == "basic":
        return "Authorization", "Basic "
    if scheme.get("type") in ("http", "oauth2", "openIdConnect"):
        return "Authorization", str(scheme.get("scheme", "bearer")).capitalize() + " "
    return None


def _get_scheme_header(document: OpenApiDocument, name: str, prefix: str | None) -> tuple[str, str]:
    try:
        scheme = document.resolve_object(document.security_schemes.get(name))
    except UnsupportedOperationError:
        raise make_validation_error(
            "security", f"The document has no security scheme {name}."
        ) from None
    if header := find_scheme_header(scheme):
        return header[0], header[1] if prefix is None else prefix
    message = f"{name} does not go in a header. A secret cannot be sent in a URL or a cookie."
    raise make_validation_error("security", message)
