"""Request encoding, response parsing, address checks and redirects."""

import asyncio
import gc
import logging

import pytest
from aiohttp import web

from sidelane_egress import EgressRequest, resolver

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n"


def send_get(egress, url):
    return egress.fetch_response(EgressRequest("GET", url), timeout=20)


def make_redirect_handler(status, location):
    return lambda _: web.Response(status=status, headers={"Location": location})


async def test_request_is_sent_unchanged(egress, upstream):
    target = "/a%2Fb%3Fx%3D1%23y/%2E%2E/50%25?q=it's&r=a+b"
    headers = [("X-Token", "fake-tökén-0001"), ("X-Two", "1"), ("X-Two", "2"), ("User-Agent", "me")]
    await egress.fetch_response(
        EgressRequest("PUT", upstream.url + target, headers, b"\xff\0"), timeout=20
    )
    [received] = upstream.requests
    assert (received.method, received.raw_path, received.body) == ("PUT", target, b"\xff\0")
    assert (b"X-Token", "fake-tökén-0001".encode()) in received.raw.raw_headers
    assert received.headers.getall("X-Two") == ["1", "2"]
    assert received.headers.getall("User-Agent") == ["me"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [("", "/"), ("?a=1", "/?a=1"), ("/é b%20?c=\r\n#d", "/%C3%A9%20b%20?c=%0D%0A")],
)
async def test_only_invalid_target_characters_are_encoded(egress, upstream, written, sent):
    await send_get(egress, upstream.url + written)
    assert upstream.requests[0].raw_path == sent


async def test_post_without_a_body_has_a_length_and_no_type(egress, upstream):
    await egress.fetch_response(EgressRequest("POST", upstream.url), timeout=20)
    headers = upstream.requests[0].headers
    assert headers["Content-Length"] == "0" and "Content-Type" not in headers


@pytest.mark.parametrize("status", [200, 204, 302, 304, 404, 503])
async def test_any_status_is_returned_without_retry(egress, upstream, status):
    upstream.default = lambda _: web.Response(status=status)
    response = await send_get(egress, upstream.url)
    assert (response.status, response.body, len(upstream.requests)) == (status, b"", 1)


@pytest.mark.parametrize(
    ("line", "media_type", "charset"),
    [
        (b"", "", None),
        (b"Content-Type: application/json\r\n", "application/json", None),
        (b'content-type: Text/Plain ; n="\xf6"; Charset="UTF-16"\r\n', "text/plain", "utf-16"),
    ],
)
async def test_content_type_is_parsed(egress, raw_server, line, media_type, charset):
    response = await send_get(egress, (await raw_server(OK + line + b"\r\nok")).url)
    assert (response.media_type, response.charset, response.body) == (media_type, charset, b"ok")


async def test_long_and_non_ascii_response_headers_are_read(egress, raw_server):
    lines = b"X-A: t\xc3\xb6k\r\nX-B: t\xf6k\r\nX-C: " + b"c" * 20_000
    response = await send_get(egress, (await raw_server(OK + lines + b"\r\n\r\nok")).url)
    values = [response.get_header(name) for name in ("x-a", "X-B", "x-c", "x-d")]
    assert values == ["tök", "t\ufffdk", "c" * 20_000, None]


async def test_cookies_are_not_stored(egress, upstream):
    upstream.default = lambda _: web.Response(headers={"Set-Cookie": "s=A"})
    for _ in range(2):
        await send_get(egress, f"http://localhost:{upstream.port}/")
    assert "Cookie" not in upstream.requests[1].headers


async def test_connection_is_reused(egress, upstream):
    upstream.default = lambda request: request.raw.transport.get_extra_info("peername")
    assert len({(await send_get(egress, upstream.url)).body for _ in range(3)}) == 1


@pytest.mark.parametrize("value", ["hidden\r\nX-More: 1", "hidden\0", "hidden\ud800"])
async def test_header_that_cannot_be_sent_is_rejected(egress, upstream, expect_error, value):
    error = await expect_error(egress, upstream.url, headers=[("X-Token", value)])
    assert (error.code, error.sent, upstream.requests) == ("bad_request", False, [])


@pytest.mark.parametrize(
    "url", ["", "/hidden", "ftp://localhost/hidden", "http:///hidden", "http://localhost:hidden/"]
)
async def test_malformed_url_is_rejected(egress, expect_error, url):
    error = await expect_error(egress, url)
    assert (error.code, error.sent) == ("bad_request", False)


async def test_lone_surrogate_in_url_is_rejected(egress, upstream, expect_error):
    error = await expect_error(egress, upstream.url + "/hidden\ud800a=1")
    assert (error.code, upstream.requests) == ("bad_request", [])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_loopback_is_rejected_by_default(start_egress, upstream, expect_error, host):
    error = await expect_error(await start_egress(""), f"http://{host}:{upstream.port}/hidden")
    assert (error.code, error.sent, upstream.requests) == ("address_refused", False, [])
    assert "SIDELANE_EGRESS_ALLOW" in error.message


async def test_name_is_resolved_once_and_that_address_is_dialled(egress, upstream, dns):
    await asyncio.gather(
        *[send_get(egress, f"http://localhost:{upstream.port}/") for _ in range(20)]
    )
    assert dns.queries == ["localhost"]
    assert upstream.requests[0].headers["Host"] == f"localhost:{upstream.port}"


async def test_changed_dns_result_is_checked_again(
    egress, raw_server, dns, dead_port, expect_error, monkeypatch
):
    monkeypatch.setattr(resolver, "_CACHE_TTL_SECONDS", 0)
    url = (await raw_server(OK + b"\r\nok")).url.replace("127.0.0.1", "localhost")
    await send_get(egress, url)
    dns.addresses = ["127.0.0.2"]
    dead_port("127.0.0.2", int(url.rpartition(":")[2]))
    assert (await expect_error(egress, url)).code == "address_refused"


async def test_next_address_is_tried_when_one_is_down(start_egress, upstream, dns, dead_port):
    dead_port("127.0.0.2", upstream.port)
    dns.addresses = ["127.0.0.2", "127.0.0.1"]
    egress = await start_egress("127.0.0.0/8")
    await egress.fetch_response(
        EgressRequest("POST", f"http://localhost:{upstream.port}/"), timeout=20
    )
    assert len(upstream.requests) == 1


async def test_unknown_name_is_unreachable(egress, upstream, dns, expect_error):
    dns.addresses = []
    error = await expect_error(egress, f"http://localhost:{upstream.port}/hidden")
    assert (error.code, error.sent) == ("unreachable", False)


@pytest.mark.parametrize(
    ("status", "method", "expected_method"),
    [
        (307, "POST", "POST"),
        (308, "POST", "POST"),
        (307, "PUT", "PUT"),
        (303, "POST", "GET"),
        (303, "DELETE", "GET"),
    ],
)
async def test_redirect_within_the_origin_is_followed(
    egress, upstream, status, method, expected_method
):
    upstream.on("/api/mcp", make_redirect_handler(status, "mcp/é%2F?a=1"))
    headers = [("X-Api-Key", "k"), ("Content-Type", "application/json")]
    await egress.fetch_response(
        EgressRequest(method, upstream.url + "/api/mcp", headers, b"{}"), timeout=20
    )
    _, last = upstream.requests
    assert (last.method, last.raw_path) == (expected_method, "/api/mcp/%C3%A9%2F?a=1")
    assert last.headers["X-Api-Key"] == "k"
    content = (b"", None) if expected_method == "GET" else (b"{}", "application/json")
    assert (last.body, last.headers.get("Content-Type")) == content


@pytest.mark.parametrize("status", [301, 302])
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_301_or_302_after_an_unsafe_method_is_rejected(
    egress, upstream, expect_error, status, method
):
    upstream.on("/orders", make_redirect_handler(status, "/orders/"))
    error = await expect_error(egress, upstream.url + "/orders", method)
    assert (error.code, len(upstream.requests)) == ("redirect_refused", 1)
    assert "Register the final URL" in error.message


@pytest.mark.parametrize(
    ("status", "method", "location"),
    [
        (303, "POST", "/login"),
        (303, "DELETE", "/users/sign_in?next=/orders"),
        (307, "POST", "/Account/LogOn.aspx"),
        (308, "PUT", "/wp-login.php"),
        (302, "GET", "/accounts/login/"),
        (303, "PATCH", "/signin;jsessionid=1"),
    ],
)
async def test_redirect_to_a_login_page_is_rejected(
    egress, upstream, expect_error, status, method, location
):
    upstream.on("/orders", make_redirect_handler(status, location))
    error = await expect_error(egress, upstream.url + "/orders", method)
    assert (error.code, error.sent, len(upstream.requests)) == ("redirect_refused", True, 1)
    assert "login page" in error.message


@pytest.mark.parametrize(
    ("path", "location"),
    [("/login", "/login/"), ("/orders", "/logins/1"), ("/orders", "/design-in?from=/login")],
)
async def test_other_redirects_that_mention_login_are_followed(egress, upstream, path, location):
    upstream.on(path, make_redirect_handler(307, location))
    await egress.fetch_response(EgressRequest("POST", upstream.url + path), timeout=20)
    assert [request.raw_path for request in upstream.requests] == [path, location]


@pytest.mark.parametrize("status", [401, 429])
async def test_error_after_a_303_is_not_reported_as_retryable(
    egress, upstream, expect_error, status
):
    upstream.on("/orders", make_redirect_handler(303, "/orders/1"))
    upstream.default = lambda _: web.Response(status=status)
    error = await expect_error(egress, upstream.url + "/orders", "POST")
    assert (error.code, error.sent) == ("redirect_refused", True) and str(status) in error.message
    assert (await send_get(egress, upstream.url + "/orders")).status == status


@pytest.mark.parametrize(
    "location",
    [
        "http://127.0.0.1:{other}/hidden",
        "//127.0.0.1:{other}/hidden",
        "http://127.0.0.1:{origin_server}@127.0.0.1:{other}/",
        "http://localhost:{origin_server}/",
        "https://127.0.0.1:{origin_server}/",
        "http://[hidden",
    ],
)
async def test_cross_origin_redirect_is_rejected(egress, start_upstream, expect_error, location):
    origin_server, other = start_upstream(), start_upstream()
    origin_server.default = make_redirect_handler(
        307, location.format(origin_server=origin_server.port, other=other.port)
    )
    error = await expect_error(egress, origin_server.url, headers=[("X-Api-Key", "hidden")])
    assert (error.code, error.sent) == ("redirect_refused", True)
    assert (len(origin_server.requests), other.requests) == (1, [])


async def test_redirect_loop_ends(egress, upstream, expect_error):
    upstream.default = make_redirect_handler(302, "/again")
    assert (await expect_error(egress, upstream.url)).code == "redirect_refused"
    assert len(upstream.requests) == 11


async def test_logs_and_reprs_contain_no_url_or_header(egress, raw_server, expect_error, caplog):
    caplog.set_level(logging.DEBUG)
    headers = [("X-Token", "hidden")]
    good = await raw_server(OK + b"Set-Cookie: hid den;,=hidden\r\n\r\nok")
    request = EgressRequest("POST", good.url + "/hidden?hidden", headers, b"hidden")
    response = await egress.fetch_response(request, timeout=20)
    for responder in (b"", b"hidden\r\n\r\n", OK + b"\r\no"):
        await expect_error(egress, (await raw_server(responder)).url + "/hidden", headers=headers)
    gc.collect()
    assert "hidden" not in f"{caplog.text} {request!r} {response!r}"
