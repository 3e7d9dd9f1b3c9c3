"""Requests that share a connection share nothing else."""

import re
import socket
from urllib.parse import urlsplit


def test_pipelined_requests_have_separate_traces(stack, api):
    address = urlsplit(str(api.base_url))
    head = f"POST /tools/x/call HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {api.key}\r\n"
    requests = f"{head}\r\n{head}\r\n{head}Connection: close\r\n\r\n"
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(requests.encode())
        with connection.makefile("rb") as stream:
            responses = stream.read()
    assert len(set(re.findall(rb"x-trace-id: (\w+)", responses))) == 3
