"""Server-sent events, parsed as bytes: only CR and LF end a line, never U+2028."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ServerSentEvent:
    event: str
    data: bytes = field(repr=False)
    id: str | None = field(default=None, repr=False)


class EventParser:
    """An incremental parser that runs in linear time, regardless of chunk boundaries."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._is_first_line = True
        self._is_after_cr = False
        self._event = ""
        self._data: list[bytes] = []
        self._id: str | None = None
        # Both are also set by a block without `data`, which dispatches no event.
        self.last_event_id: str | None = None
        self.retry_seconds: float | None = None

    def feed(self, chunk: bytes) -> list[ServerSentEvent]:
        if not chunk:
            return []
        # A CR ends its line immediately, so an LF at the start of the next chunk is skipped.
        if self._is_after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._is_after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        remainder = lines.pop() if lines and not chunk.endswith((b"\r", b"\n")) else b""
        if lines and self._partial_line:
            lines[0] = b"".join((self._partial_line, lines[0]))
            self._partial_line.clear()
        self._partial_line += remainder
        if lines and self._is_first_line:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._is_first_line = False
        return [event for line in lines if (event := self._parse_line(line))]

    def _parse_line(self, line: bytes) -> ServerSentEvent | None:
        if not line:
            name, data = self._event or "message", self._data
            self._event, self._data = "", []
            self.last_event_id = self._id
            return ServerSentEvent(name, b"\n".join(data), self._id) if data else None
        key, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if key == b"data":
            self._data.append(value)
        elif key == b"event":
            self._event = value.decode(errors="replace")
        elif key == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace") or None
        elif key == b"retry" and value.isdigit():
            self.retry_seconds = float(value) / 1000
        return None


async def read_events(
    chunks: AsyncIterable[bytes], parser: EventParser | None = None
) -> AsyncIterator[ServerSentEvent]:
    """Yield the events in `chunks`. An incomplete last event is dropped, as the standard says."""
    parser = parser or EventParser()
    async for chunk in chunks:
        for event in parser.feed(chunk):
            yield event
