"""Copies a process's stderr to the runner's log, masked and rate-limited."""

import asyncio
import codecs
import logging
import time
from collections.abc import Iterable

from sidelane_core.masking import StreamMasker

log = logging.getLogger(__name__)

_CHUNK_BYTES = 16 * 1024
_MAX_BYTES_PER_SECOND = 4 * 1024 * 1024
_WINDOW_SECONDS = 60
_MAX_LINES_PER_WINDOW = 200
_MAX_LINE_LENGTH = 1000


class StderrLog:
    def __init__(self, server_name: str, secrets: Iterable[str]) -> None:
        self._server_name = server_name
        self._masker = StreamMasker(secrets)
        self._partial_line = ""
        self._line_count = 0
        self._window_end = 0.0

    async def copy_stream(self, stream: asyncio.StreamReader) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := await stream.read(_CHUNK_BYTES):
            # Masking precedes truncation, which could otherwise leave a part of a secret.
            self._write_text(self._masker.feed(decoder.decode(chunk)))
            await asyncio.sleep(len(chunk) / _MAX_BYTES_PER_SECOND)
        self._write_text(self._masker.flush() + "\n")

    def _write_text(self, text: str) -> None:
        *lines, partial_line = (self._partial_line + text).split("\n")
        self._partial_line = partial_line[:_MAX_LINE_LENGTH]
        if (now := time.monotonic()) >= self._window_end:
            self._window_end, self._line_count = now + _WINDOW_SECONDS, 0
        for line in filter(str.strip, lines):
            if self._line_count > _MAX_LINES_PER_WINDOW:
                return
            self._line_count += 1
            if self._line_count > _MAX_LINES_PER_WINDOW:
                line = f"(lines above {_MAX_LINES_PER_WINDOW} per minute are discarded)"
            log.info("%s stderr: %s", self._server_name, line[:_MAX_LINE_LENGTH].rstrip())
