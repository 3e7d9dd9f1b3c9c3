"""Like `upstream.py`, but `/MIN/MAX` is answered after a random delay of that many seconds.

Run as `slow_upstream PORT [PEM_FILE]`. With that certificate and key it serves TLS.
"""

import asyncio
import random
import ssl
import sys

import uvloop

from tests.benchmarks.upstream import HttpServerProtocol, encode_response


class SlowServerProtocol(HttpServerProtocol):
    def on_message_complete(self):
        delay_seconds = random.uniform(*map(float, self._target.split(b"/")[1:]))
        asyncio.get_running_loop().call_later(delay_seconds, self._send_response)

    def _send_response(self):
        if not self._transport.is_closing():
            self._transport.write(encode_response(b"{}"))


async def serve_delays(port, pem_file=None):
    context = None
    if pem_file:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem_file)
    server = await asyncio.get_running_loop().create_server(
        lambda: SlowServerProtocol(None, ()), "127.0.0.1", int(port), backlog=4096, ssl=context
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve_delays(*sys.argv[1:]))
