"""The gateway's public origin, from which the gateway and the vault build links."""

import re
from functools import cache

from pydantic import Field, field_validator

from sidelane_core.errors import ServiceError
from sidelane_runtime.settings import EnvironmentSettings, load_settings


class PublicUrlSettings(EnvironmentSettings):
    public_url: str | None = Field(
        None,
        description="The gateway's origin as browsers and clients see it. OIDC needs it on the "
        "gateway, and OAuth clients on the gateway and the vault.",
    )

    @field_validator("public_url")
    @classmethod
    def _validate_origin(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[\w.:\[\]-]+/*", url, re.ASCII):
            raise ValueError("must be an origin, such as https://sidelane.example.com")
        return url.rstrip("/") if url else None


@cache
def require_public_url() -> str:
    if url := load_settings(PublicUrlSettings).public_url:
        return url
    message = "OAuth clients need SIDELANE_PUBLIC_URL, on both the gateway and the vault."
    raise ServiceError("conflict", message)
