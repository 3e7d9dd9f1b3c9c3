"""Authorization server discovery (RFC 8414, RFC 9728, OIDC) and client registration (RFC 7591)."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
lazy from authlib.oauth2.rfc8414.well_known import get_well_known_url as build_server_metadata_url
lazy from authlib.oauth2.rfc9728.well_known import get_well_known_url as build_resource_metadata_url

from sidelane_egress.auth.token_request import get_error_code, load_authlib, parse_json_object
from sidelane_egress.client import EgressClient
from sidelane_egress.errors import EgressError
from sidelane_egress.requests import EgressRequest
from sidelane_validation.issuer import SECURE_URL_PATTERN

_TIMEOUT_SECONDS = 10
_MAX_DOCUMENT_BYTES = 256 * 1024
_ACCEPT_JSON = ("Accept", "application/json")
_CHALLENGE_PARAM = re.compile(r'\b(resource_metadata|scope)=(?:"([^"]*)"|([^\s,]+))')


class ResourceMetadata(BaseModel):
    resource: str
    authorization_servers: list[str] = Field(min_length=1)
    scopes_supported: list[str] | None = None


class ServerMetadata(BaseModel):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    revocation_endpoint: str | None = None
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool = False
    client_id_metadata_document_supported: bool = False


class RegisteredClient(BaseModel):
    client_id: str = Field(min_length=1)
    client_secret: str | None = Field(None, repr=False)
    # In seconds since the epoch. 0 means never.
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: str | None = None


async def discover_resource(egress: EgressClient, resource: str) -> ResourceMetadata:
    """Read the metadata of `resource`. The `scope` of its challenge replaces `scopes_supported`."""
    await load_authlib()
    challenge = await _read_challenge(egress, resource)
    origin = "{}://{}".format(*urlsplit(resource))
    urls = [build_resource_metadata_url(url, external=True) for url in (resource, origin)]
    if SECURE_URL_PATTERN.fullmatch(advertised_url := challenge.get("resource_metadata", "")):
        urls.insert(0, advertised_url)
    # An MCP server of revision 2025-03-26 has no metadata, and is its own authorization server.
    metadata = await _fetch_first(egress, urls, ResourceMetadata) or ResourceMetadata(
        resource=resource, authorization_servers=[origin]
    )
    # Otherwise a server could obtain tokens that are meant for another resource.
    if not f"{resource.partition('?')[0]}/".startswith(f"{metadata.resource.rstrip('/')}/") or (
        urlsplit(metadata.resource).netloc != urlsplit(resource).netloc
    ):
        raise _make_error("The metadata of resource describes another resource.")
    if scope := challenge.get("scope"):
        metadata.scopes_supported = scope.split()
    return metadata


async def discover_server(egress: EgressClient, issuer: str) -> ServerMetadata:
    if not SECURE_URL_PATTERN.fullmatch(issuer):
        raise _make_error("The authorization server's URL is not https.")
    await load_authlib()
    base_url = issuer.rstrip("/")
    try:
        urls = [
            build_server_metadata_url(base_url, external=True, suffix=suffix)
            for suffix in ("oauth-authorization-server", "openid-configuration")
        ]
    except ValueError:
        raise _make_error("The authorization server's URL is not valid.") from None
    urls.append(f"{base_url}/.well-known/openid-configuration")
    metadata = await _fetch_first(egress, urls, ServerMetadata)
    if metadata is None:
        raise _make_error("The authorization server publishes no usable metadata.")
    if metadata.issuer.rstrip("/") != base_url:
        raise _make_error("The authorization server's metadata names another issuer.")
    for name, url in metadata:
        if name.endswith("_endpoint") and url and not SECURE_URL_PATTERN.fullmatch(url):
            raise _make_error(f"The authorization server's {name} is not https.")
    return metadata


async def register_client(
    egress: EgressClient, registration_url: str, client_metadata: Mapping[str, Any]
) -> RegisteredClient:
    headers = _ACCEPT_JSON, ("Content-Type", "application/json")
    request = EgressRequest("POST", registration_url, headers, to_json(client_metadata))
    response = await egress.fetch_response(request, timeout=_TIMEOUT_SECONDS)
    if response.status < 300 and (client := _parse_document(response.body, RegisteredClient)):
        return client
    detail = get_error_code(parse_json_object(response.body)) or "no usable client"
    raise _make_error(f"The registration endpoint responded {response.status} with {detail}.")


async def _read_challenge(egress: EgressClient, resource: str) -> dict[str, str]:
    """Return the parameters of the `WWW-Authenticate` header of an unauthenticated request."""
    request = EgressRequest("GET", resource, [("Accept", "application/json, text/event-stream")])
    async with egress.stream_response(request, timeout=_TIMEOUT_SECONDS) as response:
        header = response.get_header("www-authenticate") or ""
    return {name: quoted or token for name, quoted, token in _CHALLENGE_PARAM.findall(header)}


async def _fetch_first[Model: BaseModel](
    egress: EgressClient, urls: Iterable[str], model: type[Model]
) -> Model | None:
    for url in dict.fromkeys(urls):
        request = EgressRequest("GET", url, [_ACCEPT_JSON])
        try:
            response = await egress.fetch_response(request, timeout=_TIMEOUT_SECONDS)
        except EgressError as error:
            # Some servers redirect every unknown path to a login page.
            if error.code != "redirect_refused":
                raise
            continue
        if response.status == 200 and (document := _parse_document(response.body, model)):
            return document
    return None


def _parse_document[Model: BaseModel](body: bytes, model: type[Model]) -> Model | None:
    try:
        return model.model_validate_json(body) if len(body) <= _MAX_DOCUMENT_BYTES else None
    except ValidationError:
        return None


def _make_error(message: str) -> EgressError:
    return EgressError("auth_failed", message)
