"""Keys, issuers, connections, users, organizations, console sessions and OpenID Connect."""

from sidelane_gateway.auth import (
    issuers,
    keys,
    oauth_clients,
    oidc_routes,
    organizations,
    password_routes,
    session_routes,
    user_keys,
    users,
)
from sidelane_gateway.auth.connections import browser_routes
from sidelane_gateway.auth.connections import routes as connections
from sidelane_gateway.feature import Feature

FEATURE = Feature(
    routers=[
        browser_routes.router,
        connections.router,
        oidc_routes.router,
        password_routes.router,
        session_routes.router,
        user_keys.router,
        users.router,
    ],
    collections=[
        *keys.COLLECTIONS,
        *organizations.COLLECTIONS,
        *users.COLLECTIONS,
        *issuers.COLLECTIONS,
        *oauth_clients.COLLECTIONS,
    ],
    lifespans=[
        oidc_routes.start_oidc_client,
        issuers.start_token_authentication,
        oauth_clients.register_issuer_hook,
        organizations.watch_retired_names,
        session_routes.create_expiry_indexes,
    ],
)
