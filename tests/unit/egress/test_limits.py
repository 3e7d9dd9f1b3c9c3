"""Deadlines, sizes, resending, overload and streams."""

import asyncio
import gzip
import tracemalloc
import zlib

import pytest

from sidelane_egress import EgressError, EgressRequest
from tests.harness import wait_until_async

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def build_response(body, *lines):
    head = [b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *lines]
    return b"\r\n".join(head) + b"\r\n\r\n" + body


def make_stalling_responder(first, closed):
    async def send_response(head, reader, writer):
        writer.write(first)
        await reader.read()
        closed.set()

    return send_response


async def respond_slowly(head, reader, writer):
    writer.write(CHUNKED)
    while True:
        writer.write(b"1\r\nx\r\n")
        await writer.drain()
        await asyncio.sleep(0.05)


async def test_unresponsive_server_times_out_without_retry(egress, raw_server, expect_error):
    closed = asyncio.Event()
    server = await raw_server(make_stalling_responder(b"", closed))
    error = await expect_error(egress, server.url + "/hidden", timeout=0.5)
    await asyncio.wait_for(closed.wait(), 20)
    assert (error.code, error.sent, len(server.heads)) == ("timeout", True, 1)


async def test_slow_response_does_not_extend_the_deadline(egress, raw_server, expect_error):
    server = await raw_server(respond_slowly)
    error = await expect_error(egress, server.url, timeout=0.5)
    assert (error.code, error.sent, len(server.heads)) == ("timeout", True, 1)


async def test_nothing_is_sent_once_the_deadline_has_passed(egress, upstream, expect_error):
    error = await expect_error(egress, upstream.url, timeout=0)
    assert (error.code, error.sent, upstream.requests) == ("timeout", False, [])


async def test_connection_failure_is_reported_as_not_sent(egress, dead_port, expect_error):
    error = await expect_error(egress, f"http://127.0.0.1:{dead_port()}/hidden", "POST")
    assert (error.code, error.sent) == ("unreachable", False)


@pytest.mark.parametrize(
    ("method", "attempt_count"), [("POST", 1), ("PATCH", 1), ("GET", 2), ("PUT", 2)]
)
async def test_only_an_idempotent_call_is_resent(
    egress, raw_server, expect_error, method, attempt_count
):
    server = await raw_server(b"")
    error = await expect_error(egress, server.url, method)
    assert (error.code, error.sent, len(server.heads)) == ("connection_lost", True, attempt_count)


@pytest.mark.parametrize(
    "response_bytes", [b"", b"HTTP/1.1 307 x\r\nLocation: /b\r\nConnection: close\r\n\r\n"]
)
async def test_call_stays_sent_when_its_retry_or_redirect_cannot_connect(
    egress, expect_error, response_bytes
):
    async def respond_once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        server.close()
        writer.write(response_bytes)
        writer.close()

    server = await asyncio.start_server(respond_once, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    error = await expect_error(egress, url, "DELETE")
    assert (error.code, error.sent) == ("connection_lost", True)


@pytest.mark.parametrize(
    "send_response",
    [
        b"hidden\r\n\r\n",
        build_response(b"hidden")[:-1],
        CHUNKED + b"1\r\nx\r\n",
        CHUNKED + b"hidden\r\n",
        build_response(b"hidden", b"Content-Encoding: gzip"),
        build_response(gzip.compress(bytes(range(256)))[:-40], b"Content-Encoding: gzip"),
        build_response(b"hidden", b"Content-Encoding: br"),
    ],
    ids=["not HTTP", "short", "no last chunk", "bad chunk", "not gzip", "short gzip", "Brotli"],
)
async def test_malformed_response_is_an_error(egress, raw_server, expect_error, send_response):
    server = await raw_server(send_response)
    error = await expect_error(egress, server.url)
    assert (error.code, error.sent, len(server.heads)) == ("broken_reply", True, 1)


async def test_truncated_response_is_not_treated_as_complete(egress, raw_server):
    reading = asyncio.Event()

    async def send_response(head, reader, writer):
        writer.write(CHUNKED)
        await reading.wait()
        writer.write(b"not a chunk\r\n")
        await reader.read()

    async with egress.stream_response(
        EgressRequest("GET", (await raw_server(send_response)).url), timeout=20
    ) as response:
        reading.set()
        with pytest.raises(EgressError) as caught:
            await response.read()
    assert caught.value.code == "broken_reply"


async def test_unsolicited_response_never_reaches_the_next_caller(egress, raw_server):
    idle, written = asyncio.Event(), asyncio.Event()

    async def send_response(head, reader, writer):
        writer.write(build_response(head.split()[1]))
        await idle.wait()
        writer.write(build_response(b"stray"))
        written.set()
        await reader.read()

    server = await raw_server(send_response)
    await egress.fetch_response(EgressRequest("GET", server.url + "/a"), timeout=20)
    idle.set()
    await written.wait()
    # A call to another server lets the client read the unsolicited bytes.
    await egress.fetch_response(
        EgressRequest("GET", (await raw_server(build_response(b""))).url), timeout=20
    )
    idle.clear()
    assert (
        await egress.fetch_response(EgressRequest("GET", server.url + "/b"), timeout=20)
    ).body == b"/b"


@pytest.mark.parametrize(
    ("compress", "coding"),
    [
        (bytes, b"identity"),
        (gzip.compress, b"gzip"),
        (zlib.compress, b"deflate"),
        (lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:]), b"X-GZIP"),
    ],
)
async def test_limit_counts_decompressed_bytes(
    start_egress, raw_server, expect_error, compress, coding
):
    size = 2_000_000
    egress = await start_egress(max_result_bytes=size)
    at_limit, over_limit = [
        await raw_server(build_response(compress(b"x" * length), b"Content-Encoding: " + coding))
        for length in (size, size + 1)
    ]
    assert (
        await egress.fetch_response(EgressRequest("GET", at_limit.url), timeout=20)
    ).body == b"x" * size
    error = await expect_error(egress, over_limit.url)
    assert error.code == "too_large" and str(size) in error.message


async def test_huge_compressed_response_is_stopped_in_bounded_memory(
    egress, raw_server, expect_error
):
    compressor = zlib.compressobj(wbits=31)
    body = b"".join(compressor.compress(bytes(2**20)) for _ in range(128)) + compressor.flush()
    server = await raw_server(build_response(body, b"Content-Encoding: gzip"))
    tracemalloc.start()
    try:
        assert (await expect_error(egress, server.url)).code == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


async def test_per_origin_limit_does_not_affect_other_origins(
    start_egress, raw_server, upstream, expect_error
):
    egress = await start_egress(egress_max_calls_per_origin=3)
    slow = await raw_server(make_stalling_responder(b"", asyncio.Event()))
    for total in (3, 6):
        request = EgressRequest("GET", slow.url)
        calls = [asyncio.create_task(egress.fetch_response(request, timeout=60)) for _ in range(3)]
        await wait_until_async(lambda total=total: len(slow.heads) == total)
        error = await expect_error(egress, slow.url)
        assert (error.code, error.sent) == ("overloaded", False)
        assert (
            await egress.fetch_response(EgressRequest("GET", upstream.url), timeout=20)
        ).status == 200
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)


async def test_concurrent_calls_do_not_share_headers(egress, upstream):
    barrier = asyncio.Barrier(1000)

    @upstream.on("/")
    async def send_response(request):
        await barrier.wait()
        return request.headers["X-Token"]

    requests = [EgressRequest("GET", upstream.url, [("X-Token", str(n))]) for n in range(1000)]
    responses = await asyncio.gather(
        *[egress.fetch_response(request, timeout=60) for request in requests]
    )
    assert [int(response.body) for response in responses] == list(range(1000))


async def test_stream_delivers_its_head_and_each_byte_at_once(egress, raw_server):
    byte_queue = asyncio.Queue()

    async def send_response(head, reader, writer):
        writer.write(CHUNKED)
        while byte := await byte_queue.get():
            writer.write(b"1\r\n%b\r\n" % byte)
        writer.write(b"4\r\nrest\r\n0\r\n\r\n")

    async with egress.stream_response(
        EgressRequest("GET", (await raw_server(send_response)).url), timeout=20
    ) as response:
        chunks = response.chunks()
        for byte in (b"a", b"b"):
            byte_queue.put_nowait(byte)
            assert await anext(chunks) == byte
        byte_queue.put_nowait(b"")
        assert await response.read() == b"rest"


async def test_compressed_stream_delivers_what_was_flushed(egress, raw_server):
    compressor = zlib.compressobj(wbits=31)
    flushed = compressor.compress(b"first") + compressor.flush(zlib.Z_SYNC_FLUSH)
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
    server = await raw_server(make_stalling_responder(head + flushed, asyncio.Event()))
    async with egress.stream_response(EgressRequest("GET", server.url), timeout=20) as response:
        assert await anext(response.chunks()) == b"first"


async def test_leaving_a_stream_closes_its_connection(egress, raw_server):
    closed = asyncio.Event()
    server = await raw_server(make_stalling_responder(CHUNKED, closed))
    async with egress.stream_response(EgressRequest("GET", server.url), timeout=60):
        assert not closed.is_set()
    await asyncio.wait_for(closed.wait(), 20)


@pytest.mark.parametrize("first", [b"", CHUNKED], ids=["before the head", "in the body"])
async def test_cancelling_closes_the_connection(egress, raw_server, first):
    closed = asyncio.Event()
    server = await raw_server(make_stalling_responder(first, closed))

    async def call():
        async with egress.stream_response(
            EgressRequest("POST", server.url), timeout=60
        ) as response:
            await response.read()

    task = asyncio.create_task(call())
    await wait_until_async(lambda: server.heads)
    task.cancel()
    await asyncio.wait_for(closed.wait(), 20)
    assert task.cancelled()


@pytest.mark.parametrize(
    ("limit", "timeout", "code"), [(3, 60, "too_large"), (999, 0.5, "timeout")]
)
async def test_limits_apply_to_the_entire_stream(start_egress, raw_server, limit, timeout, code):
    egress = await start_egress(max_result_bytes=limit)
    request = EgressRequest("GET", (await raw_server(respond_slowly)).url)
    with pytest.raises(EgressError) as caught:
        async with egress.stream_response(request, timeout=timeout) as response:
            async for _ in response.chunks():
                pass
    assert (caught.value.code, caught.value.__context__) == (code, None)
