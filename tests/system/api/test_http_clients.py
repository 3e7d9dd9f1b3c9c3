"""Requests as third-party HTTP clients send them."""

import json
import socket
import time
from http.client import HTTPResponse

import pytest

from tests.harness.api import STRING, build_object_schema, create_connector

_H2C_UPGRADE_HEADERS = (
    "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
)


def send_raw_request(connection, *writes):
    for data in writes:
        connection.sendall(data.encode())
        time.sleep(0.05)
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


@pytest.fixture
def connection(api):
    with socket.create_connection(
        (api.base_url.host, api.base_url.port), timeout=10
    ) as client_socket:
        yield client_socket


@pytest.mark.parametrize("in_one_write", [True, False])
def test_h2c_upgrade_header_does_not_drop_the_body(api, upstream, connection, in_one_write):
    create_connector(api, upstream.url, parameters=build_object_schema(status=STRING))
    for status in "open", "paid":
        body = json.dumps({"arguments": {"status": status}})
        head = (
            f"POST /tools/api__t/call HTTP/1.1\r\nHost: sidelane\r\n{_H2C_UPGRADE_HEADERS}"
            f"Authorization: Bearer {api.key}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writes = [head + body] if in_one_write else [head, body]
        assert send_raw_request(connection, *writes)[0] == 200
    assert [request.raw_path for request in upstream.requests] == ["/?status=open", "/?status=paid"]


def test_connect_method_is_rejected(connection):
    assert (
        send_raw_request(connection, "CONNECT sidelane:443 HTTP/1.1\r\nHost: sidelane\r\n\r\n")[0]
        == 400
    )
