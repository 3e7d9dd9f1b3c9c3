"""The gateway's features, and the FastAPI application that is built from them."""

from fastapi import FastAPI

from sidelane_gateway.approvals.feature import FEATURE as APPROVALS
from sidelane_gateway.auth.feature import FEATURE as AUTH
from sidelane_gateway.calls.feature import FEATURE as CALLS
from sidelane_gateway.console.feature import FEATURE as CONSOLE
from sidelane_gateway.crud.routes import create_collection_router
from sidelane_gateway.declarations.feature import FEATURE as DECLARATIONS
from sidelane_gateway.feature import Feature
from sidelane_gateway.http.api import build_api
from sidelane_gateway.mcp.feature import FEATURE as MCP
from sidelane_gateway.relays.feature import FEATURE as RELAYS
from sidelane_gateway.status.feature import FEATURE as STATUS

# In startup order. The NATS entry point of CALLS accepts requests at once, so it starts last.
FEATURES: list[Feature] = [AUTH, DECLARATIONS, MCP, RELAYS, CONSOLE, STATUS, APPROVALS, CALLS]

COLLECTIONS = [collection for feature in FEATURES for collection in feature.collections]
RAW_ROUTES = [route for feature in FEATURES for route in feature.raw_routes]


def create_api() -> FastAPI:
    routers = [router for feature in FEATURES for router in feature.routers]
    # CRUD routes go last, so that /api_connectors/import does not match /api_connectors/{ref}.
    api = build_api([*routers, *map(create_collection_router, COLLECTIONS)], RAW_ROUTES)
    api.state.collections = COLLECTIONS
    return api
