"""Resolves hostnames to the addresses that the address policy permits."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

from sidelane_egress.address_policy import Address, AddressPolicy
from sidelane_egress.errors import EgressError
from sidelane_egress.ttl_cache import TtlCache

_CACHE_TTL_SECONDS = 10
_MAX_CACHED_HOSTS = 1024
# Slow DNS lookups would exhaust the event loop's default executor.
_DNS_EXECUTOR = ThreadPoolExecutor(32, "dns")


async def resolve_host(host: str) -> list[Address]:
    address_infos = await asyncio.get_running_loop().run_in_executor(
        _DNS_EXECUTOR, socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM
    )
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in address_infos))


class PolicyResolver:
    def __init__(self, policy: AddressPolicy) -> None:
        self._policy = policy
        self._cache: TtlCache[list[Address]] = TtlCache(_MAX_CACHED_HOSTS)

    async def resolve_permitted_addresses(self, host: str, port: int) -> list[Address]:
        return self._policy.filter_addresses(
            host, port, await self._cache.get_or_load(host, lambda: _load_addresses(host))
        )


async def _load_addresses(host: str) -> tuple[list[Address], float]:
    try:
        return await resolve_host(host), _CACHE_TTL_SECONDS
    except OSError, ValueError:
        raise EgressError("unreachable", f"The name {host} was not found.", sent=False) from None
