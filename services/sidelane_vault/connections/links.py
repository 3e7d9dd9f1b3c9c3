"""Connect links. A link names one connection and grants nothing, so it needs no expiry."""

import hmac

from sidelane_contracts.connections import EndUserRef, build_client_url, make_invalid_link_error
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.public_url import require_public_url
from sidelane_validation.issuer import Issuer
from sidelane_validation.oauth_client import IssuerConfirmation
from sidelane_vault.connections.context import (
    ClientRecord,
    ConnectionContext,
    compute_connection_id,
)

_ID_PREFIX = "con_"
_SIGNATURE_CHARS = 24


async def build_link(context: ConnectionContext, client: ClientRecord, user: EndUserRef) -> str:
    confirmation = client.spec.confirmation
    if isinstance(confirmation, IssuerConfirmation):
        issuer = await context.registry.find_record(Issuer, client.org, confirmation.issuer)
        if issuer is None or issuer.id != user.issuer:
            raise ServiceError(
                "forbidden",
                f"The OAuth client {client.name} connects only end users who have a token of the "
                f"issuer {confirmation.issuer}.",
            )
    link = await _sign_id(context, client, compute_connection_id(client.id, user))
    return f"{build_client_url(require_public_url(), client.org, client.name)}?link={link}"


async def parse_link(context: ConnectionContext, client: ClientRecord, link: str) -> str:
    """Return the connection id in `link`. The signature keeps strangers from storing attempts."""
    connection_id = _ID_PREFIX + link[:-_SIGNATURE_CHARS]
    expected_link = await _sign_id(context, client, connection_id)
    if not hmac.compare_digest(link.encode(), expected_link.encode()):
        raise make_invalid_link_error()
    return connection_id


async def _sign_id(context: ConnectionContext, client: ClientRecord, connection_id: str) -> str:
    secrets = {"link": Secret(connection_id)}
    digests = await context.secrets.digest_secrets(client.org, client.owner, secrets)
    return connection_id.removeprefix(_ID_PREFIX) + digests["link"][:_SIGNATURE_CHARS]
