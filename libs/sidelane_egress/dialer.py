"""Opens a connection to a checked address, directly or through the proxy."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Sequence

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from sidelane_core.fair_share import CURRENT_ORG, FairPacer
from sidelane_egress.address_policy import Address, AddressPolicy, HostList
from sidelane_egress.connection import HttpConnection
from sidelane_egress.errors import EgressError
from sidelane_egress.resolver import PolicyResolver
from sidelane_egress.settings import EgressSettings
from sidelane_egress.urls import Origin, build_basic_auth_header

_CONNECT_TIMEOUT_SECONDS = 10
# RFC 8305: the delay before the next address is tried in parallel.
_HAPPY_EYEBALLS_DELAY_SECONDS = 0.25
# A TLS handshake takes about 1 ms of CPU time.
_DIALS_PER_ITERATION = 2
_FILE_LIMIT_ERRNOS = (errno.EMFILE, errno.ENFILE)
_UNTRUSTED_CERTIFICATE_MESSAGE = (
    "The server's TLS certificate is expired, made for another name or not trusted. "
    "A private authority can be added with SIDELANE_EGRESS_CA_FILE."
)


class Dialer:
    def __init__(self, settings: EgressSettings) -> None:
        self._policy = AddressPolicy(settings.egress_allow)
        self._resolver = PolicyResolver(self._policy)
        self._proxy = URL(settings.egress_proxy) if settings.egress_proxy else None
        self._no_proxy = HostList(settings.egress_no_proxy)
        self._proxy_resolves = settings.egress_proxy_resolves
        self._pacer = FairPacer(_DIALS_PER_ITERATION)
        self._tls = ssl.create_default_context()
        self._tls.set_alpn_protocols(["http/1.1"])
        if settings.egress_ca_file:
            self._tls.load_verify_locations(settings.egress_ca_file)

    async def dial_origin(self, origin: Origin, timeout_seconds: float) -> HttpConnection:
        _, host, port = origin
        address = self._policy.check_host(host, port)
        proxy = None if self._no_proxy.has_host(address or host, port) else self._proxy
        try:
            async with asyncio.timeout(timeout_seconds) as dial_timeout:
                await self._pacer.wait_to_start(CURRENT_ORG.get())
                if proxy and (self._proxy_resolves or self._policy.allow_list.has_host(host, port)):
                    return await self._connect_via_proxy(proxy, origin, [host])
                # Only these addresses are dialled, so a second DNS lookup cannot change them.
                addresses = (
                    [address]
                    if address
                    else await self._resolver.resolve_permitted_addresses(host, port)
                )
                if proxy:
                    return await self._connect_via_proxy(proxy, origin, addresses)
                return await self._connect_directly(origin, addresses)
        except (OSError, ValueError) as error:
            egress_error = _make_connect_error(error, "proxy" if proxy else "server")
        if dial_timeout.expired():
            egress_error = EgressError("timeout", "No connection was made in time.", sent=False)
        raise egress_error

    async def _connect_directly(
        self, origin: Origin, addresses: Sequence[Address]
    ) -> HttpConnection:
        address_infos = [_build_address_info(address, origin.port) for address in addresses]
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            connected_socket = await start_connection(
                address_infos, happy_eyeballs_delay=_HAPPY_EYEBALLS_DELAY_SECONDS
            )
            _, connection = await asyncio.get_running_loop().create_connection(
                HttpConnection, sock=connected_socket
            )
            if origin.scheme == "https":
                await self._start_tls(connection, origin.host)
        return connection

    async def _start_tls(self, connection: HttpConnection, host: str) -> None:
        transport = connection.transport
        try:
            tls_transport = await asyncio.get_running_loop().start_tls(
                transport, connection, self._tls, server_hostname=host.rstrip(".")
            )
            connection.transport = tls_transport or transport
        finally:
            if connection.transport is transport:
                transport.abort()

    async def _connect_via_proxy(
        self, proxy: URL, origin: Origin, hosts: Sequence[Address | str]
    ) -> HttpConnection:
        authorization = build_basic_auth_header(proxy)
        header_block = f"Proxy-Authorization: {authorization}\r\n" if authorization else ""
        for host in hosts:
            name = f"[{host}]" if ":" in str(host) else host
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                # The operator configured the proxy, so the address policy does not apply to it.
                _, connection = await asyncio.get_running_loop().create_connection(
                    HttpConnection,
                    proxy.raw_host or "",
                    proxy.port or 0,
                    ssl=self._tls if proxy.scheme == "https" else None,
                )
            if origin.scheme == "http":
                port = "" if origin.port == 80 else f":{origin.port}"
                connection.target_prefix, connection.proxy_header_lines = (
                    f"http://{name}{port}",
                    header_block,
                )
                return connection
            status = await self._open_tunnel(
                connection, f"{name}:{origin.port}", header_block, origin.host
            )
            if status == 200:
                return connection
        status_suffix = f" with status {status}" if status else ""
        raise EgressError(
            "unreachable", f"The proxy refused the connection{status_suffix}.", sent=False
        )

    async def _open_tunnel(
        self, connection: HttpConnection, authority: str, header_block: str, host: str
    ) -> int:
        """Send CONNECT and return its status, or 0. Unless it is 200, `connection` is closed."""
        if not connection.is_open:
            return 0
        tcp_transport, header_block = connection.transport, f"Host: {authority}\r\n{header_block}"
        response = connection.send_request(
            "CONNECT", authority, header_block, None, _CONNECT_TIMEOUT_SECONDS, limit=0
        )
        try:
            while not response.status:
                await response.wait_for_data()
            connection.finish_request()
            if response.status == 200 and connection.is_open:
                await self._start_tls(connection, host)
            return response.status
        except EgressError:
            return 0
        finally:
            if connection.transport is tcp_transport:
                tcp_transport.abort()


def _build_address_info(address: Address, port: int) -> AddrInfoType:
    if address.version == 4:
        return socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(address), port)
    return socket.AF_INET6, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(address), port, 0, 0)


def _make_connect_error(error: Exception, peer: str) -> EgressError:
    """Map `error` to a fixed message, since a library's message may quote the proxy's URL."""
    if isinstance(error, ssl.CertificateError):
        return EgressError("tls", _UNTRUSTED_CERTIFICATE_MESSAGE, sent=False)
    if isinstance(error, ssl.SSLError):
        return EgressError("tls", "The TLS handshake with the server failed.", sent=False)
    if isinstance(error, OSError) and error.errno in _FILE_LIMIT_ERRNOS:
        return EgressError("overloaded", "Sidelane has too many open connections.", sent=False)
    return EgressError("unreachable", f"No connection to the {peer} could be made.", sent=False)
