"""Settings of outbound calls. An invalid value stops the service at startup."""

import ssl
from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from yarl import URL

from sidelane_egress.address_policy import HostList


class EgressSettings(BaseSettings):
    # A proxy's URL may contain a password, so errors do not quote their input.
    model_config = SettingsConfigDict(
        env_prefix="SIDELANE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    egress_allow: str = Field(
        default="",
        description="Non-public targets that tools may reach: hosts, host:port pairs and CIDR "
        "blocks, separated by commas.",
    )
    egress_ca_file: Path | None = Field(
        default=None,
        description="A PEM file of certificate authorities to trust besides the system's.",
    )
    egress_proxy: str | None = Field(
        default=None,
        repr=False,
        description="The URL of an HTTP proxy for outbound calls. HTTP_PROXY is ignored.",
    )
    egress_no_proxy: str = Field(
        default="",
        description="Hosts that are reached without the proxy, written as in "
        "SIDELANE_EGRESS_ALLOW.",
    )
    egress_proxy_resolves: bool = Field(
        default=False,
        description="Send the proxy host names instead of checked addresses. The proxy must "
        "then reject private addresses itself.",
    )
    egress_max_calls_per_origin: int = Field(
        default=1024,
        gt=0,
        description="Calls in flight to one origin from one process. More are rejected at once.",
    )
    egress_max_in_flight_bytes: int = Field(
        default=128 * 1024 * 1024,
        gt=0,
        description="Bytes of large responses that a service works on at once. More wait.",
    )
    max_result_bytes: int = Field(
        default=16 * 1024 * 1024,
        gt=0,
        description="The maximum size of a tool's response, after decompression.",
    )

    @field_validator("egress_allow", "egress_no_proxy")
    @classmethod
    def _validate_host_list(cls, entries: str) -> str:
        HostList(entries)
        return entries

    @field_validator("egress_ca_file")
    @classmethod
    def _validate_ca_file(cls, path: Path | None) -> Path | None:
        if path is not None:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
            except ssl.SSLError:
                raise ValueError(f"{path} contains no certificate in PEM format") from None
            except OSError as error:
                raise ValueError(f"{path} cannot be read: {error.strerror}") from None
        return path

    @field_validator("egress_proxy")
    @classmethod
    def _validate_proxy_url(cls, text: str | None) -> str | None:
        try:
            is_valid = text is None or (URL(text).scheme in ("http", "https") and URL(text).host)
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("must be an http or https URL, such as http://proxy.internal:3128")
        return text
