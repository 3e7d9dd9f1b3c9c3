"""Starts the handlers of connections."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pymongo import IndexModel

from sidelane_contracts import connections as subjects
from sidelane_contracts.broadcasts import CONNECTION_CREATED
from sidelane_egress import EgressClient, EgressSettings
from sidelane_runtime.change_notifier import ChangeNotifier
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import ensure_indexes
from sidelane_runtime.settings import load_settings
from sidelane_validation.issuer import Issuer
from sidelane_validation.oauth_client import OAuthClient, RevokedGrant
from sidelane_vault.connections.cleanup import start_orphan_cleanup
from sidelane_vault.connections.context import ConnectionContext
from sidelane_vault.connections.flow import ConnectFlow
from sidelane_vault.connections.grants import GrantStore
from sidelane_vault.connections.servers import ServerResolver
from sidelane_vault.connections.tokens import TokenRefresher
from sidelane_vault.secret_store import SecretStore

_CONNECTION_INDEXES = ["org", "_id"], ["org", "end_user", "_id"], ["client", "_id"], ["issuer"]


@asynccontextmanager
async def serve_connections(runtime: Runtime, secrets: SecretStore) -> AsyncIterator[None]:
    await runtime.registry.watch_collections(OAuthClient, RevokedGrant, Issuer)
    async with EgressClient(load_settings(EgressSettings)) as egress:
        context = ConnectionContext(runtime, secrets, egress)
        await ensure_indexes(context.connections, list(map(IndexModel, _CONNECTION_INDEXES)))
        attempt_indexes = IndexModel("ticket"), IndexModel("expires_at", expireAfterSeconds=0)
        await ensure_indexes(context.attempts, attempt_indexes)
        servers = ServerResolver(context)
        notifier = await ChangeNotifier.start(runtime.bus, CONNECTION_CREATED)
        grants = GrantStore(context, servers, notifier)
        flow = ConnectFlow(context, servers, grants)
        refresher = TokenRefresher(context, servers, grants)
        register_handler = runtime.bus.register_handler
        await register_handler(subjects.GET_ACCESS_TOKEN, refresher.get_access_token)
        await register_handler(subjects.WAIT_FOR_CONNECTION, grants.wait_for_connection)
        await register_handler(subjects.LIST_CONNECTIONS, grants.list_connections)
        await register_handler(subjects.REVOKE_CONNECTION, grants.revoke_connection)
        await register_handler(subjects.CREATE_LINK, flow.create_link)
        await register_handler(subjects.CHECK_LINK, flow.check_link)
        await register_handler(subjects.START_ATTEMPT, flow.start_attempt)
        await register_handler(subjects.CONFIRM_ATTEMPT, flow.confirm_attempt)
        await register_handler(subjects.AUTHORIZE_ATTEMPT, flow.authorize_attempt)
        await register_handler(subjects.FINISH_ATTEMPT, flow.finish_attempt)
        start_orphan_cleanup(context)
        try:
            yield
        finally:
            await refresher.wait_for_refreshes()
