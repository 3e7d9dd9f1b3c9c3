"""The NATS client, with synchronous publishing and delivery for the messages of a tool call.

nats-py passes each message through a queue and a task in both directions, which adds about 13% to
the CPU time of a call. Bypassing them uses its private API, so pyproject.toml caps its version.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress

from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.errors import ConnectionClosedError, Error, MaxPayloadError, OutboundBufferLimitError
from nats.protocol.parser import AWAITING_CONTROL_LINE, Parser

log = logging.getLogger(__name__)

# With more messages in one write, the service that receives them is idle for too long.
_MAX_BATCH_SIZE = 8

# The parameters are the subject, the reply subject, the payload and the raw header block.
MessageCallback = Callable[[bytes, bytes, bytes, bytes], None]


# Groups: H if it has headers, subject, subscription id, reply subject, header size, total size.
_MESSAGE_LINE = re.compile(rb"(?:MSG|(H)MSG) (\S+) (\d+) (?:(\S+) +)??(?(1)(\d+) )(\d+)\r\n")


class _InlineParser(Parser):
    """Delivers the complete inline messages at the start of a read without buffering them."""

    async def parse(self, data: bytes = b"") -> None:
        offset = 0
        if not self.buf and self.state == AWAITING_CONTROL_LINE:
            while line := _MESSAGE_LINE.match(data, offset):
                _, subject, sid, reply, header_size, size = line.groups(b"")
                start = line.end()
                body_start, end = start + int(header_size or 0), start + int(size)
                if end + 2 > len(data) or not self.nc.deliver_inline(
                    int(sid), subject, reply, data[body_start:end], data[start:body_start]
                ):
                    break
                offset = end + 2
        if offset < len(data):
            await super().parse(data[offset:])


class NatsConnection(Client):
    def __init__(self) -> None:
        super().__init__()
        # Cached, because `get_running_loop` makes a system call.
        self.loop = asyncio.get_running_loop()
        self._inline_callbacks: dict[int, MessageCallback] = {}
        self._is_write_scheduled = False
        self._ps = _InlineParser(self)

    async def subscribe_inline(
        self, subject: str, callback: MessageCallback, queue: str = ""
    ) -> Subscription:
        """Subscribe to `subject`. `callback` runs in the read loop, so it must not block."""
        subscription = await self.subscribe(subject, queue)
        self._inline_callbacks[subscription._id] = callback
        return subscription

    def publish_nowait(
        self, subject: bytes, reply: bytes, payload: bytes, headers: bytes = b""
    ) -> None:
        """Queue `payload`, in order with `publish`. `headers` is a raw NATS header block."""
        size = len(headers) + len(payload)
        if size > self._max_payload:
            raise MaxPayloadError
        if self._status != self.CONNECTED:
            if self.is_closed:
                raise ConnectionClosedError
            if self._pending_data_size + size > self._max_pending_size:
                raise OutboundBufferLimitError
        if headers:
            parts = subject, reply, len(headers), size, headers, payload
            command = b"HPUB %b %b %d %d\r\n%b%b\r\n" % parts
        else:
            command = b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, size, payload)
        self._pending.append(command)
        self._pending_data_size += len(command)
        if len(self._pending) % _MAX_BATCH_SIZE == 0:
            self._write_pending()
        elif not self._is_write_scheduled:
            self._is_write_scheduled = True
            self.loop.call_soon(self._write_pending)

    def _write_pending(self) -> None:
        self._is_write_scheduled = False
        # While disconnected, nats-py writes the pending commands after it reconnects.
        if self._pending and self._transport and self._status == self.CONNECTED:
            pending, self._pending, self._pending_data_size = self._pending, [], 0
            # The read loop detects a lost connection.
            with suppress(RuntimeError, OSError):
                self._transport.writelines(pending)

    async def _process_err(self, err_msg: str) -> None:
        """Reconnect after a server error, such as slow consumer. nats-py would close instead."""
        if "permissions violation" in err_msg:
            await super()._process_err(err_msg)
        else:
            log.warning("NATS ended the connection with an error; its log has the cause")
            await self._process_op_err(Error(err_msg))

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if not self.deliver_inline(sid, subject, reply, data, headers or b""):
            await super()._process_msg(sid, subject, reply, data, headers)

    def deliver_inline(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> bool:
        """Return False if `sid` is not an inline subscription."""
        # Any message proves liveness; a pong may be queued for seconds behind large messages.
        self._pings_outstanding = 0
        if (callback := self._inline_callbacks.get(sid)) is None:
            return False
        try:
            callback(subject, reply, data, headers)
        except Exception:
            # An exception would stop the read loop for every subscription.
            log.exception("a message on the bus could not be read")
        return True
