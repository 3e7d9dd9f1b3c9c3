"""The rules that API connectors and MCP servers share."""

from sidelane_core.errors import make_validation_error
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_runtime.records import Record
from sidelane_validation.auth import UserAuth
from sidelane_validation.oauth_client import OAuthClient
from sidelane_validation.upstream import UpstreamDeclaration


class UpstreamCollection[D: UpstreamDeclaration](Collection[D]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: D, previous: Record[D] | None
    ) -> None:
        """Require any OAuth client that `spec.auth` names to allow the origin of `spec`."""
        if not isinstance(spec.auth, UserAuth):
            return
        await context.registry.sync()
        client = context.registry.get_by_name(OAuthClient, org, spec.auth.oauth_client)
        if client is None:
            message = "auth.oauth_client names no entry in /oauth_clients."
        elif spec.get_origins()[0] not in client.spec.allowed_origins:
            message = "auth.oauth_client names a client whose origins lack this tool's origin."
        else:
            return
        raise make_validation_error("auth", message, path="auth.oauth_client")
