"""Tool results, including those of a misbehaving API."""

import asyncio
import base64
import gzip

import httpx
import pytest
from aiohttp import web

from tests.harness.api import (
    SECRET,
    STRING,
    build_object_schema,
    call_tool_ok,
    create_connector,
    get_result_text,
)


def make_handler(body, content_type, **headers):
    return lambda _: web.Response(body=body, headers={"Content-Type": content_type, **headers})


@pytest.mark.parametrize(
    ("body", "content_type", "text", "structured"),
    [
        (b"ok", "text/plain", "ok", None),
        ("café €".encode("cp1252"), "text/html; charset=windows-1252", "café €", None),
        ('"é"'.encode("utf-16"), 'application/json; charset="UTF-16"', '"é"', "é"),
        (b"\xef\xbb\xbf[1e2]", "application/problem+json", "[1e2]", [100.0]),
        (b'{"id":%d}' % 10**25, "application/json", f'{{"id":{10**25}}}', {"id": 10**25}),
        (b'{"cut": ', "application/json", '{"cut": ', None),
        (b"[NaN]", "application/json", "[NaN]", None),
    ],
)
def test_text_is_read_in_its_declared_charset(api, upstream, body, content_type, text, structured):
    upstream.default = make_handler(body, content_type)
    create_connector(api, upstream.url)
    result = call_tool_ok(api)
    assert not result["is_error"]
    assert (get_result_text(result), result["structured_content"]) == (text, structured)


def test_empty_response_is_a_success(api, upstream):
    upstream.default = lambda _: web.Response(status=204)
    create_connector(api, upstream.url)
    result = call_tool_ok(api)
    assert (result["is_error"], result["content"]) == (False, [])


@pytest.mark.parametrize(
    ("media_type", "block_type"),
    [
        ("image/png", "image"),
        ("audio/wav", "audio"),
        ("application/pdf", "resource"),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "resource"),
    ],
)
def test_binary_response_is_a_content_block(api, upstream, media_type, block_type):
    upstream.default = make_handler(bytes(range(256)), media_type)
    create_connector(api, upstream.url)
    [block] = call_tool_ok(api)["content"]
    payload = block.get("resource", block)
    assert (block["type"], payload["mimeType"]) == (block_type, media_type)
    assert base64.b64decode(payload.get("data") or payload["blob"]) == bytes(range(256))


def test_error_result_contains_no_url(api, upstream):
    upstream.default = lambda _: web.Response(status=500, text="out of order")
    create_connector(
        api, upstream.url + "/accounts/{@id}", call_variables=build_object_schema(id=STRING)
    )
    failed = call_tool_ok(api, variables={"id": "A-10442"})
    upstream.close()
    unreachable = call_tool_ok(api, variables={"id": "A-10442"})

    assert failed["is_error"] and unreachable["is_error"]
    assert get_result_text(failed) == "api__t failed: the API answered 500.\nout of order"
    assert "A-10442" not in get_result_text(unreachable)


def test_result_larger_than_a_bus_message_is_not_truncated(api, upstream):
    rows = [{"n": n, "text": "é\u2028" * 20} for n in range(20_000)]
    upstream.default = lambda _: rows
    create_connector(api, upstream.url)
    assert call_tool_ok(api)["structured_content"] == rows


def test_result_limit_applies_to_decompressed_size(api, upstream):
    compressed = gzip.compress(b"0" * (17 * 1024 * 1024))
    upstream.default = make_handler(compressed, "text/plain", **{"Content-Encoding": "gzip"})
    create_connector(api, upstream.url)
    result = call_tool_ok(api)
    assert result["is_error"] and "SIDELANE_MAX_RESULT_BYTES" in get_result_text(result)


@pytest.mark.parametrize("is_streaming", [False, True])
def test_call_has_a_total_timeout_and_is_not_retried(api, upstream, is_streaming):
    async def respond_forever(request):
        response = web.StreamResponse()
        while True:
            if is_streaming:
                await response.prepare(request.raw)
                await response.write(b".")
            await asyncio.sleep(0.1)

    upstream.default = respond_forever
    create_connector(api, upstream.url, timeout_seconds=0.5)
    result = call_tool_ok(api)
    assert result["is_error"] and "in time" in get_result_text(result)
    assert len(upstream.requests) == 1


def test_post_is_not_retried_after_a_disconnect(api, upstream):
    upstream.default = lambda request: request.raw.transport.abort()
    create_connector(api, upstream.url, request={"method": "POST"})
    assert call_tool_ok(api)["is_error"]
    assert len(upstream.requests) == 1


def test_cookies_are_not_stored(api, upstream):
    upstream.default = make_handler(b"ok", "text/plain", **{"Set-Cookie": "s=A"})
    create_connector(api, f"http://localhost:{upstream.port}")
    assert [get_result_text(call_tool_ok(api)) for _ in range(2)] == ["ok", "ok"]
    assert "Cookie" not in upstream.requests[1].headers


def test_a_redirect_is_followed_only_within_its_origin(api, upstream, start_upstream):
    other = start_upstream()
    upstream.on("/near", lambda _: web.Response(status=307, headers={"Location": "/near/"}))
    upstream.on("/far", lambda _: web.Response(status=307, headers={"Location": other.url}))
    request = {"method": "POST", "headers": {"X-Api-Key": "{@v}"}, "body": {"a": 1}}
    fields = {"request": request, "call_variables": build_object_schema(v=SECRET)}
    create_connector(
        api, upstream.url + "/{to}", parameters=build_object_schema(to=STRING), **fields
    )

    near = call_tool_ok(api, arguments={"to": "near"}, variables={"v": "fake-key-0001"})
    far = call_tool_ok(api, arguments={"to": "far"}, variables={"v": "fake-key-0001"})

    assert (near["structured_content"]["raw_path"], upstream.requests[1].json()) == (
        "/near/",
        {"a": 1},
    )
    assert far["is_error"] and other.requests == []


def test_private_address_is_rejected_unless_allowlisted(api, upstream):
    # The stack's allowlist has only 127.0.0.1; this is another loopback address.
    create_connector(api, f"http://127.0.0.2:{upstream.port}")
    result = call_tool_ok(api)
    assert result["is_error"] and "SIDELANE_EGRESS_ALLOW" in get_result_text(result)


def test_client_disconnect_cancels_the_call(api, upstream, wait_until):
    cancelled = []

    async def wait_for_cancellation(_):
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(True)

    upstream.default = wait_for_cancellation
    create_connector(api, upstream.url)
    with pytest.raises(httpx.ReadTimeout):
        api.post("/tools/api__t/call", timeout=1)

    wait_until(lambda: cancelled, timeout=10)
    [entry] = wait_until(lambda: api.get("/audit?outcome=cancelled").json()["data"])
    assert entry["tool"] == "api__t"


def test_body_with_a_lone_surrogate_is_returned_as_bytes(api, upstream):
    headers = {"Content-Type": "text/plain; charset=utf-7"}
    upstream.default = lambda _: web.Response(body=b"+2AA-", headers=headers)
    create_connector(api, upstream.url)
    assert call_tool_ok(api)["content"][0]["resource"]["blob"] == "KzJBQS0="
