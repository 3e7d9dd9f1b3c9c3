"""Settings for signing in."""

from ipaddress import ip_network
from typing import Annotated, Self, get_args

from pydantic import Field, PositiveFloat, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from sidelane_gateway.auth.client_ip import Network
from sidelane_runtime.public_url import PublicUrlSettings
from sidelane_validation.issuer import SECURE_URL_PATTERN
from sidelane_validation.users import Role

ROLES: tuple[Role, ...] = get_args(Role)


class SignInSettings(PublicUrlSettings):
    session_hours: PositiveFloat = Field(
        12, le=24 * 365, description="How long a browser stays signed in."
    )
    trusted_proxies: str = Field(
        "127.0.0.0/8, ::1",
        description="Addresses and CIDR blocks whose X-Forwarded-For sign-in throttling trusts.",
    )
    oidc_issuer: str | None = Field(None, description="An OpenID Connect provider's issuer URL.")
    oidc_client_id: str | None = Field(
        None, description="The console's client there. Without it only bearer tokens work."
    )
    oidc_client_secret: SecretStr | None = Field(None, description="Unless the client is public.")
    oidc_scopes: str = Field(
        "openid profile email", description="The scopes that a sign-in requests."
    )
    oidc_audience: str | None = Field(
        None, description="An `aud` that bearer tokens may have, beside the public URL."
    )
    oidc_session_hours: PositiveFloat = Field(
        1, description="Maximum lifetime of an OIDC session, after which the user signs in again."
    )
    oidc_username_claim: str = Field(
        "preferred_username", description="The claim with the username."
    )
    oidc_groups_claim: str = Field(
        "groups", description="The claim with the user's groups. May be a dotted path."
    )
    oidc_roles: Annotated[dict[str, Role], NoDecode] = Field(
        {}, description="Roles by group, such as `platform=manager,*=forms`. Others are rejected."
    )

    @property
    def proxy_networks(self) -> list[Network]:
        return _parse_networks(self.trusted_proxies)

    def is_oidc_issuer(self, url: str) -> bool:
        return self.oidc_issuer is not None and url.rstrip("/") == self.oidc_issuer.rstrip("/")

    def is_oidc_audience(self, audience: str) -> bool:
        """Return True if a user's token may have `audience`, at some path of the gateway."""
        return audience == self.oidc_audience or f"{audience}/".startswith(f"{self.public_url}/")

    @field_validator("trusted_proxies")
    @classmethod
    def _validate_networks(cls, text: str) -> str:
        try:
            _parse_networks(text)
        except ValueError:
            raise ValueError("must be addresses or CIDR blocks, such as 10.1.0.0/16") from None
        return text

    @field_validator("oidc_issuer")
    @classmethod
    def _require_secure_url(cls, url: str | None) -> str | None:
        # An attacker who could modify the signing keys in transit could sign in as any user.
        if url and not SECURE_URL_PATTERN.fullmatch(url):
            raise ValueError("must be an https URL")
        return url

    @field_validator("oidc_roles", mode="before")
    @classmethod
    def _parse_role_pairs(cls, text: object) -> object:
        if not isinstance(text, str):
            return text
        pairs = [pair.rpartition("=") for pair in text.split(",") if pair.strip()]
        roles = {group.strip(): role.strip() for group, _, role in pairs}
        if "" in roles or not set(roles.values()) <= set(ROLES):
            raise ValueError(f"must be GROUP=ROLE pairs, with roles from {', '.join(ROLES)}")
        return roles

    @model_validator(mode="after")
    def _require_oidc_settings(self) -> Self:
        if self.oidc_issuer and not (self.public_url and self.oidc_roles):
            raise ValueError(
                "SIDELANE_OIDC_ISSUER needs SIDELANE_PUBLIC_URL and SIDELANE_OIDC_ROLES"
            )
        return self


def _parse_networks(text: str) -> list[Network]:
    return [ip_network(cidr, strict=False) for cidr in text.replace(",", " ").split()]
