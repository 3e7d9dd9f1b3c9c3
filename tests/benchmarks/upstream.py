"""A low-CPU HTTP server, since it shares the cores with the system under test.

Run as `upstream PORT MODULE:FUNCTION [ARGUMENT...]`. The function takes the request's target,
its headers (names in lower case) and its body, all as bytes, and then the arguments. It returns
a JSON body as bytes, or a complete HTTP response from `encode_response`.
"""

import asyncio
import pkgutil
import sys

import httptools
import uvloop


def encode_response(body, status=200, content_type=b"application/json"):
    head = b"HTTP/1.1 %d -\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n"
    return head % (status, content_type, len(body)) + body


class HttpServerProtocol(asyncio.Protocol):
    def __init__(self, handler, arguments):
        self._handler, self._arguments = handler, arguments
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._target, self._headers, self._body = b"", {}, []

    def on_url(self, part):
        self._target += part

    def on_header(self, name, value):
        self._headers[name.lower()] = value

    def on_body(self, part):
        self._body.append(part)

    def on_message_complete(self):
        response = self._handler(
            self._target, self._headers, b"".join(self._body), *self._arguments
        )
        self._transport.write(
            response if response.startswith(b"HTTP/") else encode_response(response)
        )
        if not self._parser.should_keep_alive():
            self._transport.close()


async def serve_handler(port, function, *arguments):
    handler = pkgutil.resolve_name(function)
    server = await asyncio.get_running_loop().create_server(
        lambda: HttpServerProtocol(handler, arguments), "127.0.0.1", int(port), backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve_handler(*sys.argv[1:]))
