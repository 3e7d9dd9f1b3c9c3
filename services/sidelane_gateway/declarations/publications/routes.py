"""`/publications` and `/installations`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

from sidelane_gateway.crud.collection import View
from sidelane_gateway.crud.context import CollectionContext, CollectionContextDep
from sidelane_gateway.crud.routes import IfMatch, Stored, StoredPage
from sidelane_gateway.declarations.publications.installations import INSTALLATIONS, build_offer_view
from sidelane_gateway.declarations.publications.publications import (
    PUBLICATIONS,
    handle_record_change,
)
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import (
    AnyCaller,
    Page,
)
from sidelane_gateway.http.routing import BodyOptions, create_router
from sidelane_validation.publication import Installation, InstallRequest

COLLECTIONS = [PUBLICATIONS]

# `Installations.install` parses it, so that 403 and 404 precede validation errors.
InstallBody = Annotated[View, BodyOptions(schema=InstallRequest)]

router = create_router(tags=["publications"])


@asynccontextmanager
async def register_publication_hooks(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.runtime.registry.watch_collections(Installation)
    gateway.change_hooks.append(
        partial(handle_record_change, CollectionContext.from_gateway(gateway))
    )
    yield


@router.get("/offers", operation_id="list_offers_offers_get", response_model_exclude_unset=True)
async def list_offers(context: CollectionContextDep, caller: AnyCaller, page: Page) -> StoredPage:
    """List the publications that other organisations offer to the caller's."""
    offers = await INSTALLATIONS.list_offers(context, caller)
    remaining = [offer for offer in offers if offer.id > (page.cursor or "")]
    return StoredPage(
        data=[Stored.model_validate(build_offer_view(offer)) for offer in remaining[: page.limit]],
        next_cursor=remaining[page.limit - 1].id if len(remaining) > page.limit else None,
    )


@router.post(
    "/publications/{publication_id}/install",
    status_code=201,
    operation_id="install_publications__publication_id__install_post",
    summary="Install",
    response_model_exclude_unset=True,
)
async def install_publication(
    context: CollectionContextDep, caller: AnyCaller, publication_id: str, body: InstallBody
) -> Stored:
    return Stored.model_validate(
        await INSTALLATIONS.install_publication(context, caller, publication_id, body)
    )


@router.get(
    "/installations",
    operation_id="list_installations_installations_get",
    response_model_exclude_unset=True,
)
async def list_installations(
    context: CollectionContextDep, caller: AnyCaller, page: Page
) -> StoredPage:
    return StoredPage.model_validate(
        await INSTALLATIONS.list_page(context, caller, page.limit, page.cursor)
    )


@router.get(
    "/installations/{ref}",
    operation_id="read_installation_installations__ref__get",
    response_model_exclude_unset=True,
)
async def read_installation(context: CollectionContextDep, caller: AnyCaller, ref: str) -> Stored:
    record = await INSTALLATIONS.get_record(context, caller, ref)
    return Stored.model_validate(await INSTALLATIONS.build_view(context, record))


@router.post(
    "/installations/{ref}/upgrade",
    operation_id="upgrade_installations__ref__upgrade_post",
    summary="Upgrade",
    response_model_exclude_unset=True,
)
async def upgrade_installation(
    context: CollectionContextDep, caller: AnyCaller, ref: str, body: InstallBody
) -> Stored:
    """Upgrade to the latest version. Values omitted from the body are unchanged."""
    record = await INSTALLATIONS.get_record(context, caller, ref)
    view = await INSTALLATIONS.install_publication(
        context, caller, record.spec.publication, body, record
    )
    return Stored.model_validate(view)


@router.delete(
    "/installations/{ref}",
    status_code=204,
    operation_id="uninstall_installations__ref__delete",
    summary="Uninstall",
)
async def delete_installation(
    context: CollectionContextDep, caller: AnyCaller, ref: str, if_match: IfMatch = None
) -> None:
    await INSTALLATIONS.delete_record(context, caller, ref, if_match)
