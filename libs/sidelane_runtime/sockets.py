"""Creates listening sockets."""

import socket

from sidelane_runtime.settings import StartupError


def create_listening_socket(
    host: str, port: int, backlog: int | None = None, reuse_port: bool = False
) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=backlog, reuse_port=reuse_port
        )
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise StartupError(f"Cannot listen on {host}:{port}: {cause}.") from None
