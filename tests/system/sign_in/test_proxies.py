"""A client cannot choose its throttling address by forging X-Forwarded-For."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from sidelane_gateway.auth.throttle import MAX_FAILURES_PER_USER_AT_ADDRESS
from tests.harness.forms import make_unique_name

FORGED_REQUESTS = {
    "same line": ("X-Forwarded-For: {forged}, {client}\r\n", ""),
    "earlier line": ("X-Forwarded-For: {forged}\r\nX-Forwarded-For: {client}\r\n", ""),
    "trailer": ("X-Forwarded-For: {client}\r\n", "X-Forwarded-For: {forged}\r\n"),
}


def post_wrong_password(stack, username, headers, trailers):
    url, body = urlsplit(stack.url), json.dumps({"username": username, "password": "wrong"})
    request = (
        f"POST /auth/session HTTP/1.1\r\nHost: {url.netloc}\r\nX-Sidelane-Console: 1\r\n"
        f"Transfer-Encoding: chunked\r\n{headers}\r\n{len(body):x}\r\n{body}\r\n0\r\n{trailers}\r\n"
    )
    with socket.create_connection((url.hostname, url.port), timeout=30) as connection:
        connection.sendall(request.encode())
        with connection.makefile("rb") as response:
            return int(response.readline().split()[1])


@pytest.mark.parametrize("position", FORGED_REQUESTS)
def test_forged_forwarded_address_does_not_bypass_throttling(stack, position):
    username, client = (
        make_unique_name("user"),
        f"192.0.2.{list(FORGED_REQUESTS).index(position) + 100}",
    )
    # The throttling window may roll over once during the test.
    for index in range(2 * MAX_FAILURES_PER_USER_AT_ADDRESS + 1):
        headers, trailers = (
            template.format(forged=f"198.51.100.{index}", client=client)
            for template in FORGED_REQUESTS[position]
        )
        if (status := post_wrong_password(stack, username, headers, trailers)) != 401:
            break
    assert status == 429
    assert post_wrong_password(stack, username, "X-Forwarded-For: 192.0.2.99\r\n", "") == 401
