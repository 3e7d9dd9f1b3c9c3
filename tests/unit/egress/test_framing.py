"""HTTP message framing and connection reuse."""

import asyncio
import random
from base64 import b64encode
from contextlib import suppress

import pytest

from sidelane_egress import EgressError, EgressRequest, pool
from tests.harness import wait_until_async

PLAIN = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def send_get(egress, url, method="GET"):
    return egress.fetch_response(EgressRequest(method, url), timeout=20)


def make_static_responder(response):
    """Return a responder that writes `response` for every request on a connection."""

    async def send_response(head, reader, writer):
        while True:
            writer.write(response)
            await reader.readuntil(b"\r\n\r\n")

    return send_response


@pytest.mark.parametrize(
    "response",
    [
        PLAIN,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nX-A: early\r\n\r\n" + PLAIN,
        CHUNKED + b"1;a=b\r\no\r\n1 \r\nk\r\n0\r\nX-A: late\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nok",
        b"HTTP/1.1 200\nContent-Length: 2\n\nok",
        b"HTTP/1.1 200 OK\r\nX-Folded: a\r\n b\r\nX-Empty:\r\nContent-Length: 2 \r\n\r\nok",
    ],
    ids=["plain", "interim", "trailer", "until the end", "bare LF", "folded"],
)
async def test_response_parsing_is_independent_of_segmentation(egress, raw_server, response):
    sizes = random.Random(7)

    async def send_response(head, reader, writer):
        rest = response
        while rest:
            size = sizes.choice([1, 2, 5, 30, 1000])
            writer.write(rest[:size])
            rest = rest[size:]
            await asyncio.sleep(0.001)

    for _ in range(5):
        received = await send_get(egress, (await raw_server(send_response)).url)
        assert (received.status, received.body, received.get_header("X-A")) == (200, b"ok", None)


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok!",
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length : 3\r\n\r\nok",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    ],
)
async def test_ambiguous_framing_is_rejected(egress, raw_server, expect_error, response):
    assert (await expect_error(egress, (await raw_server(response)).url)).code == "broken_reply"


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"HTTP/1.1 200 OK\r\nX-A: ", b"a"),
        (b"HTTP/1.1 200 OK\r\n", b"X-A: a\r\n"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (CHUNKED + b"0\r\n", b"X-A: a\r\n"),
    ],
    ids=["header", "head", "interim", "trailer"],
)
async def test_unbounded_headers_are_rejected(egress, raw_server, expect_error, start, more):
    async def send_response(head, reader, writer):
        writer.write(start)
        while True:
            writer.write(more * 4096)
            await writer.drain()
            await asyncio.sleep(0)

    assert (
        await expect_error(egress, (await raw_server(send_response)).url)
    ).code == "broken_reply"


@pytest.mark.parametrize(
    ("method", "response", "body", "connections"),
    [
        ("GET", PLAIN, b"ok", 1),
        ("GET", CHUNKED + b"2\r\nok\r\n0\r\n\r\n", b"ok", 1),
        ("GET", b"HTTP/1.1 304 Same\r\nContent-Length: 2\r\n\r\n", b"", 1),
        ("HEAD", PLAIN.removesuffix(b"ok"), b"", 1),
        ("HEAD", PLAIN, b"", 3),
        ("GET", PLAIN + PLAIN.replace(b"ok", b"no"), b"ok", 3),
        ("GET", PLAIN + b"surplus", b"ok", 3),
        ("GET", PLAIN.replace(b"OK", b"OK\r\nConnection: close"), b"ok", 3),
    ],
)
async def test_connection_is_reused_only_after_exactly_one_response(
    egress, raw_server, method, response, body, connections
):
    server = await raw_server(make_static_responder(response))
    assert [(await send_get(egress, server.url, method)).body for _ in range(3)] == [body] * 3
    assert len(server.heads) == connections


async def test_idle_connection_is_closed(egress, raw_server, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.05)
    closed = []

    async def send_response(head, reader, writer):
        writer.write(PLAIN)
        closed.append(await reader.read())

    await send_get(egress, (await raw_server(send_response)).url)
    await wait_until_async(lambda: closed == [b""])


async def test_connection_over_max_age_is_replaced(egress, raw_server, monkeypatch):
    monkeypatch.setattr(pool, "_MAX_AGE_SECONDS", 0)
    server = await raw_server(make_static_responder(PLAIN))
    for _ in range(2):
        await send_get(egress, server.url)
    assert len(server.heads) == 2


async def test_unread_response_is_aborted_at_the_size_limit(start_egress, raw_server):
    cut_off = asyncio.Event()

    async def send_response(head, reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(2**20))
        with suppress(ConnectionError):
            await reader.read()
        cut_off.set()

    egress = await start_egress(max_result_bytes=1000)
    async with egress.stream_response(
        EgressRequest("GET", (await raw_server(send_response)).url), timeout=60
    ) as response:
        await asyncio.wait_for(cut_off.wait(), 20)
        with pytest.raises(EgressError) as caught:
            await response.read()
    assert caught.value.code == "too_large"


async def test_rejected_request_body_does_not_block_the_next_request(egress, raw_server):
    async def send_response(head, reader, writer):
        writer.write(PLAIN.replace(b"200", b"413") if head.startswith(b"POST") else PLAIN)
        await asyncio.Event().wait()

    url = (await raw_server(send_response)).url
    assert (
        await egress.fetch_response(EgressRequest("POST", url, body=bytes(2**20)), timeout=20)
    ).status == 413
    assert (await egress.fetch_response(EgressRequest("GET", url), timeout=3)).body == b"ok"


async def test_framing_headers_of_the_caller_are_ignored(egress, upstream):
    headers = [("Content-Length", "0"), ("transfer-encoding", "chunked")]
    body = b"0\r\n\r\nGET /other HTTP/1.1\r\n\r\n"
    await egress.fetch_response(EgressRequest("POST", upstream.url, headers, body), timeout=20)
    assert [request.body for request in upstream.requests] == [body]


@pytest.mark.parametrize(
    ("method", "name"), [("GET /", "X-A"), ("GET", "X-A: hidden"), ("GET", "")]
)
async def test_invalid_method_or_header_name_is_rejected(
    egress, upstream, expect_error, method, name
):
    error = await expect_error(egress, upstream.url, method, [(name, "1")])
    assert (error.code, error.sent, upstream.requests) == ("bad_request", False, [])


async def test_url_userinfo_is_sent_as_basic_auth(egress, upstream):
    await send_get(egress, upstream.url.replace("//", "//ann:p%40ss@"))
    headers = upstream.requests[0].headers
    assert headers["Authorization"] == f"Basic {b64encode(b'ann:p@ss').decode()}"
    assert headers["Host"] == f"127.0.0.1:{upstream.port}"
