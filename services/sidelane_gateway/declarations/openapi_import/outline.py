"""Lists what a user chooses from before an import: operations, inputs and security schemes."""

from contextlib import suppress

from pydantic import BaseModel, Field

from sidelane_core.text import to_text
from sidelane_gateway.declarations.openapi_import.converter import (
    ConnectorDraft,
    OperationConverter,
    get_server_url,
)
from sidelane_gateway.declarations.openapi_import.document import (
    MALFORMED_DOCUMENT_ERRORS,
    OpenApiDocument,
    UnsupportedOperationError,
)
from sidelane_gateway.declarations.openapi_import.request import ImportRequest
from sidelane_gateway.declarations.openapi_import.security import find_scheme_header


class InputOutline(BaseModel):
    name: str
    location: str = Field(description="`path`, `query`, `header`, `form` or `body`.")


class OperationOutline(BaseModel):
    operation: str = Field(description="The method and the path, which `operations` accepts.")
    operation_id: str
    summary: str
    tags: list[str]
    deprecated: bool
    inputs: list[InputOutline] = Field(description="The inputs that `variables` can name.")
    reason: str | None = Field(description="Why it cannot be imported.")


class SchemeOutline(BaseModel):
    name: str
    description: str
    header: str | None = Field(description="Null if `security` cannot use the scheme.")
    prefix: str | None = Field(description="The default text before the secret.")


class DocumentOutline(BaseModel):
    title: str
    server_url: str = Field(description="If it is relative or empty, an import needs `base_url`.")
    security_schemes: list[SchemeOutline]
    operations: list[OperationOutline]


def build_outline(source: object) -> DocumentOutline:
    document, server_url = OpenApiDocument(source), ""
    with suppress(*MALFORMED_DOCUMENT_ERRORS):
        server_url = get_server_url(document, {}, {})
    # The drafts are discarded, so they need no real server.
    request = ImportRequest(document=None, base_url="https://api.example")
    converter = OperationConverter(document, request, max_declaration_bytes=None)
    return DocumentOutline(
        title=document.title,
        server_url=server_url,
        security_schemes=[_describe_scheme(document, name) for name in document.security_schemes],
        operations=[
            _describe_operation(converter.build_draft(operation))
            for operation in document.iter_operations()
        ],
    )


def _describe_scheme(document: OpenApiDocument, name: str) -> SchemeOutline:
    scheme = {}
    with suppress(UnsupportedOperationError):
        scheme = document.resolve_object(document.security_schemes[name])
    header, prefix = find_scheme_header(scheme) or (None, None)
    description = to_text(scheme.get("description"))
    return SchemeOutline(name=name, description=description, header=header, prefix=prefix)


def _describe_operation(draft: ConnectorDraft) -> OperationOutline:
    operation = draft.operation
    definition = operation.definition if isinstance(operation.definition, dict) else {}
    tags = definition.get("tags")
    return OperationOutline(
        operation=operation.label,
        operation_id=operation.id,
        summary=to_text(definition.get("summary")),
        tags=list(map(to_text, tags)) if isinstance(tags, list) else [],
        deprecated=definition.get("deprecated") is True,
        inputs=[
            InputOutline(name=name, location=location) for name, location in draft.mappable_inputs
        ],
        reason=draft.reason,
    )
