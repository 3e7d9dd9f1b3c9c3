"""An OAuth client through which end users connect their own accounts at an upstream."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StringConstraints
from pydantic_core import to_json

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Secret
from sidelane_validation.auth import check_secure_url
from sidelane_validation.declaration import Declaration, Name
from sidelane_validation.urls import parse_origin

_Text = Annotated[str, StringConstraints(min_length=1, max_length=4096)]
_URL_FIELDS = (
    "resource",
    "authorization_server",
    "authorization_url",
    "token_url",
    "revocation_url",
    "return_url",
)
_RESERVED_PARAMS = frozenset(
    {"client_id", "code_challenge", "code_challenge_method", "redirect_uri", "request"}
    | {"request_uri", "resource", "response_mode", "response_type", "scope", "state"}
)


class _Confirmation(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ApplicationConfirmation(_Confirmation):
    type: Literal["application"]
    url: _Text = Field(description="The page that calls `POST /connections/confirm` as its user.")


class IssuerConfirmation(_Confirmation):
    type: Literal["issuer"]
    issuer: Name = Field(description="The name of the issuer at which the browser's user signs in.")
    client_id: _Text
    client_secret: Secret | None = None
    scope: _Text = "openid"


class OAuthClient(Declaration):
    collection = "oauth_clients"
    id_prefix = "oac"

    description: str = ""
    confirmation: Annotated[ApplicationConfirmation | IssuerConfirmation, Discriminator("type")] = (
        Field(description="Who confirms that the browser's user is the end user of the link.")
    )
    origins: tuple[_Text, ...] = Field(
        (), max_length=20, description="Where tokens may be sent. By default that of `resource`."
    )
    resource: _Text | None = Field(
        None, description="An MCP server's URL, or another resource indicator (RFC 8707)."
    )
    authorization_server: _Text | None = Field(
        None, description="Its issuer URL. By default the one that `resource` advertises."
    )
    authorization_url: _Text | None = Field(None, description="With `token_url`, skips discovery.")
    token_url: _Text | None = None
    revocation_url: _Text | None = None
    client_id: _Text | None = Field(None, description="If null, Sidelane registers a client.")
    client_secret: Secret | None = None
    scope: _Text | None = Field(None, description="By default what `resource` advertises.")
    authorization_params: dict[_Text, _Text] = Field(
        {}, max_length=20, description="More parameters of the authorization request."
    )
    return_url: _Text | None = Field(None, description="Where the browser goes once connected.")

    @cached_property
    def allowed_origins(self) -> list[str]:
        return [parse_origin(url, "origins") for url in self.origins or [self.resource or ""]]

    @cached_property
    def server_digest(self) -> str:
        """Changes if the client's stored grants were issued by or to another party."""
        fields = self.resource, self.authorization_server, self.token_url, self.client_id
        return hashlib.sha256(to_json(fields)).hexdigest()[:32]

    def check_rules(self, limits: Limits) -> None:
        for field in _URL_FIELDS:
            if url := getattr(self, field):
                check_secure_url(url, field)
        if isinstance(self.confirmation, ApplicationConfirmation):
            check_secure_url(self.confirmation.url, "confirmation", "confirmation.url")
        elif "openid" not in self.confirmation.scope.split():
            raise make_validation_error("confirmation", "confirmation.scope must contain openid.")
        self._check_origins()
        self._check_server()
        if reserved_names := sorted(_RESERVED_PARAMS.intersection(self.authorization_params)):
            message = f"authorization_params cannot set {reserved_names[0]}."
            raise make_validation_error("authorization_params", message)

    def get_origins(self) -> Sequence[str]:
        urls = self.token_url, self.revocation_url
        # One host can serve several authorization servers, each with its own token endpoint.
        return (
            *(parse_origin(url, "token_url") if url else "" for url in urls),
            self.authorization_server or "",
            self.confirmation.issuer if isinstance(self.confirmation, IssuerConfirmation) else "",
        )

    def _check_origins(self) -> None:
        if not (self.origins or self.resource):
            message = "origins must list where tokens may be sent, such as https://api.example.com."
            raise make_validation_error("origins", message)
        for index, origin in enumerate(self.origins):
            parse_origin(origin, "origins")
            if any(part.strip("/") for part in urlsplit(origin)[2:]):
                message = f"origins.{index} must have only a scheme, a host and a port."
                raise make_validation_error("origins", message)

    def _check_server(self) -> None:
        if bool(self.authorization_url) != bool(self.token_url):
            field = "token_url" if self.authorization_url else "authorization_url"
            raise make_validation_error(field, "Set both authorization_url and token_url.")
        if not (self.token_url or self.authorization_server or self.resource):
            message = "Set resource, authorization_server, or authorization_url and token_url."
            raise make_validation_error("authorization_server", message)
        if not self.client_id and (self.token_url or self.client_secret):
            message = "client_id is required with token_url or client_secret."
            raise make_validation_error("client_id", message)
        # Otherwise the resource could name any server as the recipient of the secret.
        if self.client_secret and not (self.token_url or self.authorization_server):
            message = "client_secret needs authorization_server or token_url, which receives it."
            raise make_validation_error("authorization_server", message)


class RevokedGrant(Declaration):
    """Makes every replica drop its cached access token. `name` is the id of the grant."""

    collection = "revoked_grants"
    id_prefix = "rvk"
    has_version_history = False
