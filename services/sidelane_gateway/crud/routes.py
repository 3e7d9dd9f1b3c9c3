"""The routes of a declared collection."""

import re
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from sidelane_core.sensitive_values import Secret
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContextDep
from sidelane_gateway.http.dependencies import (
    AnyCaller,
    Page,
    PageQuery,
)
from sidelane_gateway.http.routing import BodyOptions, RouteHandler, create_router
from sidelane_validation.declaration import Declaration

IfMatch = Annotated[str | None, Header(description="The version that this change is based on.")]


class Stored(BaseModel):
    """The declaration's own fields are included too, with secrets as `{"has_value": true}`."""

    model_config = ConfigDict(extra="allow")

    id: str
    name: str
    version: int
    updated_at: datetime
    warnings: list[str] = Field(
        [], description="For connectors, aliases, MCP servers and toolsets."
    )


class StoredPage(BaseModel):
    model_config = ConfigDict(extra="allow")

    data: list[Stored]
    next_cursor: str | None


class RestoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    secrets: dict[str, Secret] = Field(
        {}, description="The secrets that must be given again, by path, such as `auth.token`."
    )


class _SearchQuery(PageQuery):
    name_prefix: str = Field(
        "",
        max_length=100,
        pattern=r"^[^\x00]*$",
        description="Lists only the names that start with it, in order of name. Case-sensitive.",
    )


def create_collection_router(collection: Collection[Any]) -> APIRouter:
    async def get_collection() -> Collection[Any]:
        return collection

    return create_crud_router(f"/{collection.model.collection}", collection.model, get_collection)


def create_crud_router(
    prefix: str, model: type[Declaration], get_collection: Callable[..., Awaitable[Collection[Any]]]
) -> APIRouter:
    """`get_collection` is a dependency that returns the collection at `prefix`."""
    router = create_router(prefix=prefix, tags=[prefix.split("/")[1]])
    CollectionDep = Annotated[Collection[Any], Depends(get_collection)]
    # `Collection.prepare` parses both, after it resolves placeholders and merges stored fields.
    CreateBody = Annotated[View, BodyOptions(schema=model)]
    patch_description = f"Any fields of {model.__name__}, replaced whole."
    PatchBody = Annotated[
        View, BodyOptions(schema={"type": "object", "description": patch_description})
    ]

    def add_route(
        action: str, method: str, path: str = "", status_code: int = 200
    ) -> Callable[[RouteHandler], RouteHandler]:
        # A public name, such as `read_agents__ref__get`.
        operation_id = re.sub(r"\W", "_", f"{action}{prefix}{path}_{method.lower()}")
        return router.api_route(
            path,
            methods=[method],
            status_code=status_code,
            operation_id=operation_id,
            summary=action.title(),
            # Omits `warnings` for the collections that have none.
            response_model_exclude_unset=True,
        )

    @add_route("create", "POST", status_code=201)
    async def create_record(
        context: CollectionContextDep,
        caller: AnyCaller,
        collection: CollectionDep,
        body: CreateBody,
        response: Response,
    ) -> Stored:
        return _respond_with_etag(response, await collection.create_record(context, caller, body))

    async def list_records(
        context: CollectionContextDep, caller: AnyCaller, collection: CollectionDep, page: Page
    ) -> StoredPage:
        return StoredPage.model_validate(
            await collection.list_page(context, caller, page.limit, page.cursor)
        )

    async def search_records(
        context: CollectionContextDep,
        caller: AnyCaller,
        collection: CollectionDep,
        query: Annotated[_SearchQuery, Query()],
    ) -> StoredPage:
        if not query.name_prefix:
            return await list_records(context, caller, collection, query)
        return StoredPage.model_validate(
            await collection.search_by_name(
                context, caller, query.name_prefix, query.limit, query.cursor
            )
        )

    # A collection that is not mirrored can be too large for a client to filter.
    add_route("list", "GET")(list_records if model.is_mirrored else search_records)

    @add_route("read", "GET", "/{ref}")
    async def read_record(
        context: CollectionContextDep,
        caller: AnyCaller,
        collection: CollectionDep,
        ref: str,
        response: Response,
    ) -> Stored:
        return _respond_with_etag(response, await collection.read_view(context, caller, ref))

    @add_route("update", "PATCH", "/{ref}")
    async def update_record(
        context: CollectionContextDep,
        caller: AnyCaller,
        collection: CollectionDep,
        ref: str,
        body: PatchBody,
        response: Response,
        if_match: IfMatch = None,
    ) -> Stored:
        view = await collection.update_record(context, caller, ref, body, if_match)
        return _respond_with_etag(response, view)

    @add_route("delete", "DELETE", "/{ref}", status_code=204)
    async def delete_record(
        context: CollectionContextDep,
        caller: AnyCaller,
        collection: CollectionDep,
        ref: str,
        if_match: IfMatch = None,
    ) -> None:
        await collection.delete_record(context, caller, ref, if_match)

    if model.has_version_history:

        @add_route("versions", "GET", "/{ref}/versions")
        async def list_versions(
            context: CollectionContextDep,
            caller: AnyCaller,
            collection: CollectionDep,
            ref: str,
            limit: Annotated[int, Query(ge=1, le=1000)] = 100,
            cursor: Annotated[int | None, Query(ge=1, le=2**31)] = None,
        ) -> StoredPage:
            return StoredPage.model_validate(
                await collection.list_versions(context, caller, ref, limit, cursor)
            )

        @add_route("restore", "POST", "/{ref}/versions/{version}/restore")
        async def restore_version(
            context: CollectionContextDep,
            caller: AnyCaller,
            collection: CollectionDep,
            ref: str,
            version: Annotated[int, Path(ge=1, le=2**31)],
            body: Annotated[RestoreRequest, BodyOptions(is_required=False)],
            response: Response,
            if_match: IfMatch = None,
        ) -> Stored:
            view = await collection.restore_version(
                context, caller, ref, version, body.secrets, if_match
            )
            return _respond_with_etag(response, view)

    return router


def _respond_with_etag(response: Response, view: View) -> Stored:
    stored = Stored.model_validate(view)
    response.headers["etag"] = f'"{stored.version}"'
    return stored
