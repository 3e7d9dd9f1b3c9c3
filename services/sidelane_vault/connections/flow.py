"""The flow that connects an account.

1. `start_attempt` binds the link's attempt to a cookie of the browser that opened it.
2. `confirm_attempt`: the application or the issuer states who is signed in at that browser, which
   must be the end user of the link.
3. `authorize_attempt` sends the browser to the authorization server.
4. `finish_attempt` redeems the code and stores the tokens.

Each step consumes the previous step's ticket, and steps 3 and 4 require the cookie. So no URL of
the flow, if it is forwarded in either direction, attaches one person's account to another.
"""

import secrets
from datetime import timedelta

from sidelane_contracts.base import Empty
from sidelane_contracts.connections import (
    ATTEMPT_TTL_SECONDS,
    AuthorizationResponse,
    BrowserStep,
    Confirmation,
    ConnectionRef,
    ConnectLink,
    LinkRef,
    Redirect,
    Ticket,
    build_client_url,
)
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_egress import EgressError
from sidelane_egress.auth.authorization_code import AuthorizationRequest, require_code
from sidelane_egress.auth.token_request import TokenEndpointError, TokenResponse
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.public_url import require_public_url
from sidelane_runtime.records.record import generate_id
from sidelane_vault.connections.context import (
    ClientRecord,
    ConnectionContext,
    compute_connection_id,
    compute_hash,
)
from sidelane_vault.connections.documents import (
    FORMAT,
    AttemptDocument,
    AttemptStage,
    ConnectionDocument,
    StoredServer,
)
from sidelane_vault.connections.grants import GrantStore
from sidelane_vault.connections.links import build_link, parse_link
from sidelane_vault.connections.servers import ServerResolver


class ConnectFlow:
    def __init__(
        self, context: ConnectionContext, servers: ServerResolver, grants: GrantStore
    ) -> None:
        self._context = context
        self._servers = servers
        self._grants = grants

    async def create_link(self, request: ConnectionRef) -> ConnectLink:
        client = await self._context.get_client(request.user.org, request.client)
        url = await build_link(self._context, client, request.user)
        # Reports a misconfigured client to the application, before an end user opens the link.
        await self._servers.resolve_server(client)
        return ConnectLink(connect_url=url)

    async def check_link(self, request: LinkRef) -> Empty:
        client = await self._context.get_client(request.org, request.client)
        await parse_link(self._context, client, request.link)
        return Empty()

    async def start_attempt(self, step: BrowserStep) -> Ticket:
        client = await self._context.get_client(step.org, step.client)
        attempt = AttemptDocument(
            _id=await parse_link(self._context, client, step.ticket.reveal()),
            format=FORMAT,
            org=client.org,
            client=client.id,
            stage="started",
            browser=compute_hash(step.browser.reveal()),
            ticket="",
            expires_at=get_utc_now() + timedelta(seconds=ATTEMPT_TTL_SECONDS),
            issuer=None,
            end_user=None,
            server=None,
            origins=client.spec.allowed_origins,
        )
        return Ticket(client=client.name, ticket=await self._save_attempt(attempt, "started"))

    async def confirm_attempt(self, request: Confirmation) -> Ticket:
        user = request.user
        attempt = await self._consume_ticket(user.org, request.ticket, "started")
        if compute_connection_id(attempt["client"], user) != attempt["_id"]:
            message = "This link was created for another user, so nothing was connected."
            raise ServiceError("forbidden", message)
        client = await self._context.get_client(user.org, attempt["client"])
        if request.is_by_issuer != (client.spec.confirmation.type == "issuer"):
            message = (
                f"This OAuth client's users are confirmed by the {client.spec.confirmation.type}."
            )
            raise ServiceError("forbidden", message)
        attempt["issuer"], attempt["end_user"] = user.issuer, user.end_user
        return Ticket(client=client.name, ticket=await self._save_attempt(attempt, "confirmed"))

    async def authorize_attempt(self, step: BrowserStep) -> Redirect:
        client, attempt = await self._resume_attempt(step, "confirmed")
        server = attempt["server"] = await self._servers.resolve_server(client)
        state, scope = await self._save_attempt(attempt, "authorizing"), server["scope"]
        # OpenID Connect ignores `offline_access` without this prompt.
        default_params = {"prompt": "consent"} if "offline_access" in (scope or "").split() else {}
        url = await _build_request(client, server, state, step.browser).build_url(
            server["authorization_url"],
            server["client_id"],
            scope,
            default_params | client.spec.authorization_params,
        )
        return Redirect(url=Secret(url))

    async def finish_attempt(self, response: AuthorizationResponse) -> Empty:
        client, attempt = await self._resume_attempt(response, "authorizing")
        server, end_user = attempt["server"], attempt["end_user"]
        assert server and end_user, "The earlier steps set both."
        if server["digest"] != client.spec.server_digest:
            raise ServiceError("conflict", "The OAuth client has changed. Open the link again.")
        tokens = await self._redeem_code(client, server, response)
        server["use_basic_auth"] = tokens.used_basic_auth
        connection: ConnectionDocument = {
            "_id": attempt["_id"],
            "format": FORMAT,
            "org": client.org,
            "client": client.id,
            "issuer": attempt["issuer"],
            "end_user": end_user,
            "grant": generate_id("grt"),
            "generation": 0,
            "lease_id": None,
            "server": server,
            "origins": attempt["origins"],
            "scope": tokens.scope or server["scope"],
            "created_at": get_utc_now(),
            **await self._grants.seal_tokens(client.org, attempt["_id"], tokens),
        }
        await self._grants.save_connection(client, connection)
        return Empty()

    async def _redeem_code(
        self, client: ClientRecord, server: StoredServer, response: AuthorizationResponse
    ) -> TokenResponse:
        code = require_code(
            response.code.reveal(),
            response.error,
            response.iss,
            server["issuer"],
            requires_iss=server["requires_iss"],
        )
        request = _build_request(client, server, response.ticket, response.browser)
        credentials = await self._servers.load_credentials(client, server)
        try:
            return await request.redeem_code(
                self._context.egress, server["token_url"], credentials, code
            )
        except EgressError as error:
            if isinstance(error, TokenEndpointError) and error.oauth_code == "invalid_client":
                await self._servers.discard_registration(client, server)
            raise ServiceError("upstream_failed", error.message) from None

    async def _resume_attempt(
        self, step: BrowserStep, stage: AttemptStage
    ) -> tuple[ClientRecord, AttemptDocument]:
        client = await self._context.get_client(step.org, step.client)
        attempt = await self._consume_ticket(step.org, step.ticket, stage)
        if attempt["client"] != client.id:
            raise ServiceError("forbidden", "This attempt belongs to another OAuth client.")
        if attempt["browser"] != compute_hash(step.browser.reveal()):
            message = "This attempt began in another browser, so nothing was connected."
            raise ServiceError("forbidden", message)
        return client, attempt

    async def _consume_ticket(
        self, org: str, ticket: Secret, stage: AttemptStage
    ) -> AttemptDocument:
        attempt = await self._context.attempts.find_one_and_delete(
            {"ticket": compute_hash(ticket.reveal()), "org": org, "stage": stage}
        )
        if attempt is None or attempt["expires_at"] < get_utc_now():
            message = "This attempt has expired or was already used. Open the link again."
            raise ServiceError("not_found", message)
        return attempt

    async def _save_attempt(self, attempt: AttemptDocument, stage: AttemptStage) -> Secret:
        """Store `attempt` at `stage`, and return the ticket for its next step."""
        ticket = secrets.token_urlsafe(32)
        attempt["stage"], attempt["ticket"] = stage, compute_hash(ticket)
        await self._context.attempts.replace_one({"_id": attempt["_id"]}, attempt, upsert=True)
        return Secret(ticket)


def _build_request(
    client: ClientRecord, server: StoredServer, state: Secret, browser: Secret
) -> AuthorizationRequest:
    client_url = build_client_url(require_public_url(), client.org, client.name)
    return AuthorizationRequest(
        f"{client_url}/callback", state.reveal(), browser.reveal(), server["resource"]
    )
