"""Deletes the documents of OAuth clients and issuers that no longer exist."""

from typing import Any

from sidelane_runtime.mongo.database import Collection
from sidelane_runtime.records.sweep import start_sweep
from sidelane_validation.declaration import Declaration
from sidelane_validation.issuer import Issuer
from sidelane_validation.oauth_client import OAuthClient
from sidelane_vault.connections.context import ConnectionContext

_SWEEP_SECONDS = 300


def start_orphan_cleanup(context: ConnectionContext) -> None:
    async def delete_all_orphans() -> None:
        await _delete_orphans(context, context.connections, "client", OAuthClient)
        await _delete_orphans(context, context.registrations, "client", OAuthClient)
        await _delete_orphans(context, context.attempts, "client", OAuthClient)
        await _delete_orphans(context, context.connections, "issuer", Issuer)

    tasks, models = context.runtime.tasks, (OAuthClient, Issuer)
    start_sweep(context.registry, tasks, models, _SWEEP_SECONDS, delete_all_orphans)


async def _delete_orphans(
    context: ConnectionContext, collection: Collection[Any], field: str, model: type[Declaration]
) -> None:
    referenced_ids = set(await collection.distinct(field)) - {None}
    if not referenced_ids:
        return
    # After the read, so that the registry has every record that was referenced by then.
    await context.registry.sync()
    stored_ids = {record.id for record in context.registry.list_records(model)}
    if orphan_ids := referenced_ids - stored_ids:
        await collection.delete_many({field: {"$in": list(orphan_ids)}})
