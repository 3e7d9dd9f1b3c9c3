"""`/api_connectors/import`, and the list of stored imports."""

import asyncio
from typing import Any

from fastapi import Response
from pydantic import BaseModel, Field

from sidelane_gateway.crud.context import CollectionContextDep
from sidelane_gateway.declarations.connectors import CONNECTORS
from sidelane_gateway.declarations.openapi_import.document import OpenApiDocument
from sidelane_gateway.declarations.openapi_import.outline import DocumentOutline, build_outline
from sidelane_gateway.declarations.openapi_import.plan import ImportPlan
from sidelane_gateway.declarations.openapi_import.report import ImportReport
from sidelane_gateway.declarations.openapi_import.request import DocumentRequest, ImportRequest
from sidelane_gateway.declarations.openapi_import.stored_imports import group_imports
from sidelane_gateway.http.dependencies import Manager
from sidelane_gateway.http.routing import JsonBody, create_router
from sidelane_validation.connector import ApiConnector


class ImportSummary(BaseModel):
    name: str
    title: str
    options: dict[str, Any] = Field(description="The options that an update inherits.")
    operations: list[str] = Field(description="The globs that an update inherits.")
    connectors: dict[str, str] = Field(description="Each connector's operation, by its name.")


class ImportList(BaseModel):
    data: list[ImportSummary]


router = create_router(tags=["api_connectors"])


@router.post(
    "/api_connectors/import",
    status_code=201,
    operation_id="import_openapi_api_connectors_import_post",
)
async def import_openapi(
    context: CollectionContextDep,
    caller: Manager,
    request: JsonBody[ImportRequest],
    response: Response,
) -> ImportReport:
    """Create or update a connector for each operation. The status is 200 if none was created."""
    document = await asyncio.to_thread(OpenApiDocument, request.document)
    await context.registry.sync()
    plan = ImportPlan(context, caller.org, document, request)
    await plan.build_changes()
    if not request.preview and (plan.writes or plan.deletions):
        await CONNECTORS.save_records(context, caller, plan.writes, plan.deletions)
    if request.preview or all(record.version > 1 for record in plan.writes):
        response.status_code = 200
    return plan.report


@router.post("/api_connectors/import/outline", operation_id="outline_openapi_document")
async def outline_document(_: Manager, request: JsonBody[DocumentRequest]) -> DocumentOutline:
    """List a document's operations, inputs and security schemes. Nothing is stored."""
    return await asyncio.to_thread(build_outline, request.document)


@router.get("/api_imports", operation_id="list_api_imports")
async def list_imports(context: CollectionContextDep, caller: Manager) -> ImportList:
    await context.registry.sync()
    imports = group_imports(context.registry.list_records(ApiConnector, caller.org))
    return ImportList(
        data=[
            ImportSummary(
                name=name,
                title=stored.members[0][1].title,
                options=stored.merge_options()[0],
                operations=stored.globs,
                connectors={record.name: source.operation for record, source in stored.members},
            )
            for name, stored in sorted(imports.items())
        ]
    )
