"""The stored documents of connections."""

from datetime import datetime
from typing import Literal, NotRequired, TypedDict

FORMAT = 1

type AttemptStage = Literal["started", "confirmed", "authorizing"]


class StoredServer(TypedDict):
    """An authorization server, and the client's identity there."""

    # `OAuthClient.server_digest` at the time.
    digest: str
    issuer: str | None
    requires_iss: bool
    authorization_url: str
    token_url: str
    revocation_url: str | None
    resource: str | None
    scope: str | None
    client_id: str
    # The encrypted secret of a client that Sidelane registered.
    registered_secret: str | None
    use_basic_auth: bool | None


class RegistrationDocument(TypedDict):
    """A client that Sidelane registered at an authorization server."""

    _id: str
    format: int
    org: str
    client: str
    client_id: str
    registered_secret: str | None
    use_basic_auth: bool | None
    expires_at: datetime | None


class AttemptDocument(TypedDict):
    """A flow in progress. Its `_id` is that of the connection, so a link has at most one."""

    _id: str
    format: int
    org: str
    client: str
    stage: AttemptStage
    # Hashes of the browser's cookie, and of the single-use ticket for the next step.
    browser: str
    ticket: str
    expires_at: datetime
    # Set by the confirmation.
    issuer: str | None
    end_user: str | None
    # Set when the browser is sent to the authorization server.
    server: StoredServer | None
    origins: list[str]


class ConnectionDocument(TypedDict):
    _id: str
    format: int
    org: str
    client: str
    issuer: str | None
    end_user: str
    # Changes when the end user connects again.
    grant: str
    # Increases with each refresh.
    generation: int
    server: StoredServer
    # The origins that the end user consented to.
    origins: list[str]
    scope: str | None
    # Both are encrypted, and both are None once the server has rejected the refresh token.
    access_token: str | None
    refresh_token: str | None
    # None if the access token has no stated expiry.
    renew_at: datetime | None
    expires_at: datetime | None
    # Until then, one replica has the exclusive right to use the refresh token.
    lease_until: datetime | None
    # Identifies the latest lease to its holder.
    lease_id: NotRequired[str | None]
    created_at: datetime
    updated_at: datetime


def get_encryption_context(connection_id: str) -> str:
    return f"connections/{connection_id}"
