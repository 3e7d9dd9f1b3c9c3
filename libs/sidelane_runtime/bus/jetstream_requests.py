"""Requests to JetStream for each batch of events. One of nats-py costs as much as a tool call."""

import asyncio
from collections.abc import Iterable

from nats.js.errors import APIError, NoStreamResponseError
from pydantic_core import from_json

from sidelane_runtime.bus.inboxes import Inboxes
from sidelane_runtime.bus.nats_connection import NatsConnection


class JetStreamRequester:
    def __init__(self, nats: NatsConnection, inbox_prefix: str) -> None:
        self._nats = nats
        self.inboxes = Inboxes(nats, f"{inbox_prefix}.jetstream", self._handle_reply)
        self._replies: dict[bytes, asyncio.Future[bytes]] = {}

    async def store_message(
        self, subject: str, payload: bytes, message_id: str, timeout: float
    ) -> None:
        """Wait until a stream has stored `payload`. It ignores a repeated `message_id`."""
        headers = b"NATS/1.0\r\nNats-Msg-Id: %b\r\n\r\n" % message_id.encode()
        [reply] = await self.send_requests(subject, [payload], timeout, headers)
        if error := from_json(reply).get("error"):
            raise APIError.from_error(error)

    async def send_requests(
        self, subject: str, payloads: Iterable[bytes], timeout: float, headers: bytes = b""
    ) -> list[bytes]:
        """Send all `payloads` at once, and return their replies."""
        inboxes = []
        try:
            for payload in payloads:
                inboxes.append(inbox := self.inboxes.create_inbox())
                self._replies[inbox] = self._nats.loop.create_future()
                self._nats.publish_nowait(subject.encode(), inbox, payload, headers)
            async with asyncio.timeout(timeout):
                replies = [await self._replies[inbox] for inbox in inboxes]
        finally:
            for inbox in inboxes:
                del self._replies[inbox]
        # The server's status "no responders" has no body.
        if not all(replies):
            raise NoStreamResponseError
        return replies

    def _handle_reply(self, inbox: bytes, _reply: bytes, data: bytes, _headers: bytes) -> None:
        if (reply := self._replies.get(inbox)) and not reply.done():
            reply.set_result(data)
