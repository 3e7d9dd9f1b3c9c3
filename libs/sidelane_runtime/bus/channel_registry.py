"""The open channels of one process, which share a single inbox subscription."""

from collections.abc import Callable

from sidelane_runtime.bus.channel import Channel
from sidelane_runtime.bus.inboxes import Inboxes
from sidelane_runtime.bus.nats_connection import NatsConnection


class ChannelRegistry:
    def __init__(
        self, nats: NatsConnection, prefix: str, on_no_responders: Callable[[Channel], None]
    ) -> None:
        """`on_no_responders` is called with a channel whose frame had no subscriber."""
        self._nats = nats
        self.inboxes = Inboxes(nats, prefix, self._route_frame)
        self._on_no_responders = on_no_responders
        self.by_inbox: dict[bytes, Channel] = {}

    def open_channel(self, peer: bytes, timeout: float) -> Channel:
        inbox = self.inboxes.create_inbox()
        channel = self.by_inbox[inbox] = Channel(self._nats, inbox, peer, timeout)
        return channel

    def _route_frame(self, inbox: bytes, peer: bytes, frame: bytes, _headers: bytes) -> None:
        if channel := self.by_inbox.get(inbox):
            if frame:
                channel.deliver_frame(frame, peer)
            else:
                self._on_no_responders(channel)


def get_cancel_subject(service: str) -> str:
    """Return the subject to which all replicas of `service` subscribe for cancellations.

    A caller may not know which replica received its request.
    """
    return f"sidelane.cancel.{service}"
