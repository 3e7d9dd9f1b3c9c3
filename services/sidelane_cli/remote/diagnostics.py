"""The checks of `sidelane doctor`."""

from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from sidelane import Client, SidelaneError, Status
from sidelane.client import LOOPBACK_HOSTS
from sidelane_cli.errors import CommandError
from sidelane_cli.remote.connection import find_target
from sidelane_contracts.services import SERVICES

_TIMEOUT_SECONDS = 20


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str


def run_diagnostics(url: str | None) -> Iterator[Finding]:
    """Yield findings for `url`, stopping at a failure that later checks would only repeat."""
    check = "settings"
    try:
        target = find_target(url)
        with Client(target.url, target.key, timeout=_TIMEOUT_SECONDS) as client:
            yield Finding(check, "ok", f"{client.url}, with the key from {target.key_source}")
            yield from _check_transport(client.url)
            check = "gateway"
            client.request("GET", "/healthz")
            yield Finding(check, "ok", "It responds.")
            check = "key"
            status = client.status(*(name for name in SERVICES if name != "gateway"))
            yield from _check_key_and_services(status)
            check = "readiness"
            client.request("GET", "/readyz")
            check = "declarations"
            if "manage" in status.scopes:
                yield from _check_declarations(client)
    except (CommandError, SidelaneError) as error:
        yield Finding(check, "failed", str(error))


def _check_transport(url: str) -> Iterator[Finding]:
    parts = urlsplit(url)
    if parts.scheme == "http" and parts.hostname not in LOOPBACK_HOSTS:
        yield Finding("transport", "warning", "Keys and values are sent unencrypted. Use https.")


def _check_key_and_services(status: Status) -> Iterator[Finding]:
    expiry = f", until {status.expires_at}" if status.expires_at else ""
    identity = f"{status.key_name} of {status.organization}: {', '.join(status.scopes)}{expiry}"
    yield Finding("key", "ok", identity)
    if "read" not in status.scopes:
        yield Finding("services", "warning", "Not checked: the key lacks the scope read.")
    for name, is_responding in status.services.items():
        if is_responding:
            yield Finding(name, "ok", "It responds.")
        else:
            yield Finding(name, "failed", f"No replica responds. Run `sidelane serve {name}`.")
    if status.encrypts:
        yield Finding("encryption", "ok", "The vault has a key.")
    elif status.encrypts is False:
        advice = "Secrets cannot be stored. Give the vault SIDELANE_ENCRYPTION_KEYS."
        yield Finding("encryption", "warning", advice)


def _check_declarations(client: Client) -> Iterator[Finding]:
    for collection in "mcp_servers", "toolsets":
        for record in client.collection(collection).list():
            label = f"{collection}/{record.name}"
            if error := record.get("last_error"):
                yield Finding(label, "failed", f"Its tools cannot be read: {error}")
            yield from (Finding(label, "warning", warning) for warning in record["warnings"])
