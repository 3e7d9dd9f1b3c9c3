"""Token exchange, refresh responses and discovery."""

import time

import jwt
import pytest
from aiohttp import web

from sidelane_core.errors import ServiceError
from sidelane_egress import EgressError, ttl_cache
from sidelane_egress.auth.discovery import discover_resource, discover_server
from sidelane_egress.auth.oauth import TokenCache
from sidelane_egress.auth.token_request import ClientCredentials, TokenEndpointError, request_tokens
from sidelane_validation.auth import TokenExchangeAuth


@pytest.fixture
def exchange_token(egress, upstream):
    cache = TokenCache(egress)
    auth = TokenExchangeAuth(
        type="oauth2_token_exchange", token_url=upstream.url, client_id="a", client_secret="b"
    )

    def exchange(remaining_seconds):
        subject_token = jwt.encode({"exp": int(time.time()) + remaining_seconds}, None, "none")
        return cache.get_token("key", auth, "b", subject_token=subject_token, timeout=20)

    return exchange


async def test_exchanged_token_is_cached_only_while_the_subject_token_is_valid(
    exchange_token, upstream, monkeypatch
):
    upstream.default = lambda _: {"access_token": "t", "expires_in": 3600}
    for now, request_count in [(0, 1), (50, 1), (61, 2)]:
        monkeypatch.setattr(ttl_cache, "monotonic", lambda now=now: now)
        await exchange_token(60)
        assert len(upstream.requests) == request_count


async def test_expired_subject_token_is_unauthenticated(exchange_token, upstream):
    upstream.default = lambda _: web.json_response({"error": "invalid_request"}, status=400)
    with pytest.raises(ServiceError, match="expired") as caught:
        await exchange_token(-1)
    assert caught.value.status == 401


@pytest.mark.parametrize(("status", "code"), [(400, "invalid_grant"), (200, "bad_refresh_token")])
async def test_rejected_refresh_token_is_sent_only_once(egress, upstream, status, code):
    upstream.default = lambda _: web.json_response({"error": code}, status=status)
    grant = {"grant_type": "refresh_token", "refresh_token": "r"}
    with pytest.raises(TokenEndpointError) as caught:
        await request_tokens(egress, upstream.url, grant, ClientCredentials("a", "b"), 20)
    assert (caught.value.oauth_code, len(upstream.requests)) == ("invalid_grant", 1)


async def test_challenge_names_the_resource_metadata_and_the_scope(egress, upstream):
    challenge = f'Bearer resource_metadata="{upstream.url}/elsewhere", scope="read write"'
    upstream.on("/mcp", lambda _: web.Response(status=401, headers={"WWW-Authenticate": challenge}))
    document = {"resource": upstream.url, "authorization_servers": ["https://login.test"]}
    upstream.on("/elsewhere", lambda _: document | {"scopes_supported": ["admin"]})

    metadata = await discover_resource(egress, f"{upstream.url}/mcp")
    assert metadata.model_dump() == document | {"scopes_supported": ["read", "write"]}


async def test_resource_without_metadata_is_its_own_authorization_server(egress, upstream):
    metadata = await discover_resource(egress, f"{upstream.url}/mcp")
    assert metadata.authorization_servers == [upstream.url]


async def test_server_metadata_is_looked_up_in_the_order_that_mcp_specifies(egress, upstream):
    with pytest.raises(EgressError, match="no usable metadata"):
        await discover_server(egress, f"{upstream.url}/tenant")
    assert [request.path for request in upstream.requests] == [
        "/.well-known/oauth-authorization-server/tenant",
        "/.well-known/openid-configuration/tenant",
        "/tenant/.well-known/openid-configuration",
    ]


async def test_address_policy_applies_to_discovery(start_egress, upstream):
    for discover in discover_resource, discover_server:
        with pytest.raises(EgressError, match="SIDELANE_EGRESS_ALLOW"):
            await discover(await start_egress(""), upstream.url)
    assert upstream.requests == []
