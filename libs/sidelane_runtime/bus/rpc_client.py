"""The client side of requests on the bus."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from time import monotonic

from nats.errors import Error as NatsError

from sidelane_contracts.base import Message, Subject
from sidelane_core.cooperative import LARGE_COPY_BYTES, pause_after_copy
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG
from sidelane_core.memory_budget import MemoryBudget
from sidelane_runtime.bus.channel import PART_BYTES, Channel, make_timeout_error
from sidelane_runtime.bus.channel_registry import ChannelRegistry, get_cancel_subject
from sidelane_runtime.bus.nats_connection import NatsConnection
from sidelane_runtime.bus.protocol_version import encode_headers
from sidelane_runtime.telemetry.tracing import get_current_traceparent

# A replica that is handling a request sends a heartbeat every two seconds.
_HEARTBEAT_TIMEOUT_SECONDS = 10


class RpcClient:
    def __init__(self, nats: NatsConnection, budget: MemoryBudget, inbox: str) -> None:
        self._nats = nats
        self._budget = budget
        self.channels = ChannelRegistry(nats, f"{inbox}.ask", self._handle_no_responders)

    async def send_request[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request, timeout: float
    ) -> Reply:
        channel = self.channels.open_channel(b"", timeout)
        try:
            if large_body := self._send_opening_frame(channel, subject, request, timeout):
                await channel.send_message(large_body)
            reply = await channel.receive_message(self._budget)
        except BaseException as error:
            self._abort_request(channel, subject.service, error)
            raise
        finally:
            del self.channels.by_inbox[channel.inbox]
        if not reply or (size := len(reply)) <= LARGE_COPY_BYTES:
            return subject.reply.from_wire(reply or b"")
        await pause_after_copy(size)
        message, reply = subject.reply.from_wire(reply), None
        await pause_after_copy(size)
        return message

    async def stream_replies[Request: Message, Reply: Message](
        self, subject: Subject[Request, Reply], request: Request, timeout: float
    ) -> AsyncGenerator[Reply]:
        channel = self.channels.open_channel(b"", timeout)
        try:
            if large_body := self._send_opening_frame(channel, subject, request, timeout):
                await channel.send_message(large_body)
            while (reply := await channel.receive_message(self._budget)) is not None:
                yield subject.reply.from_wire(reply)
        except BaseException as error:
            self._abort_request(channel, subject.service, error)
            raise
        finally:
            del self.channels.by_inbox[channel.inbox]

    def sweep_channels(self) -> None:
        now = monotonic()
        for channel in self.channels.by_inbox.values():
            if now > channel.deadline:
                channel.set_error(make_timeout_error())
            elif now > channel.last_seen_at + _HEARTBEAT_TIMEOUT_SECONDS:
                channel.set_error(_make_peer_lost_error())

    def _send_opening_frame[Request: Message, Reply: Message](
        self, channel: Channel, subject: Subject[Request, Reply], request: Request, timeout: float
    ) -> bytes | None:
        """Send the opening frame. Return the encoded `request` if it exceeds `PART_BYTES`."""
        # nats-py would buffer the request, and send it after the caller has timed out.
        if not self._nats.is_connected:
            raise ServiceError("unavailable", "The message bus cannot be reached.")
        body, headers = request.to_wire(), encode_headers(CURRENT_ORG.get())
        head = b"%d\n%b" % (timeout * 1000, (get_current_traceparent() or "").encode())
        if len(body) > PART_BYTES:
            channel.publish_frame(subject.name.encode(), b"O" + head, headers)
            return body
        channel.publish_frame(subject.name.encode(), b"Q%b\n%b" % (head, body), headers)
        return None

    def _abort_request(self, channel: Channel, service: str, error: BaseException) -> None:
        if not isinstance(error, GeneratorExit):
            self._budget.discard_message()
        if channel.error and error is channel.error and channel.error.code == "unavailable":
            message = f"The {service} service is not running."
            raise ServiceError("unavailable", message, retry_after=1) from None
        if not channel.has_received_error:
            with suppress(NatsError):
                self._nats.publish_nowait(get_cancel_subject(service).encode(), b"", channel.inbox)

    @staticmethod
    def _handle_no_responders(channel: Channel) -> None:
        channel.set_error(
            _make_peer_lost_error()
            if channel.peer
            else ServiceError("unavailable", "No responders.")
        )


def _make_peer_lost_error() -> ServiceError:
    return ServiceError("outcome_unknown", "The service stopped responding. The work may have run.")
