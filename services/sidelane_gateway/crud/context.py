"""The records that a collection operates on, and the services that it may use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

from fastapi import Depends

from sidelane_gateway.gateway import ChangeHook, Gateway
from sidelane_gateway.http.dependencies import GatewayDep
from sidelane_runtime.bus import Bus
from sidelane_runtime.events import EventPublisher
from sidelane_runtime.mongo.database import Store
from sidelane_runtime.records import Registry
from sidelane_runtime.records.snapshot import RegistrySnapshot
from sidelane_runtime.settings import Settings
from sidelane_runtime.vault_client import VaultClient
from sidelane_tools.catalog import Catalog
from sidelane_tools.kinds import TOOL_KINDS


@dataclass(frozen=True, kw_only=True)
class CollectionContext:
    """Has no `Runtime`, so that a dry run cannot reach the live registry by mistake."""

    registry: Registry
    # Built from `registry`.
    catalog: Catalog
    change_hooks: Sequence[ChangeHook]
    settings: Settings
    bus: Bus
    events: EventPublisher
    store: Store
    vault: VaultClient

    @classmethod
    def from_gateway(cls, gateway: Gateway) -> Self:
        runtime = gateway.runtime
        return cls(
            registry=runtime.registry,
            catalog=gateway.tools.catalog,
            change_hooks=gateway.change_hooks,
            settings=runtime.settings,
            bus=runtime.bus,
            events=runtime.events,
            store=runtime.store,
            vault=runtime.vault,
        )

    async def create_snapshot(self) -> Self:
        """Return a context for a dry run, whose writes to `registry` stay in memory."""
        registry = RegistrySnapshot(self.registry)
        catalog = Catalog(registry, TOOL_KINDS)
        await catalog.start()
        return replace(self, registry=registry, catalog=catalog)


async def _get_collection_context(gateway: GatewayDep) -> CollectionContext:
    return CollectionContext.from_gateway(gateway)


CollectionContextDep = Annotated[CollectionContext, Depends(_get_collection_context)]
