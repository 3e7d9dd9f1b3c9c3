"""Tells an MCP client where to get a token for a toolset (RFC 9728)."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, Field

from sidelane_core.errors import ServiceError
from sidelane_gateway.auth.login import get_sign_in_settings
from sidelane_runtime.records import Record, Registry
from sidelane_validation.identity import DEFAULT_ORGANIZATION
from sidelane_validation.issuer import SECURE_URL_PATTERN, Issuer
from sidelane_validation.toolset import Toolset

METADATA_PATH = "/.well-known/oauth-protected-resource"

_TOOLSET_PATH = re.compile(r"(?:/v1)?/toolsets/([^/]+)/mcp/?")
_HOST = re.compile(rb"[\w.:\[\]-]+")
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")

type IssuersByOrg = Mapping[str, Sequence[Record[Issuer]]]


class ResourceMetadata(BaseModel):
    resource: str
    resource_name: str = "Sidelane"
    authorization_servers: list[str]
    scopes_supported: list[str] = Field(exclude_if=lambda scopes: not scopes)
    bearer_methods_supported: list[str] = ["header"]


def describe_toolset(
    registry: Registry, issuers_by_org: IssuersByOrg, path: str, headers: Mapping[bytes, bytes]
) -> ResourceMetadata | None:
    """Return the metadata of the toolset at `path`, or None if it has no issuer."""
    issuers = _find_toolset_issuers(registry, issuers_by_org, path)
    if not issuers:
        return None
    origin = _get_origin(headers)
    url = f"{origin}{quote(path)}"

    def covers_url(issuer: Issuer) -> bool:
        audience = issuer.audience.rstrip("/")
        return audience.startswith(origin) and f"{url}/".startswith(f"{audience}/")

    # A client uses the first server, and requests `resource` as its token's audience.
    covering = sorted(filter(covers_url, issuers), key=lambda issuer: -len(issuer.audience))
    issuers = covering or issuers
    return ResourceMetadata(
        resource=issuers[0].audience if covering else url,
        authorization_servers=list(dict.fromkeys(issuer.issuer for issuer in issuers)),
        scopes_supported=list(issuers[0].oauth_scopes),
    )


def build_issuer_challenge(
    registry: Registry, issuers_by_org: IssuersByOrg, path: str, headers: Mapping[bytes, bytes]
) -> bytes | None:
    try:
        metadata = describe_toolset(registry, issuers_by_org, path, headers)
    except ServiceError as error:
        return f'Bearer error_description="{error.message}"'.encode()
    if metadata is None:
        return None
    return format_challenge(_get_origin(headers), path, metadata.scopes_supported)


def format_challenge(origin: str, path: str, scopes: Sequence[str]) -> bytes:
    """Return the `WWW-Authenticate` value that links to the resource metadata of `path`."""
    scope = f', scope="{" ".join(scopes)}"' if scopes else ""
    return f'Bearer resource_metadata="{origin}{METADATA_PATH}{quote(path)}"{scope}'.encode()


def _find_toolset_issuers(
    registry: Registry, issuers_by_org: IssuersByOrg, path: str
) -> list[Issuer]:
    """Return the discoverable issuers of the organisation that has the toolset at `path`."""
    if not issuers_by_org or not (match := _TOOLSET_PATH.fullmatch(path)):
        return []
    toolsets = {
        org: toolset
        for org in (DEFAULT_ORGANIZATION, *issuers_by_org)
        if (toolset := registry.get_record(Toolset, org, match[1]))
    }
    # An id takes precedence, because another organisation could use it as a name.
    orgs = [org for org, toolset in toolsets.items() if toolset.id == match[1]]
    if not orgs:
        has_default = DEFAULT_ORGANIZATION in toolsets and (
            DEFAULT_ORGANIZATION in issuers_by_org or get_sign_in_settings().oidc_issuer
        )
        orgs = [DEFAULT_ORGANIZATION] if has_default else list(toolsets.keys() & issuers_by_org)
    if len(orgs) > 1:
        message = "Several organisations have a toolset with this name. Put its id in the URL."
        raise ServiceError("not_found", message)
    specs = [issuer.spec for org in orgs for issuer in issuers_by_org.get(org, ())]
    return [spec for spec in specs if SECURE_URL_PATTERN.fullmatch(spec.issuer)]


def _get_origin(headers: Mapping[bytes, bytes]) -> str:
    """Without SIDELANE_PUBLIC_URL, trust `headers`: the result goes only to their sender."""
    public_url = get_sign_in_settings().public_url
    # A client rejects a resource of another origin, and may reach a local stack by several names.
    if public_url and urlsplit(public_url).hostname not in _LOOPBACK_HOSTS:
        return public_url
    host = headers.get(b"host", b"")
    scheme = "https" if headers.get(b"x-forwarded-proto") == b"https" else "http"
    return f"{scheme}://{host.decode() if _HOST.fullmatch(host) else 'localhost'}"
