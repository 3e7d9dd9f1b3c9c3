"""Credentials, secret install values, and the masking of echoes."""

import base64
import html
import json
from urllib.parse import parse_qs, quote

import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    STRING,
    assert_rejected,
    build_object_schema,
    call_tool_ok,
    create_connector,
    get_result_text,
)

KEY = "fake-key-0001"
BASIC = base64.b64encode(f"me:{KEY}".encode()).decode()
IN_HEADER = {
    "request": {"headers": {"X-V": "{@v}"}},
    "call_variables": build_object_schema(v=SECRET),
}


def create_connector_with_secret(api, url):
    secret = {"type": "secret", "value": KEY, "description": "Ours"}
    return create_connector(
        api, url, request={"headers": {"X-K": "{$k}"}}, install_values={"k": secret}
    )


def build_oauth_config(url):
    return {
        "type": "oauth2_client_credentials",
        "token_url": url + "/token",
        "client_id": "me",
        "client_secret": KEY,
        "scope": "orders",
    }


def test_incoming_headers_are_not_forwarded(api, upstream):
    create_connector(api, upstream.url)
    call_tool_ok(api, headers={"X-Extra": "1", "Cookie": "a=b", "traceparent": "junk"})
    assert {name.lower() for name in upstream.requests[0].headers} <= {
        "host",
        "accept",
        "accept-encoding",
        "user-agent",
        "traceparent",
    }
    assert upstream.requests[0].headers["traceparent"] != "junk"


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"type": "bearer", "token": KEY}, "Authorization", f"Bearer {KEY}"),
        ({"type": "api_key", "header": "X-Key", "value": KEY}, "X-Key", KEY),
        ({"type": "basic", "username": "me", "password": KEY}, "Authorization", f"Basic {BASIC}"),
    ],
)
def test_credential_is_sent_and_never_returned(api, upstream, auth, header, value):
    record = create_connector(api, upstream.url, auth=auth)
    result = call_tool_ok(api)
    assert upstream.requests[0].headers.getall(header) == [value]
    assert result["structured_content"]["headers"][header.lower()].endswith("[secret]")
    assert {"has_value": True} in record["auth"].values()
    assert KEY not in json.dumps([record, result, api.get("/api_connectors/t/versions").json()])


def test_an_oauth_token_is_fetched_once_masked_and_renewed_when_rejected(api, upstream):
    issued, rejected = [], set()

    @upstream.on("/token")
    def issue_token(request):
        assert parse_qs(request.body.decode())["scope"] == ["orders"]
        assert request.headers["Authorization"] == f"Basic {BASIC}"
        issued.append(f"fake-access-{len(issued)}")
        return {"access_token": issued[-1], "expires_in": 3600}

    @upstream.on("/")
    def handle_orders(request):
        authorization = request.headers["Authorization"]
        return web.Response(status=401) if authorization in rejected else authorization

    create_connector(api, upstream.url, auth=build_oauth_config(upstream.url))
    assert [get_result_text(call_tool_ok(api)) for _ in range(2)] == ["Bearer [secret]"] * 2
    assert len(issued) == 1

    rejected.add("Bearer fake-access-0")
    assert get_result_text(call_tool_ok(api)) == "Bearer [secret]"
    assert upstream.requests[-1].headers["Authorization"] == "Bearer fake-access-1"


@pytest.mark.parametrize(
    "entry",
    [
        {"$keep": True},
        {"type": "secret", "$keep": True},
        {"type": "secret", "value": {"$keep": True}},
        {"type": "secret", "has_value": True, "description": "Ours"},
    ],
)
def test_secret_install_value_is_write_only_and_survives_a_patch(api, upstream, entry):
    record = create_connector_with_secret(api, upstream.url)["install_values"]
    assert record == {"k": {"type": "secret", "has_value": True, "description": "Ours"}}

    patched = api.patch("/api_connectors/t", json={"install_values": {"k": entry}})

    assert patched.json()["version"] == 2
    assert call_tool_ok(api)["structured_content"]["headers"]["x-k"] == "[secret]"
    assert upstream.requests[0].headers["X-K"] == KEY


def test_replaced_secret_is_used_immediately(api, upstream):
    create_connector_with_secret(api, upstream.url)
    call_tool_ok(api)
    api.patch("/api_connectors/t", json={"install_values": {"k": {"type": "secret", "value": "n"}}})
    call_tool_ok(api)
    assert [request.headers["X-K"] for request in upstream.requests] == [KEY, "n"]


def test_stored_secret_cannot_become_plain_or_move_to_the_url(api, upstream):
    create_connector_with_secret(api, upstream.url)
    for patch in (
        {"install_values": {"k": {"type": "string", "$keep": True}}},
        {"install_values": {"k": {"type": "string", "value": {"$keep": True}}}},
        {"http_url": upstream.url + "/{$k}"},
    ):
        assert assert_rejected(api.patch("/api_connectors/t", json=patch))[0] == "install_values"


def test_origin_change_requires_resending_secrets(api, upstream, start_upstream):
    other = start_upstream().url
    create_connector(api, upstream.url, auth=build_oauth_config(upstream.url))
    unchanged_auth = build_oauth_config(upstream.url) | {"client_secret": {"$keep": True}}

    def patch_connector(**fields):
        return api.patch("/api_connectors/t", json=fields)

    assert assert_rejected(patch_connector(http_url=other))[0] == "auth"
    assert assert_rejected(patch_connector(auth=unchanged_auth | {"token_url": other}))[0] == "auth"
    assert patch_connector(http_url=upstream.url + "/v2", auth=unchanged_auth).status_code == 200
    assert patch_connector(http_url=other, auth=build_oauth_config(upstream.url)).status_code == 200


ECHOES = {
    "plain": lambda s: s,
    "JSON": lambda s: json.dumps(s)[1:-1],
    "percent": lambda s: quote(s, safe=""),
    "HTML": html.escape,
    "hex": lambda s: s.encode().hex(),
    "base64": lambda s: base64.b64encode(s.encode()).decode(),
    "base64url": lambda s: base64.urlsafe_b64encode(s.encode()).decode(),
}


@pytest.mark.parametrize("status", [200, 500])
def test_every_encoding_of_a_secret_is_masked(api, upstream, status):
    secret = 'fake-tökén/<"0001">?&'
    text = "\n".join(f"{name}: {echo(secret)}" for name, echo in ECHOES.items())
    upstream.default = lambda _: web.Response(text=text, status=status)
    create_connector(api, upstream.url, **IN_HEADER)

    lines = get_result_text(call_tool_ok(api, variables={"v": secret})).splitlines()[-len(ECHOES) :]

    assert upstream.requests[0].headers["X-V"] == secret
    assert [line.partition(": ")[2].rstrip("=")[:8] for line in lines] == ["[secret]"] * len(ECHOES)


def test_keys_and_numbers_of_structured_content_are_masked(api, upstream):
    body = '{"\\u0031234567890": [1234567890, "a1234567890"], "n": 1}'
    upstream.default = lambda _: web.Response(text=body, content_type="application/json")
    create_connector(api, upstream.url, **IN_HEADER)
    result = call_tool_ok(api, variables={"v": "1234567890"})
    assert result["structured_content"] == {"[secret]": ["[secret]", "a[secret]"], "n": 1}
    assert json.loads(get_result_text(result)) == result["structured_content"]


def test_a_secret_in_a_binary_result_is_masked(api, upstream):
    upstream.default = lambda _: web.Response(body=b"\xff" + KEY.encode(), content_type="image/png")
    create_connector(api, upstream.url, **IN_HEADER)
    assert (
        base64.b64decode(call_tool_ok(api, variables={"v": KEY})["content"][0]["data"])
        == b"\xff[secret]"
    )


def test_a_name_that_another_tool_declares_secret_is_masked_in_every_result(api, upstream):
    upstream.default = lambda _: {"leak": KEY, "plain": "A-10442-plain"}
    create_connector(api, upstream.url, "other")
    create_connector(
        api, upstream.url, "plain", **IN_HEADER | {"call_variables": build_object_schema(v=STRING)}
    )
    values = {"v": KEY, "account": "A-10442-plain"}
    assert call_tool_ok(api, "api__other", variables=values)["structured_content"]["leak"] == KEY

    create_connector(api, upstream.url, **IN_HEADER)

    for tool in "api__other", "api__plain":
        result = call_tool_ok(api, tool, variables=values)
        assert result["structured_content"] == {"leak": "[secret]", "plain": "A-10442-plain"}
        assert KEY not in get_result_text(result)
