import asyncio
import threading
from base64 import b64encode
from urllib.parse import parse_qsl

import pytest
from aiohttp import web

from sidelane_egress import EgressError, ttl_cache
from sidelane_egress.auth import oauth
from sidelane_validation.auth import ClientCredentialsAuth
from tests.harness import wait_until_async


@pytest.fixture
def cache(egress):
    return oauth.TokenCache(egress)


@pytest.fixture
def token(cache, upstream):
    upstream.default = lambda _: {"access_token": f"t{len(upstream.requests)}", "expires_in": 600}

    def token(key="orders", scope=None, timeout=20, cache=cache):
        auth = ClientCredentialsAuth(
            type="oauth2_client_credentials",
            token_url=upstream.url,
            client_id="my app",
            client_secret="hidden:&+",
            scope=scope,
        )
        return cache.get_token(key, auth, auth.client_secret.reveal(), timeout=timeout)

    return token


async def capture_error_message(call):
    with pytest.raises(EgressError) as caught:
        await call
    error = caught.value
    assert (error.code, error.sent, error.__context__) == ("auth_failed", False, None)
    assert "hidden" not in error.message
    return error.message


async def test_grant_follows_the_standard(token, upstream):
    assert await token(scope="read write") == "t1"
    [request] = upstream.requests
    assert (request.method, request.body) == (
        "POST",
        b"grant_type=client_credentials&scope=read+write",
    )
    assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert (
        request.headers["Authorization"]
        == "Basic " + b64encode(b"my%20app:hidden%3A%26%2B").decode()
    )


async def test_credentials_fall_back_to_the_form_body(token, upstream):
    def send_response(request):
        form = dict(parse_qsl(request.body.decode()))
        if "Authorization" in request.headers or form["client_secret"] != "hidden:&+":
            return web.json_response({"error": "invalid_client"}, status=401)
        return {"access_token": "from-body"}

    upstream.default = send_response
    assert await token() == "from-body"


async def test_callers_of_one_key_share_one_token(token):
    assert set(await asyncio.gather(*[token() for _ in range(50)])) == {"t1"}
    assert [await token(), await token("other")] == ["t1", "t2"]


async def test_timed_out_or_cancelled_callers_do_not_fail_others(token, upstream):
    release = threading.Event()

    @upstream.on("/")
    async def send_response(_):
        await wait_until_async(release.is_set)
        return {"access_token": "late"}

    short_timeout_task, cancelled, long_timeout_task = (
        asyncio.create_task(token(timeout=t)) for t in (0.1, 20, 20)
    )
    assert "in time" in await capture_error_message(short_timeout_task)
    cancelled.cancel()
    release.set()
    assert (await long_timeout_task, len(upstream.requests)) == ("late", 1)


@pytest.mark.parametrize(
    ("expires_in", "ttl_seconds"), [(600, 570), ("600", 570), (10, 5), (None, 270), ("soon", 270)]
)
async def test_token_is_renewed_before_it_expires(
    token, upstream, monkeypatch, expires_in, ttl_seconds
):
    upstream.default = lambda _: {"access_token": "t", "expires_in": expires_in}
    for now, fetches in [(0, 1), (ttl_seconds - 1, 1), (ttl_seconds, 2)]:
        monkeypatch.setattr(ttl_cache, "monotonic", lambda now=now: now)
        await token()
        assert len(upstream.requests) == fetches


async def test_only_the_rejected_token_is_evicted(token, cache):
    for _ in range(2):
        await token()
        cache.invalidate_token("orders", "t1")
    assert await token() == "t2"


async def test_cache_is_bounded(token, egress, monkeypatch):
    monkeypatch.setattr(oauth, "_MAX_CACHED_TOKENS", 2)
    small = oauth.TokenCache(egress)
    assert [await token(key, cache=small) for key in "abcba"] == ["t1", "t2", "t3", "t2", "t4"]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, '{"error": "invalid_client", "error_description": "hidden"}', "invalid_client"),
        (400, '{"error": "hidden"}', "400"),
        (500, '{"access_token": "hidden"}', "500"),
        (200, "<html>hidden", "no usable token"),
        (200, '["hidden"]', "no usable token"),
        (200, '{"access_token": "hidden\\n"}', "no usable token"),
    ],
)
async def test_failure_names_its_cause_and_is_not_cached(token, upstream, status, body, cause):
    upstream.default = lambda _: web.Response(status=status, text=body)
    assert cause in await capture_error_message(token())
    upstream.default = lambda _: {"access_token": "good"}
    assert await token() == "good"


async def test_address_policy_applies_to_the_token_url(token, start_egress, upstream):
    guarded = oauth.TokenCache(await start_egress(""))
    assert "SIDELANE_EGRESS_ALLOW" in await capture_error_message(token(cache=guarded))
    assert upstream.requests == []
