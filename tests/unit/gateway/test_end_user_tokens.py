from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import jwt
import pytest

from sidelane_core.limits import Limits
from sidelane_egress import EgressClient, EgressSettings
from sidelane_gateway.auth import end_user_tokens
from sidelane_gateway.auth.claims import get_claim
from sidelane_gateway.end_users import EndUserHasher
from sidelane_runtime.records import Record
from sidelane_validation.issuer import Issuer
from tests.harness.fakes.issuer import AUDIENCE


async def test_token_is_verified_once_and_the_cache_is_bounded(issuer, monkeypatch):
    monkeypatch.setattr(end_user_tokens, "_MAX_CACHED_TOKENS", 2)
    monkeypatch.setattr(jwt, "decode", decode := Mock(wraps=jwt.decode))
    record = Record.from_spec("org", Issuer(name="t", issuer=issuer.url, audience=AUDIENCE))
    registry = Mock(sync_if_behind=AsyncMock())
    registry.list_records.return_value, registry.get_record.return_value = [record], record
    vault = Mock(digest_secrets=AsyncMock(return_value={"key": "00" * 32}))
    runtime = SimpleNamespace(registry=registry, settings=Limits())
    gateway = SimpleNamespace(runtime=runtime, end_user_hasher=EndUserHasher(vault))
    tokens = {name: issuer.issue_user_token(name) for name in "abc"}

    verified_names = ""
    async with EgressClient(
        EgressSettings(egress_allow=f"127.0.0.1:{issuer.server.port}")
    ) as egress:
        authenticator = end_user_tokens.EndUserTokens(gateway, egress)
        for name in "aabacab":
            decode.reset_mock()
            await authenticator.authenticate_token(tokens[name], "rest")
            verified_names += name * decode.call_count

    # `c` evicts `b`, the least recently used.
    assert verified_names == "abcb"
    assert vault.digest_secrets.await_count == 1


@pytest.mark.parametrize(
    ("claims", "path", "expected"),
    [
        ({"a": {"b": 0}}, "a.b", 0),
        ({"a.b": 1, "a": {"b": 2}}, "a.b", 1),
        ({"https://x.test": {"b.c": {"d": False}}}, "https://x.test.b.c.d", False),
        ({"a": "text"}, "a.b", None),
        ({"a": {"b": 1}}, "ab", None),
    ],
)
def test_claim_path(claims, path, expected):
    assert get_claim(claims, path) is expected
