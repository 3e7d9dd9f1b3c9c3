"""The collection `/connections`."""

from typing import Literal

from sidelane.drivers import AsyncDriver, SyncDriver
from sidelane.models import ResponseModel
from sidelane.operations import (
    Operation,
    PagedOperation,
    ResourceBase,
    iter_pages,
    operation,
    paged_operation,
)
from sidelane.requests import ApiRequest, build_path


class Connection(ResponseModel):
    _repr_fields = ("id", "oauth_client", "status")

    id: str
    oauth_client: str
    issuer: str | None
    end_user: str
    status: Literal["active", "expired"]
    scope: str | None


class Connections[Driver: (SyncDriver, AsyncDriver)](ResourceBase[Driver]):
    """Each operation is confined to the client's end user, if it has one."""

    @paged_operation
    def list(
        self, *, oauth_client: str | None = None, limit: int | None = None
    ) -> PagedOperation[Connection]:
        return iter_pages(Connection, "/connections", {"oauth_client": oauth_client}, limit)

    @operation
    def get(self, connection_id: str) -> Operation[Connection]:
        return Connection((yield ApiRequest("GET", build_path("connections", connection_id))))

    @operation
    def create_link(self, oauth_client: str) -> Operation[str]:
        """Return the URL at which the end user connects an account."""
        response = yield ApiRequest("POST", "/connections", {"oauth_client": oauth_client})
        return str(response["connect_url"])

    @operation
    def confirm(self, ticket: str) -> Operation[str]:
        """Confirm that the end user's browser sent `ticket`. Return the URL to redirect it to."""
        response = yield ApiRequest("POST", "/connections/confirm", {"ticket": ticket})
        return str(response["continue_url"])

    @operation
    def revoke(self, connection_id: str) -> Operation[None]:
        yield ApiRequest("DELETE", build_path("connections", connection_id))
