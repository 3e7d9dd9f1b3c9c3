"""Declarations, with apply and export, OpenAPI import, and publications."""

from sidelane_gateway.declarations import (
    agents,
    aliases,
    connectors,
    eval_scenarios,
    eval_suites,
    mcp_servers,
    mcp_tool_changes,
    models,
    policies,
    runner_servers,
    scripts,
    workflows,
)
from sidelane_gateway.declarations.apply import routes as apply
from sidelane_gateway.declarations.openapi_import import routes as openapi_import
from sidelane_gateway.declarations.publications import routes as publications
from sidelane_gateway.feature import Feature

FEATURE = Feature(
    routers=[
        apply.router,
        eval_scenarios.router,
        eval_suites.router,
        mcp_servers.router,
        mcp_tool_changes.router,
        openapi_import.router,
        policies.router,
        publications.router,
        workflows.router,
    ],
    collections=[
        *agents.COLLECTIONS,
        *aliases.COLLECTIONS,
        *connectors.COLLECTIONS,
        *eval_suites.COLLECTIONS,
        *mcp_servers.COLLECTIONS,
        *models.COLLECTIONS,
        *policies.COLLECTIONS,
        *publications.COLLECTIONS,
        *scripts.COLLECTIONS,
        *workflows.COLLECTIONS,
    ],
    lifespans=[
        eval_suites.watch_scenarios,
        policies.create_mark_indexes,
        publications.register_publication_hooks,
        runner_servers.register_runner_hook,
    ],
)
