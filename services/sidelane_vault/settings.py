"""The vault's settings."""

import base64
import ssl
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeFloat, SecretStr, field_validator, model_validator
from yarl import URL

from sidelane_runtime.settings import EnvironmentSettings

_PATH_PATTERN = r"^\w[\w.-]*(/\w[\w.-]*)*$"


class VaultSettings(EnvironmentSettings):
    encryption_keys: SecretStr = Field(
        SecretStr(""),
        description="Comma-separated keys of 32 bytes in base64, newest first. "
        "Without one or a transit engine, a request with a secret to store gets 503.",
    )
    encryption_delay_seconds: NonNegativeFloat = Field(
        3600,
        description="After an upgrade from 0.1.0, how long services still store conversations, "
        "runs and jobs in plaintext, which replicas of that release can read.",
    )
    transit_url: str = Field(
        "", description="The URL of a Vault or OpenBao server whose transit engine wraps data keys."
    )
    transit_mount: str = Field(
        "transit", pattern=_PATH_PATTERN, description="The mount path of that engine."
    )
    transit_key: str = Field("sidelane", pattern=_PATH_PATTERN, description="The name of its key.")
    transit_namespace: str = Field("", description="The server's namespace, if it has several.")
    transit_ca_file: Path | None = Field(None, description="A CA for TLS to that server.")
    transit_token: SecretStr = Field(
        SecretStr(""), description="A token for that server. It is renewed every ten minutes."
    )
    transit_kubernetes_role: str = Field(
        "", description="The role for Kubernetes login, in place of a token."
    )
    transit_kubernetes_mount: str = Field(
        "kubernetes", pattern=_PATH_PATTERN, description="The mount path of that auth method."
    )
    transit_kubernetes_token_file: Path = Field(
        Path("/var/run/secrets/kubernetes.io/serviceaccount/token"),
        description="The service account token for that login.",
    )
    transit_decrypt_only: bool = Field(
        False,
        description="Wrap with `SIDELANE_ENCRYPTION_KEYS` again, to stop using the transit engine.",
    )

    @property
    def keys(self) -> list[bytes]:
        return _decode_keys(self.encryption_keys)

    @field_validator("encryption_keys")
    @classmethod
    def _validate_keys(cls, text: SecretStr) -> SecretStr:
        try:
            is_valid = all(len(key) == 32 for key in _decode_keys(text))
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("each key must be 32 bytes in base64 (openssl rand -base64 32)")
        return text

    @field_validator("transit_url")
    @classmethod
    def _validate_transit_url(cls, text: str) -> str:
        try:
            url = URL(text)
        except ValueError:
            url = URL()
        if text and not (url.scheme in ("http", "https") and url.host and url.user is None):
            raise ValueError("must be an http or https URL, such as https://vault.internal:8200")
        return text.rstrip("/")

    @field_validator("transit_token")
    @classmethod
    def _validate_transit_token(cls, token: SecretStr) -> SecretStr:
        # A Secret that was created from a file often ends with a newline.
        text = token.get_secret_value().strip()
        if not (text.isascii() and text.isprintable()):
            raise ValueError("must contain only printable ASCII characters")
        return SecretStr(text)

    @field_validator("transit_ca_file")
    @classmethod
    def _validate_transit_ca_file(cls, path: Path | None) -> Path | None:
        try:
            if path:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError:
            raise ValueError("must be a readable file with a certificate in PEM format") from None
        return path

    @model_validator(mode="after")
    def _validate_transit_login(self) -> Self:
        logins = [self.transit_token.get_secret_value(), self.transit_kubernetes_role]
        if sum(map(bool, logins)) != bool(self.transit_url):
            raise ValueError(
                "set SIDELANE_TRANSIT_URL together with exactly one of SIDELANE_TRANSIT_TOKEN "
                "and SIDELANE_TRANSIT_KUBERNETES_ROLE"
            )
        if self.transit_decrypt_only and not self.keys:
            raise ValueError("SIDELANE_TRANSIT_DECRYPT_ONLY needs SIDELANE_ENCRYPTION_KEYS")
        return self


def _decode_keys(text: SecretStr) -> list[bytes]:
    entries = text.get_secret_value().replace(",", " ").split()
    # Keys are accepted in the standard and the URL-safe alphabet, with or without padding.
    return [base64.b64decode(entry.replace("-", "+").replace("_", "/") + "==") for entry in entries]
