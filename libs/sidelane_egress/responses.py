"""Egress responses. Their reprs omit headers and bodies."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache

from sidelane_core.memory_budget import FREE_BYTES, MemoryBudget
from sidelane_egress.compression import Decompressor, create_decompressor
from sidelane_egress.connection import ResponseReader
from sidelane_egress.errors import make_malformed_response_error, make_too_large_error
from sidelane_protocols.retry_after import parse_retry_after

_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE | re.ASCII)
# Deflate expands at most 1,032 times, so one part exceeds a reservation by at most 2 MiB.
_COMPRESSED_PART_BYTES = 2048
_NO_BYTES = memoryview(b"")


@lru_cache(maxsize=1024)
def _encode_header_names(names: tuple[str, ...]) -> tuple[bytes, ...]:
    return tuple(name.lower().encode() for name in names)


class ResponseHead:
    __slots__ = ("_content_type", "_headers", "_repeated_headers", "status")

    def __init__(self, response: ResponseReader) -> None:
        self.status = response.status
        self._headers, self._repeated_headers = response.headers, response.repeated_headers
        self._content_type = self._headers.get(b"content-type", b"").decode(errors="replace")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(status={self.status})"

    def get_header(self, name: str) -> str | None:
        """Return the first value of header `name` as UTF-8. Invalid bytes become U+FFFD."""
        value = self._headers.get(name.lower().encode())
        return None if value is None else value.strip().decode(errors="replace")

    def has_any_header(self, names: Iterable[str]) -> bool:
        return not self._headers.keys().isdisjoint(_encode_header_names(tuple(names)))

    def get_joined_header(self, name: str) -> str | None:
        """Return all values of header `name`, separated by commas, as RFC 9110 combines them."""
        if (first_value := self.get_header(name)) is None:
            return None
        key = name.lower().encode()
        values = (value for other_key, value in self._repeated_headers if other_key == key)
        return ", ".join([first_value, *(v.strip().decode(errors="replace") for v in values)])

    @property
    def retry_after(self) -> int | None:
        return parse_retry_after(self.get_header("Retry-After"), self.get_header("Date"))

    @property
    def headers(self) -> dict[str, str]:
        """The first value of each header, by its name in lower case."""
        names = (name.decode(errors="replace") for name in self._headers)
        return {name: self.get_header(name) or "" for name in names}

    @property
    def media_type(self) -> str:
        """In lower case and without parameters; empty if the response has no Content-Type."""
        return self._content_type.partition(";")[0].strip().lower()

    @property
    def charset(self) -> str | None:
        match = _CHARSET.search(self._content_type)
        return match[1].lower() if match else None


class EgressResponse(ResponseHead):
    __slots__ = ("body",)

    def __init__(self, response: ResponseReader, body: bytes) -> None:
        super().__init__(response)
        self.body = body


class BodyReader:
    """Reads a body incrementally, decompresses it and enforces the size limit and the budget."""

    __slots__ = ("_budget", "_compressed", "_decompressor", "_remaining_bytes", "_response")

    def __init__(self, response: ResponseReader, budget: MemoryBudget) -> None:
        self._response = response
        self._budget = budget
        self._remaining_bytes = response.limit
        encoding = response.headers.get(b"content-encoding")
        self._decompressor = create_decompressor(encoding) if encoding else None
        self._compressed = _NO_BYTES

    async def iterate_chunks(self) -> AsyncIterator[bytes]:
        """The budget applies to each line, which is what a consumer accumulates."""
        line_bytes = 0
        while (chunk := self._read_chunk()) is not None:
            if not chunk:
                await self._response.wait_for_data()
                continue
            line_bytes += len(chunk)
            if b"\n" in chunk:
                if line_bytes > FREE_BYTES:
                    self._budget.complete_message(line_bytes)
                line_bytes = 0
            elif line_bytes > FREE_BYTES:
                await self._budget.reserve_bytes(line_bytes)
            yield chunk

    async def read(self) -> bytes:
        """Read the remainder of the body."""
        chunks, size = [], 0
        try:
            while (chunk := self._read_chunk()) is not None:
                if not chunk:
                    await self._response.wait_for_data()
                    continue
                chunks.append(chunk)
                if (size := size + len(chunk)) > FREE_BYTES:
                    await self._budget.reserve_bytes(size)
        except Exception, asyncio.CancelledError:
            self._budget.discard_message()
            raise
        if size > FREE_BYTES:
            self._budget.complete_message(size)
        return b"".join(chunks)

    def _read_chunk(self) -> bytes | None:
        """Return the next bytes, which are empty if more must arrive first, or None at the end."""
        decompressor = self._decompressor
        chunk = self._decompress(decompressor) if decompressor else self._response.read_buffered()
        self._remaining_bytes -= len(chunk)
        if self._remaining_bytes < 0:
            raise make_too_large_error(self._response.limit)
        if chunk or not self._response.complete:
            return chunk
        if decompressor and decompressor.is_incomplete:
            raise make_malformed_response_error()
        return None

    def _decompress(self, decompressor: Decompressor) -> bytes:
        while True:
            self._compressed = self._compressed or memoryview(self._response.read_buffered())
            if not (part := bytes(self._compressed[:_COMPRESSED_PART_BYTES])):
                return b""
            self._compressed = self._compressed[_COMPRESSED_PART_BYTES:]
            if chunk := decompressor.decompress_chunk(part, self._remaining_bytes):
                return chunk


class StreamedResponse(ResponseHead):
    """The call's deadline and the result size limit apply to the entire body."""

    __slots__ = ("chunks", "read")

    def __init__(self, response: ResponseReader, budget: MemoryBudget) -> None:
        super().__init__(response)
        body = BodyReader(response, budget)
        self.chunks, self.read = body.iterate_chunks, body.read
