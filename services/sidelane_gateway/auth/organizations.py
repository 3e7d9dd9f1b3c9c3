"""`/organizations`, for the deployment's admin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.auth.keys import KEYS
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.gateway import Gateway
from sidelane_runtime.records import Record
from sidelane_validation.identity import DEFAULT_ORGANIZATION, DEPLOYMENT, Organization, RetiredName


class OrganizationCollection(Collection[Organization]):
    async def create_record(self, context: CollectionContext, caller: Caller, body: View) -> View:
        record = await self.prepare_record(context, self.authorize_caller(caller), body)
        key_fields = {"name": "first", "scopes": ["call", "read", "manage", "approve"]}
        key_record, key = await KEYS.mint_key(context, record.name, key_fields)
        await self.save_records(context, caller, [record, key_record])
        return await self.build_view(context, record) | {"key": key}

    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: Organization,
        previous: Record[Organization] | None,
    ) -> None:
        if previous and previous.name != spec.name:
            raise make_validation_error(
                "name",
                "name cannot change, because the subjects of the organisation's events contain it.",
            )
        if await context.registry.find_record(RetiredName, DEPLOYMENT, spec.name):
            raise ServiceError("conflict", "This name belonged to a deleted organisation.", "name")

    async def check_deletion(
        self, context: CollectionContext, record: Record[Organization]
    ) -> None:
        if record.name == DEFAULT_ORGANIZATION:
            raise ServiceError("conflict", "The organisation of the admin key cannot be deleted.")

    async def remove_record(self, context: CollectionContext, record: Record[Organization]) -> None:
        # Delete its records first, so that an interrupted deletion can be retried.
        registry = context.registry
        await registry.delete_org_records(record.name)
        await registry.write_records(
            [Record.from_spec(DEPLOYMENT, RetiredName(name=record.name))], [record]
        )
        # Delete records written concurrently. A later writer sees the deletion and cleans up.
        await registry.delete_org_records(record.name)


COLLECTIONS = [OrganizationCollection(Organization, is_deployment_wide=True)]


@asynccontextmanager
async def watch_retired_names(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.runtime.registry.watch_collections(RetiredName)
    yield
