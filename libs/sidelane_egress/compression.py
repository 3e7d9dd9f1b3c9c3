"""Decompresses a response body, and detects truncated gzip data."""

import zlib
from contextlib import suppress

from sidelane_egress.errors import EgressError, make_malformed_response_error

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP_FIRST_BYTE = 0x1F


class Decompressor:
    def __init__(self, allows_raw_deflate: bool) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._may_be_raw_deflate = allows_raw_deflate
        self.is_incomplete = False

    def decompress_chunk(self, chunk: bytes, max_bytes: int) -> bytes:
        """Decompress `chunk`. Stops once the output exceeds `max_bytes`, to bound memory."""
        if chunk and self._may_be_raw_deflate:
            self._may_be_raw_deflate = False
            # Some servers omit the zlib wrapper that `deflate` requires.
            if chunk[0] != _GZIP_FIRST_BYTE and chunk[0] & 0x0F != zlib.DEFLATED:
                self._member = zlib.decompressobj(-zlib.MAX_WBITS)
        with suppress(zlib.error):
            return self._decompress_members(chunk, max_bytes)
        raise make_malformed_response_error()

    def _decompress_members(self, chunk: bytes, max_bytes: int) -> bytes:
        output_chunks = []
        while chunk and max_bytes >= 0:
            output_chunks.append(self._member.decompress(chunk, max_bytes + 1))
            max_bytes -= len(output_chunks[-1])
            chunk = self._member.unused_data
            self.is_incomplete = not self._member.eof
            # A gzip body may consist of several concatenated members.
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        return b"".join(output_chunks)


def create_decompressor(content_encoding: bytes) -> Decompressor | None:
    """Return a decompressor for `content_encoding`, or None if it names no compression."""
    codings = set(content_encoding.decode("latin-1").lower().replace(",", " ").split())
    if codings & {"br", "zstd", "compress"}:
        raise EgressError("broken_reply", "The response is compressed in a format other than gzip.")
    return Decompressor("deflate" in codings) if codings & {"gzip", "x-gzip", "deflate"} else None
