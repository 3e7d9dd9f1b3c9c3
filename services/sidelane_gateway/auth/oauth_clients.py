"""`/oauth_clients`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from sidelane_contracts.connections import build_client_url
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.crud.dependants import require_no_dependants
from sidelane_gateway.gateway import Gateway
from sidelane_runtime.public_url import require_public_url
from sidelane_runtime.records import Record
from sidelane_validation.auth import UserAuth
from sidelane_validation.connector import ApiConnector
from sidelane_validation.issuer import Issuer
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.oauth_client import IssuerConfirmation, OAuthClient


class OAuthClientCollection(Collection[OAuthClient]):
    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: OAuthClient,
        previous: Record[OAuthClient] | None,
    ) -> None:
        require_public_url()
        if name := _get_issuer_name(spec):
            await context.registry.sync()
            if not context.registry.get_by_name(Issuer, org, name):
                message = "confirmation.issuer names no entry in /issuers."
                raise make_validation_error("confirmation", message, path="confirmation.issuer")

    def find_dependent_records(
        self, context: CollectionContext, record: Record[OAuthClient]
    ) -> list[Record[Any]]:
        tools: list[Record[Any]] = [
            *context.registry.list_records(ApiConnector, record.org),
            *context.registry.list_records(McpServer, record.org),
        ]
        auth = UserAuth(type="oauth2_user", oauth_client=record.name)
        return [tool for tool in tools if tool.spec.auth == auth]

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[OAuthClient]
    ) -> View:
        # A stored client stays readable if the public URL is unset later.
        with suppress(ServiceError):
            url = build_client_url(require_public_url(), record.org, record.name)
            return {
                "redirect_uri": f"{url}/callback",
                "issuer_redirect_uri": f"{url}/signed-in"
                if _get_issuer_name(record.spec)
                else None,
            }
        return {}


COLLECTIONS = [OAuthClientCollection(OAuthClient)]


@asynccontextmanager
async def register_issuer_hook(gateway: Gateway) -> AsyncIterator[None]:
    async def require_unused_issuer(previous: Record[Any], record: Record[Any] | None) -> None:
        if previous.model is not Issuer:
            return
        is_same_name = record is not None and record.name == previous.name
        if record and is_same_name and record.spec.issuer == previous.spec.issuer:
            return
        names = [
            f"{OAuthClient.collection}/{client.name}"
            for client in gateway.runtime.registry.list_records(OAuthClient, previous.org)
            if _get_issuer_name(client.spec) == previous.name
            # A new URL would receive the client's secret.
            and (not is_same_name or "confirmation.client_secret" in client.sealed)
        ]
        require_no_dependants(previous.name, names, "Change their confirmation first.")

    gateway.change_hooks.append(require_unused_issuer)
    yield


def _get_issuer_name(spec: OAuthClient) -> str | None:
    return spec.confirmation.issuer if isinstance(spec.confirmation, IssuerConfirmation) else None
