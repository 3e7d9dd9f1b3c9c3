"""Determines the client address that sign-in attempts are counted against."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Network = IPv4Network | IPv6Network

_ADDRESS_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([\d.]+):\d+")


def get_client_address(peer: str, forwarded_for: str | None, proxies: Sequence[Network]) -> str:
    """Return `peer`, or the last entry of `forwarded_for` if `peer` is in `proxies`.

    A client can forge the earlier entries of `X-Forwarded-For`.
    """
    address = _parse_address(peer)
    if forwarded_for and any(address in network for network in proxies):
        with suppress(ValueError):
            address = _parse_address(forwarded_for.rpartition(",")[2].strip())
    if isinstance(address, IPv6Address):
        # One subscriber controls a whole /64 prefix.
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def _parse_address(text: str) -> IPv4Address | IPv6Address:
    with_port = _ADDRESS_WITH_PORT.fullmatch(text)
    address = ip_address(with_port[1] or with_port[2] if with_port else text)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
