"""`/apply`, `/apply/members`, `/export` and `/collections`."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel

from sidelane_contracts.schedules import SCHEDULES
from sidelane_gateway.crud.context import CollectionContextDep
from sidelane_gateway.declarations.apply.application import apply_request
from sidelane_gateway.declarations.apply.collection_index import CollectionIndexDep
from sidelane_gateway.declarations.apply.export import (
    export_collection,
    list_managed_collections,
)
from sidelane_gateway.declarations.apply.models import (
    ApplyRequest,
    Change,
    Declared,
    SetMember,
)
from sidelane_gateway.declarations.apply.schedules import export_schedules, list_managed_schedules
from sidelane_gateway.declarations.apply.sets import list_managed_records
from sidelane_gateway.http.dependencies import (
    AnyCaller,
    Manager,
)
from sidelane_gateway.http.routing import JsonBody, create_router

router = create_router(tags=["declarations"])


class Changes(BaseModel):
    data: list[Change]


class SetMembers(BaseModel):
    data: list[SetMember]


class Export(BaseModel):
    data: list[Declared]


class CollectionNames(BaseModel):
    data: list[str]


@router.post("/apply", operation_id="apply_apply_post", summary="Apply")
async def apply_declarations(
    context: CollectionContextDep,
    collections: CollectionIndexDep,
    caller: Manager,
    request: JsonBody[ApplyRequest],
) -> Changes:
    """Create or replace declarations, in any order: all of them, or none."""
    return Changes(data=await apply_request(context, collections, caller, request))


@router.get("/apply/members", operation_id="list_set_members")
async def list_set_members(
    context: CollectionContextDep,
    collections: CollectionIndexDep,
    caller: Manager,
    prefix: Annotated[str, Query(description="Only the sets whose name starts with this.")] = "",
) -> SetMembers:
    """List the declarations that belong to a set."""
    await context.registry.sync()
    members = [
        SetMember(
            set=member.record.managed_by or "",
            collection=member.path,
            name=member.name,
            id=member.record.id,
            version=member.record.version,
        )
        for member in list_managed_records(context, collections, caller)
    ]
    members += await list_managed_schedules(context, caller.org)
    return SetMembers(data=[member for member in members if member.set.startswith(prefix)])


@router.get("/export", operation_id="export_export_get", summary="Export")
async def export_declarations(
    context: CollectionContextDep,
    collections: CollectionIndexDep,
    caller: Manager,
    collection: Annotated[list[str] | None, Query()] = None,
) -> Export:
    """Export declarations for `/apply`, with `{"$keep": true}` for each secret.

    The default is every collection that the caller may manage.
    """
    await context.registry.sync()
    names = dict.fromkeys(collection or [*list_managed_collections(collections, caller), SCHEDULES])
    declarations = [
        declared
        for name in names
        if name != SCHEDULES
        async for declared in export_collection(context, collections, caller, name)
    ]
    if SCHEDULES in names:
        declarations += await export_schedules(context, caller)
    return Export(data=declarations)


@router.get("/collections", operation_id="list_collections_collections_get")
async def list_collections(collections: CollectionIndexDep, _: AnyCaller) -> CollectionNames:
    return CollectionNames(data=list(collections.by_name))
