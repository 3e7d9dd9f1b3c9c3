"""Serves the other services' requests for secrets and for end users' tokens."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from sidelane_contracts.base import Empty
from sidelane_contracts.vault import (
    DIGEST,
    GET_ORGANIZATION_KEY,
    OPEN,
    ROTATE,
    SEAL,
    Ciphertexts,
    Digests,
    Plaintexts,
    Rotation,
)
from sidelane_core.errors import ServiceError
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.metrics import register_gauge
from sidelane_runtime.mongo.database import use_startup_timeout
from sidelane_runtime.settings import StartupError, load_settings
from sidelane_vault.connections.handlers import serve_connections
from sidelane_vault.key_wrappers import KeyWrapper, LocalKeyWrapper
from sidelane_vault.keyring import Keyring
from sidelane_vault.organization_keys import OrganizationKeyStore
from sidelane_vault.secret_store import SecretStore
from sidelane_vault.settings import VaultSettings
from sidelane_vault.transit import TransitKeyWrapper

log = logging.getLogger(__name__)

_TOKEN_RENEWAL_SECONDS = 600


@asynccontextmanager
async def serve(runtime: Runtime) -> AsyncIterator[None]:
    settings = load_settings(VaultSettings)
    encryption_delay = timedelta(seconds=settings.encryption_delay_seconds)
    keyring = Keyring(runtime.store, _create_wrappers(runtime, settings), encryption_delay)
    with use_startup_timeout():
        try:
            await keyring.load_keys()
        except ServiceError as error:
            raise StartupError(error.message) from None
    if keyring.unreadable_count:
        log.error("SIDELANE_ENCRYPTION_KEYS does not open %d stored keys", keyring.unreadable_count)
    register_gauge(
        "sidelane_vault_unreadable_keys",
        "Data keys that no encryption key opens.",
        lambda: keyring.unreadable_count,
    )

    store = SecretStore(keyring, runtime.events)
    organization_keys = OrganizationKeyStore(runtime, keyring)
    await organization_keys.start()

    async def handle_seal(request: Plaintexts) -> Ciphertexts:
        sealed = await store.seal_secrets(request.org, request.owner, request.secrets)
        return Ciphertexts(org=request.org, owner=request.owner, sealed=sealed)

    async def handle_open(request: Ciphertexts) -> Plaintexts:
        secrets = await store.open_secrets(request.org, request.owner, request.sealed)
        return Plaintexts(org=request.org, owner=request.owner, secrets=secrets)

    async def handle_digest(request: Plaintexts) -> Digests:
        digests = await store.digest_secrets(request.org, request.owner, request.secrets)
        return Digests(digests=digests)

    async def handle_rotate(request: Empty) -> Rotation:
        return await keyring.rotate_keys()

    await runtime.bus.register_handler(SEAL, handle_seal)
    await runtime.bus.register_handler(OPEN, handle_open)
    await runtime.bus.register_handler(DIGEST, handle_digest)
    await runtime.bus.register_handler(ROTATE, handle_rotate)
    await runtime.bus.register_handler(GET_ORGANIZATION_KEY, organization_keys.get_key)
    # Another replica may have rotated.
    runtime.tasks.spawn_periodic(2, keyring.load_keys)
    async with serve_connections(runtime, store):
        yield


def _create_wrappers(runtime: Runtime, settings: VaultSettings) -> list[KeyWrapper]:
    """Return the root keys. The first one wraps."""
    local_wrappers: list[KeyWrapper] = [LocalKeyWrapper(key) for key in settings.keys]
    if not settings.transit_url:
        return local_wrappers
    transit = TransitKeyWrapper(settings)
    if not settings.transit_kubernetes_role:
        runtime.tasks.spawn_periodic(_TOKEN_RENEWAL_SECONDS, transit.renew_token)
    if settings.transit_decrypt_only:
        return [*local_wrappers, transit]
    return [transit, *local_wrappers]
