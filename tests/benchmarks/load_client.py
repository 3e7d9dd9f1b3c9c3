"""A low-CPU client that opens all its connections at once, in a separate process.

Run as `load_client PORT REQUEST_FILE CONNECTIONS SECONDS once|repeat|unread`. Each connection
sends the raw HTTP request in the file, with `SERIAL` replaced by a unique number. With `repeat`, a
new connection follows each response. With `unread`, no response is read. It prints the number of
responses by status, as JSON.
"""

import asyncio
import contextlib
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import httptools
import uvloop

SERIAL = "{serial}"


class HttpClientProtocol(asyncio.Protocol):
    def __init__(self):
        self._parser = httptools.HttpResponseParser(self)
        self.status = asyncio.get_running_loop().create_future()

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_complete(self):
        if not self.status.done():
            self.status.set_result(self._parser.get_status_code())

    def connection_lost(self, error):
        if not self.status.done():
            self.status.set_result("closed")


async def send_load(port, request_file, connection_count, seconds, mode):
    head, separator, body = Path(request_file).read_bytes().partition(b"\r\n\r\n")
    status_counts, serials, loop = Counter(), itertools.count(), asyncio.get_running_loop()

    async def send_requests():
        while True:
            transport, client = await loop.create_connection(
                HttpClientProtocol, "127.0.0.1", int(port)
            )
            with contextlib.closing(transport):
                unique_head = head.replace(SERIAL.encode(), b"%d" % next(serials))
                transport.writelines([unique_head, separator, body])
                if mode == "unread":
                    # uvloop starts reading in a callback, which may still be pending.
                    await asyncio.sleep(0)
                    transport.pause_reading()
                status_counts.update([await client.status])
            if mode == "once":
                return

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(float(seconds)):
            await asyncio.gather(*(send_requests() for _ in range(int(connection_count))))
    print(json.dumps(status_counts))


if __name__ == "__main__":
    uvloop.run(send_load(*sys.argv[1:]))
