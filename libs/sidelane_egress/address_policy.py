"""The policy for outbound addresses. It performs no DNS resolution or other I/O."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from yarl import URL

from sidelane_egress.errors import EgressError

Address = IPv4Address | IPv6Address

# Listed here because `is_global` differs between Python's patch releases.
_NON_PUBLIC_NETWORKS = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host services, reachable only from inside
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "2001::/23",  # protocol assignments, Teredo among them
        "2001:db8::/32",
        "2002::/16",  # 6to4
        "3fff::/20",
    )
)
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_ISATAP = (0x00005EFE, 0x02005EFE)
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\.*$", re.IGNORECASE)
_HOSTNAME_PATTERN = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*\.?")


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        # An IPv6-only network reaches every IPv4 server through this prefix.
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST or int(address) >> 32 & 0xFFFFFFFF in _ISATAP:
            return False
    return not any(address in network for network in _NON_PUBLIC_NETWORKS)


def parse_ip_literal(host: str) -> Address | None:
    """Return `host` as an IP address, or None if it is a hostname.

    Raises ValueError for forms such as `2130706433` and `0x7f.1`, on which parsers disagree.
    """
    return ip_address(host) if ":" in host or _ENDS_IN_NUMBER.search(host) else None


class HostList:
    """Comma-separated hosts, `host:port` pairs and CIDR blocks."""

    def __init__(self, entries: str) -> None:
        self._networks: list[IPv4Network | IPv6Network] = []
        self._hosts: set[tuple[str | Address, int | None]] = set()
        for number, entry in enumerate(entries.replace(",", " ").split(), 1):
            try:
                self._add_entry(entry)
            except ValueError:
                raise ValueError(
                    f"entry {number} must be a host, host:port or CIDR block, such as "
                    "api.internal, 10.0.0.5:8443 or 10.0.0.0/8, with no scheme, path or wildcard"
                ) from None

    def _add_entry(self, entry: str) -> None:
        if "/" in entry or (entry.count(":") > 1 and "[" not in entry):
            self._networks.append(ip_network(entry, strict=False))
            return
        url = URL(f"//{entry}")
        host = url.raw_host or ""
        address = parse_ip_literal(host)
        if set(entry) & set("@?#") or not (address or _HOSTNAME_PATTERN.fullmatch(host)):
            raise ValueError
        self._hosts.add((address or host.rstrip("."), url.explicit_port))

    def has_host(self, host: str | Address, port: int) -> bool:
        if isinstance(host, str):
            host = host.rstrip(".")
        elif any(host in network for network in self._networks):
            return True
        return (host, None) in self._hosts or (host, port) in self._hosts


class AddressPolicy:
    def __init__(self, allow: str) -> None:
        self.allow_list = HostList(allow)

    def check_host(self, host: str, port: int) -> Address | None:
        """Validate and return `host` if it is an IP literal. Return None for a hostname."""
        try:
            address = parse_ip_literal(host)
        except ValueError:
            pass
        else:
            return address and self.filter_addresses(host, port, [address])[0]
        raise _make_address_error(f"{host} is not an IP address in standard notation.")

    def filter_addresses(self, host: str, port: int, addresses: Sequence[Address]) -> list[Address]:
        """Return the permitted `addresses` of `host`. Raises `address_refused` if there is none."""
        if self.allow_list.has_host(host, port):
            return list(addresses)
        permitted = [
            address
            for address in addresses
            if is_public(address) or self.allow_list.has_host(address, port)
        ]
        if not permitted:
            raise _make_address_error(f"{host} (port {port}) is not a public address.")
        return permitted


def _make_address_error(reason: str) -> EgressError:
    rule = "Only public addresses and those listed in SIDELANE_EGRESS_ALLOW can be reached."
    return EgressError("address_refused", f"{reason} {rule}", sent=False)
