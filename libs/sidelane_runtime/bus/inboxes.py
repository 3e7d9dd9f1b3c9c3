"""Unique reply subjects that share one subscription."""

import itertools
import secrets

from sidelane_runtime.bus.nats_connection import MessageCallback, NatsConnection


class Inboxes:
    def __init__(self, nats: NatsConnection, prefix: str, on_message: MessageCallback) -> None:
        self._nats = nats
        self._prefix = f"{prefix}.{secrets.token_hex(8)}.".encode()
        self._on_message = on_message
        self._inbox_ids = itertools.count()

    async def subscribe(self) -> None:
        await self._nats.subscribe_inline(f"{self._prefix.decode()}*", self._on_message)

    def create_inbox(self) -> bytes:
        return b"%b%d" % (self._prefix, next(self._inbox_ids))
