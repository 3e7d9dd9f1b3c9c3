"""End users' connections to their own accounts. The vault stores them and runs the OAuth flow."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from sidelane_contracts.base import Empty, Message, Subject
from sidelane_contracts.caller import Caller
from sidelane_contracts.events import DomainEvent
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret

# The longest time for which a service caches an end user's access token.
MAX_TOKEN_CACHE_SECONDS = 3600
# The time that a browser has for the whole flow.
ATTEMPT_TTL_SECONDS = 900
# The timeout of a request for which the vault calls an authorization server.
STEP_TIMEOUT_SECONDS = 45


class EndUserRef(Message):
    org: str
    issuer: str | None
    end_user: str

    @classmethod
    def from_caller(cls, caller: Caller) -> EndUserRef:
        if caller.end_user is None:
            raise ServiceError(
                "invalid_request",
                "A connection belongs to an end user, and this request has none. Authenticate with "
                "an issuer's token, or send the header Sidelane-End-User.",
            )
        return cls(org=caller.org, issuer=caller.issuer, end_user=caller.end_user)


class ConnectionRef(Message):
    user: EndUserRef
    # The name or id of the OAuth client.
    client: str


class AccessTokenRequest(ConnectionRef):
    client_version: int
    # The origin that will receive the token.
    origin: str
    # The `id` of a token that the upstream rejected.
    rejected_token_id: str | None = None


class ConnectionWait(ConnectionRef):
    # In seconds since the epoch. An older connection is the one that did not suffice.
    created_after: int


class AccessToken(Message):
    id: str
    grant: str
    token: Secret
    ttl_seconds: float


class ConnectLink(Message):
    connect_url: str


class LinkRef(Message):
    org: str
    client: str
    link: str


class BrowserStep(Message):
    """One request of the browser that is connecting an account."""

    org: str
    client: str
    # The browser's cookie.
    browser: Secret
    # The link at the first step. Afterwards the single-use ticket that the previous step returned.
    ticket: Secret


class AuthorizationResponse(BrowserStep):
    code: Secret
    iss: str | None
    error: str | None


class Confirmation(Message):
    """States that `user` is signed in at the browser that presented `ticket`."""

    user: EndUserRef
    ticket: Secret
    is_by_issuer: bool = False


class Ticket(Message):
    client: str
    ticket: Secret


class Redirect(Message):
    url: Secret


class ConnectionQuery(Message):
    org: str
    # The key that sent the request, for events.
    key: str
    id: str | None = None
    client: str | None = None
    end_user: str | None = None
    limit: int = 1
    cursor: str | None = None


class Connection(Message):
    id: str
    oauth_client: str
    issuer: str | None = Field(description="The issuer's id. Null if a key named the end user.")
    end_user: str = Field(description="A keyed digest of the end user's id.")
    status: Literal["active", "expired"] = Field(description="If `expired`, connect it again.")
    scope: str | None
    created_at: datetime
    updated_at: datetime


class ConnectionList(Message):
    data: list[Connection]
    next_cursor: str | None


class ConnectionChanged(DomainEvent):
    """An end user's connection was created, was revoked, or expired at the upstream."""

    event_type = "connection.changed"

    action: Literal["created", "revoked", "expired"]
    connection: str
    oauth_client: str


GET_ACCESS_TOKEN = Subject("vault", "get_access_token", AccessTokenRequest, AccessToken)
# Replies as soon as there is a new connection, or after `CONNECTION_WAIT_SECONDS`.
WAIT_FOR_CONNECTION = Subject("vault", "wait_for_connection", ConnectionWait, Empty)
CONNECTION_WAIT_SECONDS = 25
LIST_CONNECTIONS = Subject("vault", "list_connections", ConnectionQuery, ConnectionList)
REVOKE_CONNECTION = Subject("vault", "revoke_connection", ConnectionQuery, Empty)

# The steps of the flow, in order.
CREATE_LINK = Subject("vault", "create_link", ConnectionRef, ConnectLink)
CHECK_LINK = Subject("vault", "check_link", LinkRef, Empty)
START_ATTEMPT = Subject("vault", "start_attempt", BrowserStep, Ticket)
CONFIRM_ATTEMPT = Subject("vault", "confirm_attempt", Confirmation, Ticket)
AUTHORIZE_ATTEMPT = Subject("vault", "authorize_attempt", BrowserStep, Redirect)
FINISH_ATTEMPT = Subject("vault", "finish_attempt", AuthorizationResponse, Empty)


def build_client_url(public_url: str, org: str, client: str) -> str:
    """Each client has its own redirect URIs, so that one server cannot get another's code."""
    return f"{public_url}/connect/{org}/{client}"


def make_no_subject_token_error(caller: Caller) -> ServiceError:
    cause = (
        "That token is never stored, so the tool cannot run in the background, or in a workflow "
        "whose call has returned."
        if caller.issuer
        else "The request needs an issuer's token, not a key."
    )
    return ServiceError("invalid_request", f"This tool exchanges the caller's token. {cause}")


def make_invalid_link_error() -> ServiceError:
    return ServiceError("not_found", "This link is incomplete or no longer valid.")


def make_connection_not_found_error() -> ServiceError:
    return ServiceError("not_found", "There is no such connection.")


def build_client_metadata(client_url: str, auth_method: str) -> dict[str, object]:
    """Build the metadata (RFC 7591) of the client at `client_url`."""
    *_, org, client = client_url.split("/")
    return {
        "client_name": f"Sidelane ({org}/{client})",
        "application_type": "web",
        "redirect_uris": [f"{client_url}/callback"],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth_method,
    }
