"""One end of a framed, flow-controlled exchange between two processes.

A frame is a kind, a number, a newline and a body. The opening frame goes to a subject's queue
group; later frames are sent between the two inboxes. A message of any size is a sequence of
numbered frames, and a sender waits while `_WINDOW_BYTES` are unacknowledged.
The opening frame also has the header that protocol_version.py defines.

| kind | number             | body                                      |
|------|--------------------|-------------------------------------------|
| Q    | timeout in ms      | traceparent, newline, the whole request   |
| O    | timeout in ms      | traceparent; the request follows in parts |
| P, M | sequence number    | a part of a message; its last part        |
| E, Z | sequence number    | an error; the end of a stream             |
| A    | bytes read so far  | none. Also a heartbeat                    |
"""

import asyncio
from contextlib import suppress
from time import monotonic

from nats.errors import Error as NatsError
from pydantic_core import from_json, to_json

from sidelane_core.errors import ErrorDetail, ServiceError
from sidelane_core.memory_budget import FREE_BYTES, MemoryBudget
from sidelane_runtime.bus.nats_connection import NatsConnection

PART_BYTES = 128 * 1024
_WINDOW_BYTES = 4 * PART_BYTES
# Added to each frame's size, so that the window also limits the number of small frames.
_FRAME_OVERHEAD_BYTES = 1024


class Channel:
    # Class-level defaults: most channels carry one frame in each direction and never set them.
    error: ServiceError | None = None
    has_received_error = False
    _waiter: asyncio.Future[None] | None = None
    _send_sequence = _receive_sequence = 0
    _sent_bytes = _peer_read_bytes = _read_bytes = _acked_bytes = 0

    def __init__(self, nats: NatsConnection, inbox: bytes, peer: bytes, timeout: float) -> None:
        self._nats = nats
        self.inbox = inbox
        self.peer = peer
        self.last_seen_at = now = monotonic()
        self.deadline = now + timeout
        self._frames: list[bytes] = []

    def deliver_frame(self, frame: bytes, peer: bytes) -> None:
        self.peer, self.last_seen_at = peer, monotonic()
        if frame.startswith(b"A"):
            self._peer_read_bytes = int(frame[1:])
        else:
            self._frames.append(frame)
        self._wake_waiter()

    def set_error(self, error: ServiceError) -> None:
        self.error = self.error or error
        self._wake_waiter()

    def publish_frame(self, subject: bytes, frame: bytes, headers: bytes = b"") -> None:
        try:
            self._nats.publish_nowait(subject, self.inbox, frame, headers)
        except NatsError:
            raise ServiceError("unavailable", "The message bus cannot be reached.") from None

    async def send_message(self, message: bytes) -> None:
        for start in range(0, len(message) or 1, PART_BYTES):
            while not self.peer or self._sent_bytes - self._peer_read_bytes >= _WINDOW_BYTES:
                if self._frames:
                    # A reply before the end of the request can only be an error.
                    return
                await self._wait_for_frame()
            end = start + PART_BYTES
            self._send_frame(b"P" if end < len(message) else b"M", message[start:end])

    def send_error(self, error: ServiceError) -> None:
        # Without `path`: a replica of the previous release accepts only pairs.
        others = [(problem.field, problem.message) for problem in error.other_details]
        fields = error.code, error.message, error.field, others, error.retry_after
        self._send_frame(b"E", to_json((*fields, error.extensions) if error.extensions else fields))

    def send_end(self) -> None:
        self._send_frame(b"Z", b"")

    def send_ack(self) -> None:
        """Acknowledge the bytes read. Acks are cumulative, so a failure to send is ignored."""
        with suppress(ServiceError):
            self.publish_frame(self.peer, b"A%d\n" % self._read_bytes)
            self._acked_bytes = self._read_bytes

    async def receive_message(self, budget: MemoryBudget) -> bytes | None:
        """Return the next message, or None at the end of a stream."""
        parts, size = [], 0
        while True:
            while not self._frames:
                await self._wait_for_frame()
            head, _, body = self._frames.pop(0).partition(b"\n")
            kind = head[:1]
            if int(head[1:]) != self._receive_sequence:
                raise ServiceError("outcome_unknown", "Part of a message was lost on the bus.")
            if kind == b"E":
                self.has_received_error = True
                raise _decode_error(body)
            if kind == b"Z":
                return None
            self._receive_sequence += 1
            self._read_bytes += len(body) + _FRAME_OVERHEAD_BYTES
            if self._read_bytes - self._acked_bytes >= _WINDOW_BYTES // 2:
                self.send_ack()
            parts.append(body)
            if (size := size + len(body)) > FREE_BYTES:
                await self._reserve_bytes(budget, size)
                if kind == b"M":
                    budget.complete_message(size)
            if kind == b"M":
                return b"".join(parts)

    async def _reserve_bytes(self, budget: MemoryBudget, size: int) -> None:
        try:
            async with asyncio.timeout(self.deadline - monotonic()):
                await budget.reserve_bytes(size)
        except TimeoutError:
            raise make_timeout_error() from None

    def _send_frame(self, kind: bytes, body: bytes) -> None:
        frame = b"%b%d\n%b" % (kind, self._send_sequence, body)
        self._send_sequence += 1
        self._sent_bytes += len(body) + _FRAME_OVERHEAD_BYTES
        self.publish_frame(self.peer, frame)

    def _wait_for_frame(self) -> asyncio.Future[None]:
        if self.error:
            raise self.error
        self._waiter = self._nats.loop.create_future()
        return self._waiter

    def _wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def make_timeout_error() -> ServiceError:
    return ServiceError("timeout", "The service did not respond in time.")


def _decode_error(body: bytes) -> ServiceError:
    code, message, field, others, retry_after, *optional_fields = from_json(body)
    problems = [ErrorDetail(*other) for other in others]
    extensions = optional_fields[0] if optional_fields else None
    return ServiceError(
        code, message, field, other_details=problems, retry_after=retry_after, extensions=extensions
    )
