import asyncio
import ssl
from base64 import b64encode
from codecs import BOM_UTF8
from types import SimpleNamespace

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sidelane_egress import EgressRequest
from tests.harness.certificates import PEM, build_certificate


@pytest.fixture
def tls_server(tmp_path, start_upstream, dns):
    """A server whose certificate names only `localhost` and is signed by `.ca`."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    ca, chain = tmp_path / "ca.pem", tmp_path / "server.pem"
    ca.write_bytes(
        build_certificate(
            "Test CA", ca_key, ca_key, x509.BasicConstraints(True, 0), signs_certificates
        )
    )
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    chain.write_bytes(
        build_certificate("server", key, ca_key, names)
        + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain)
    server = start_upstream(ssl_context=context)
    url = f"https://localhost:{server.port}/hidden"
    return SimpleNamespace(ca=ca, server=server, url=url, context=context)


@pytest.fixture
async def proxy(raw_server, tls_server):
    """A proxy that responds to plain HTTP itself, and tunnels only to `tls_server`."""

    async def copy_stream(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def send_response(head, reader, writer):
        if not head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nproxied")
        elif head.startswith(b"CONNECT 127.0.0.2"):
            writer.write(b"HTTP/1.1 502 hidden\r\nContent-Length: 0\r\n\r\n")
        else:
            far_reader, far_writer = await asyncio.open_connection(
                "127.0.0.1", tls_server.server.port
            )
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(copy_stream(reader, far_writer), copy_stream(far_reader, writer))

    return await raw_server(send_response)


def send_post(egress, url):
    return egress.fetch_response(EgressRequest("POST", url, body=b"{}"), timeout=20)


@pytest.mark.parametrize(
    "encode_file",
    [bytes, lambda pem: BOM_UTF8 + pem.replace(b"\n", b"\r\n")],
    ids=["clean", "Windows"],
)
async def test_added_authority_is_trusted(start_egress, tls_server, encode_file):
    tls_server.ca.write_bytes(encode_file(tls_server.ca.read_bytes()))
    assert (
        await send_post(await start_egress(egress_ca_file=tls_server.ca), tls_server.url)
    ).status == 200


async def test_unknown_authority_is_not_trusted(egress, tls_server, expect_error):
    error = await expect_error(egress, tls_server.url)
    assert (error.code, error.sent, tls_server.server.requests) == ("tls", False, [])
    assert "SIDELANE_EGRESS_CA_FILE" in error.message


async def test_certificate_for_another_name_is_not_trusted(start_egress, tls_server, expect_error):
    error = await expect_error(
        await start_egress(egress_ca_file=tls_server.ca), tls_server.server.url
    )
    assert (error.code, error.sent) == ("tls", False)


async def test_server_without_tls_fails_the_handshake(egress, upstream, expect_error):
    error = await expect_error(egress, f"https://127.0.0.1:{upstream.port}/hidden")
    assert (error.code, error.sent) == ("tls", False)


async def test_ambient_proxy_variables_are_ignored(start_egress, proxy, upstream, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    await send_post(await start_egress(), upstream.url)
    assert (proxy.heads, len(upstream.requests)) == ([], 1)


async def test_proxy_gets_the_checked_address_and_its_password(start_egress, tls_server, proxy):
    proxy_url = proxy.url.replace("//", "//user:p%40ss@")
    egress = await start_egress(egress_ca_file=tls_server.ca, egress_proxy=proxy_url)
    for _ in range(2):
        await send_post(egress, tls_server.url)
    [head] = proxy.heads
    assert head.startswith(b"CONNECT 127.0.0.1:%d " % tls_server.server.port)
    assert b64encode(b"user:p@ss") in head
    for request in tls_server.server.requests:
        assert request.headers["Host"] == f"localhost:{tls_server.server.port}"
        assert "Proxy-Authorization" not in request.headers


@pytest.mark.parametrize("scheme", [None, "http", "https"])
async def test_large_bodies_pass_over_tls(start_egress, tls_server, proxy, raw_server, scheme):
    if scheme == "https":
        proxy = await raw_server(proxy.responder, tls_server.context)
    proxy_url = scheme and proxy.url.replace("http://127.0.0.1", f"{scheme}://localhost")
    egress = await start_egress(egress_ca_file=tls_server.ca, egress_proxy=proxy_url)
    body = bytes(range(256)) * 3000
    tls_server.server.default = lambda request: web.Response(body=request.body * 4)
    for _ in range(2):
        response = await egress.fetch_response(
            EgressRequest("POST", tls_server.url, body=body), timeout=20
        )
        assert response.body == body * 4
    assert len(proxy.heads) == bool(scheme)


@pytest.mark.parametrize(
    "length", [b"", b"Content-Length: 700000\r\n"], ids=["to the end", "sized"]
)
async def test_response_is_complete_if_tls_closes_before_it_is_read(
    start_egress, tls_server, raw_server, length
):
    ended = asyncio.Event()

    async def send_response(head, reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n" % length)
        for size in (600_000, 100_000):
            writer.write(bytes(size))
            await asyncio.sleep(0.05)
        writer.transport.abort()
        await asyncio.sleep(0.05)
        ended.set()

    server = await raw_server(send_response, tls_server.context)
    request = EgressRequest("GET", server.url.replace("http://127.0.0.1", "https://localhost"))
    egress = await start_egress(egress_ca_file=tls_server.ca)
    async with egress.stream_response(request, timeout=20) as response:
        await ended.wait()
        assert len(await response.read()) == 700_000


async def test_certificates_are_checked_through_the_proxy(
    start_egress, tls_server, proxy, expect_error
):
    egress = await start_egress(egress_ca_file=tls_server.ca, egress_proxy=proxy.url)
    await send_post(egress, tls_server.url)
    error = await expect_error(egress, tls_server.server.url)
    assert (error.code, error.sent) == ("tls", False)


async def test_plain_http_goes_through_the_proxy(start_egress, proxy, upstream):
    egress = await start_egress(egress_proxy=proxy.url)
    response = await send_post(egress, f"http://localhost:{upstream.port}/a%2Fb/%2E%2E?c=%27")
    assert response.body == b"proxied"
    assert proxy.heads[0].startswith(b"POST %b/a%%2Fb/%%2E%%2E?c=%%27 " % upstream.url.encode())


async def test_address_policy_applies_with_a_proxy(start_egress, tls_server, proxy, expect_error):
    egress = await start_egress("", egress_proxy=proxy.url)
    for url in (tls_server.url, tls_server.server.url):
        assert (await expect_error(egress, url)).code == "address_refused"
    assert proxy.heads == []


async def test_next_address_is_tried_through_the_proxy(start_egress, tls_server, proxy, dns):
    dns.addresses = ["127.0.0.2", "127.0.0.1"]
    egress = await start_egress("127.0.0.0/8", egress_ca_file=tls_server.ca, egress_proxy=proxy.url)
    assert (await send_post(egress, tls_server.url)).status == 200
    assert len(proxy.heads) == 2


@pytest.mark.parametrize(("allow", "resolves"), [("", True), ("localhost", False)])
async def test_proxy_can_resolve_hostnames(start_egress, tls_server, proxy, dns, allow, resolves):
    egress = await start_egress(
        allow, egress_ca_file=tls_server.ca, egress_proxy=proxy.url, egress_proxy_resolves=resolves
    )
    await send_post(egress, tls_server.url)
    assert proxy.heads[0].startswith(b"CONNECT localhost:") and dns.queries == []


async def test_listed_host_is_reached_without_the_proxy(start_egress, proxy, upstream):
    await send_post(
        await start_egress(egress_proxy=proxy.url, egress_no_proxy="127.0.0.1"), upstream.url
    )
    assert (proxy.heads, len(upstream.requests)) == ([], 1)


async def test_failing_proxy_is_named(
    start_egress, tls_server, raw_server, dead_port, expect_error
):
    rejecting_proxy = await raw_server(b"HTTP/1.1 407 hidden\r\nContent-Length: 0\r\n\r\n")
    for url in (rejecting_proxy.url, f"http://user:hidden@127.0.0.1:{dead_port()}"):
        error = await expect_error(await start_egress(egress_proxy=url), tls_server.url)
        assert (error.code, error.sent) == ("unreachable", False) and "proxy" in error.message


async def test_proxy_that_closes_before_connect_is_sent_fails_immediately(
    start_egress, tls_server, raw_server, expect_error, monkeypatch
):
    loop = asyncio.get_running_loop()
    create_connection = loop.create_connection

    async def create_closed_connection(*arguments, **options):
        transport, connection = await create_connection(*arguments, **options)
        transport.abort()
        await asyncio.sleep(0)
        return transport, connection

    egress = await start_egress(egress_proxy=(await raw_server(b"")).url)
    monkeypatch.setattr(loop, "create_connection", create_closed_connection)
    error = await expect_error(egress, tls_server.url, timeout=3)
    assert (error.code, error.sent) == ("unreachable", False)
