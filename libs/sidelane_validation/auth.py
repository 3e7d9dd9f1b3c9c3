"""The credential that a tool sends: one for all callers, or one for each end user."""

from typing import Annotated, Literal, TypeIs

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StringConstraints

from sidelane_core.errors import make_validation_error
from sidelane_core.sensitive_values import Secret
from sidelane_validation.declaration import Name
from sidelane_validation.headers import check_header_name
from sidelane_validation.issuer import SECURE_URL_PATTERN
from sidelane_validation.locations import find_location_error
from sidelane_validation.urls import parse_origin


class _Auth(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class NoAuth(_Auth):
    type: Literal["none"] = "none"


class BearerAuth(_Auth):
    type: Literal["bearer"]
    token: Secret


class ApiKeyAuth(_Auth):
    type: Literal["api_key"]
    header: str = "X-Api-Key"
    value: Secret


class BasicAuth(_Auth):
    type: Literal["basic"]
    username: Annotated[str, StringConstraints(pattern=r"^[^:\x00-\x1f]*$")]
    password: Secret


class TokenEndpointAuth(_Auth):
    type: str
    token_url: str
    client_id: str
    client_secret: Secret
    scope: str | None = None
    # Omitted if null, so that `apply` finds a declaration stored without them unchanged.
    audience: str | None = Field(None, exclude_if=lambda value: value is None)
    resource: str | None = Field(None, exclude_if=lambda value: value is None)


class ClientCredentialsAuth(TokenEndpointAuth):
    type: Literal["oauth2_client_credentials"]


class TokenExchangeAuth(TokenEndpointAuth):
    type: Literal["oauth2_token_exchange"]
    grant: Literal["token_exchange", "on_behalf_of"] = Field(
        "token_exchange", description="RFC 8693, or Microsoft Entra's on-behalf-of grant."
    )
    subject_token_type: Literal["access_token", "jwt", "id_token"] = Field(
        "access_token", description="The type that RFC 8693 declares for the caller's token."
    )


class UserAuth(_Auth):
    type: Literal["oauth2_user"]
    oauth_client: Name


Auth = Annotated[
    NoAuth
    | BearerAuth
    | ApiKeyAuth
    | BasicAuth
    | ClientCredentialsAuth
    | TokenExchangeAuth
    | UserAuth,
    Discriminator("type"),
]
PER_USER_AUTH_TYPES = ("oauth2_token_exchange", "oauth2_user")


def is_per_user(auth: Auth) -> TypeIs[TokenExchangeAuth | UserAuth]:
    return auth.type in PER_USER_AUTH_TYPES


def check_auth(auth: Auth, field: str = "auth") -> None:
    if field != "auth" and is_per_user(auth):
        raise make_validation_error(
            field, f"{field} is sent without a caller, so it cannot be {auth.type}."
        )
    match auth:
        case BearerAuth():
            check_header_secret(auth.token, field, f"{field}.token")
        case ApiKeyAuth():
            check_header_name(auth.header, field)
            check_header_secret(auth.value, field, f"{field}.value")
        case ClientCredentialsAuth():
            parse_origin(auth.token_url, field)
        case TokenExchangeAuth():
            check_secure_url(auth.token_url, field, f"{field}.token_url")
            if auth.grant == "on_behalf_of" and (auth.audience or auth.resource or not auth.scope):
                message = "The grant on_behalf_of takes scope, and neither audience nor resource."
                raise make_validation_error(field, message, path=f"{field}.grant")


def check_secure_url(url: str, field: str, path: str = "") -> None:
    """Require a `url` that may receive an end user's token or authorization code."""
    parse_origin(url, field)
    if not SECURE_URL_PATTERN.fullmatch(url) or "#" in url:
        message = f"{path or field} must be an https URL without a fragment."
        raise make_validation_error(field, message, path=path)


def check_header_secret(secret: Secret, field: str, path: str) -> None:
    if secret.is_unchanged:
        return
    text = secret.reveal()
    if (
        reason := find_location_error(text, ["header"], required=True)
        if text
        else "cannot be empty"
    ):
        raise make_validation_error(field, f"{path} {reason}.")


def get_reserved_headers(auth: Auth) -> set[str]:
    """Return the lower-case header names that a template may not set together with `auth`."""
    if isinstance(auth, NoAuth):
        return set()
    return {"authorization", auth.header.lower() if isinstance(auth, ApiKeyAuth) else ""}


def get_token_origins(auth: Auth) -> tuple[str, ...]:
    return (parse_origin(auth.token_url, "auth"),) if isinstance(auth, TokenEndpointAuth) else ()
