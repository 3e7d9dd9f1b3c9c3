"""Stores a value of any size as several documents, since MongoDB limits one to 16 MiB."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypedDict

from pymongo.errors import DuplicateKeyError

from sidelane_runtime.mongo.database import (
    Collection,
    Document,
    iterate_documents,
    retry_transient_errors,
)

_DEFAULT_CHUNK_BYTES = 4 * 1024 * 1024


class ChunkDocument(TypedDict):
    """Each collection adds the fields that identify a chunk's value and position."""

    format: int
    data: bytes


class ChunkStore[Chunk: ChunkDocument]:
    def __init__(
        self, collection: Collection[Chunk], chunk_bytes: int = _DEFAULT_CHUNK_BYTES
    ) -> None:
        self.collection = collection
        self._chunk_bytes = chunk_bytes

    async def write_chunks(
        self, data: bytes, create_chunk: Callable[[int, bytes], Chunk], *, retry: bool = False
    ) -> None:
        """`create_chunk` receives each chunk's byte offset and data.

        With `retry`, transient errors are retried until the calling task is cancelled.
        """
        for offset in range(0, len(data), self._chunk_bytes):
            chunk = create_chunk(offset, data[offset : offset + self._chunk_bytes])
            if retry:
                # The driver adds `_id` to `chunk`, so a retry cannot store a second copy.
                with suppress(DuplicateKeyError):
                    await retry_transient_errors(partial(self.collection.insert_one, chunk))
            else:
                await self.collection.insert_one(chunk)

    async def stream_chunks(self, query: Document, offset_field: str) -> AsyncIterator[bytes]:
        async for chunk in iterate_documents(self.collection.find(query, sort=[(offset_field, 1)])):
            yield chunk["data"]

    async def read_chunks_by_id(self, chunk_ids: Sequence[str]) -> list[bytes] | None:
        """Return the data in the order of `chunk_ids`, or None if any chunk is missing."""
        chunks = []
        for chunk_id in chunk_ids:
            chunk = await self.collection.find_one({"_id": chunk_id})
            if chunk is None:
                return None
            chunks.append(chunk["data"])
        return chunks

    async def delete_chunks(self, query: Document) -> None:
        await self.collection.delete_many(query)
