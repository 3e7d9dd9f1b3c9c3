"""The installer's operations. A changed tool takes effect only when the installer upgrades."""

from pydantic_core import from_json

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.publications.installed_tools import (
    PUBLISHABLE_COLLECTIONS,
    find_installed_tool,
    prepare_install,
    uninstall_tool,
)
from sidelane_gateway.declarations.publications.publications import (
    propagate_update,
    remove_revoked_installations,
)
from sidelane_runtime.records import Record
from sidelane_validation.publication import Installation, InstallRequest, Publication


class InstallationCollection(Collection[Installation]):
    async def list_offers(
        self, context: CollectionContext, caller: Caller
    ) -> list[Record[Publication]]:
        org, registry = self.authorize_caller(caller), context.registry
        await registry.sync()
        foreign_publications = (
            record for record in registry.list_records(Publication) if record.org != org
        )
        return sorted(
            (record for record in foreign_publications if record.spec.is_offered_to(org)),
            key=lambda record: record.id,
        )

    async def install_publication(
        self,
        context: CollectionContext,
        caller: Caller,
        publication_id: str,
        body: View,
        previous: Record[Installation] | None = None,
    ) -> View:
        # Match only by id, because another publisher could offer the same name.
        offers = await self.list_offers(context, caller)
        publication = next((offer for offer in offers if offer.id == publication_id), None)
        if publication is None:
            raise ServiceError("not_found", "No publication with this id is offered to you.")
        request = parse_model(InstallRequest, body)
        records = await prepare_install(context, caller.org, publication, request, previous)
        await self.save_records(context, caller, records)
        await remove_revoked_installations(context, publication.org, publication.id)
        # A concurrent save of the publication may have missed this installation.
        if latest := context.registry.get_record(Publication, publication.org, publication.id):
            await propagate_update(context, latest, [records[0]])
        return await self.build_view(context, records[0])

    async def check_deletion(
        self, context: CollectionContext, record: Record[Installation]
    ) -> None:
        if installed_tool := find_installed_tool(context, record):
            await PUBLISHABLE_COLLECTIONS[record.spec.kind].check_deletion(context, installed_tool)

    async def remove_record(self, context: CollectionContext, record: Record[Installation]) -> None:
        await uninstall_tool(context, record)

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[Installation]
    ) -> View:
        spec = record.spec
        latest = context.registry.get_record(Publication, spec.publisher, spec.publication)
        return {
            "tool_name": f"api__{spec.name}" if spec.kind == "api" else f"mcp__{spec.name}__*",
            "latest_version": latest.version if latest else None,
        }


INSTALLATIONS = InstallationCollection(Installation)


def build_offer_view(publication: Record[Publication]) -> View:
    """Serialize `publication` without `organizations`, which only the publisher may see."""
    public_fields: View = from_json(publication.text)
    del public_fields["organizations"]
    identifiers = {
        "id": publication.id,
        "version": publication.version,
        "publisher": publication.org,
    }
    return identifiers | public_fields | {"updated_at": publication.updated_at}
