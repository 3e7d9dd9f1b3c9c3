"""Ports on loopback."""

import http.client
import random
import socket
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection binds a restarting server's port.
_PORT_RANGE = range(20000, 32000)


def check_port(port: int, host: str = LOOPBACK) -> None:
    """Raise OSError if `port` cannot be bound on `host`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))


def find_free_port(preferred: int | None = None) -> int:
    """Return a free port, `preferred` if possible, and reserve it until this process exits."""
    candidates = random.SystemRandom().sample(_PORT_RANGE, 200)
    for port in [preferred, *candidates]:
        if port is not None and try_reserve_port(port):
            return port
    raise OSError(f"No port is free on {LOOPBACK}")


def try_reserve_port(port: int) -> bool:
    """Return whether `port` is free, and exclude it from every process's later allocations.

    A server binds its port seconds later, and releases it during a restart. The UDP port with the
    same number serves as the lock.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as lock:
        try:
            lock.bind((LOOPBACK, port))
            check_port(port)
        except OSError:
            return False
        lock.detach()
    return True


def get_http_status(url: str) -> int | None:
    """Return the status of a GET of the local `url`, or None without a response."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=2)
    try:
        connection.request("GET", parts.path)
        return connection.getresponse().status
    except OSError, http.client.HTTPException:
        return None
    finally:
        connection.close()
