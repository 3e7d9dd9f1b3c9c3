"""A job's output, stored in chunks that are indexed by offset."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from pymongo.errors import DuplicateKeyError, PyMongoError

from sidelane_core.errors import ServiceError
from sidelane_forms.jobs.documents import (
    JobOutputDocument,
)
from sidelane_forms.jobs.masking import OutputMasker
from sidelane_runtime.encryption.cipher import DocumentCipher
from sidelane_runtime.mongo.database import Document, Session, Store, iterate_documents
from sidelane_validation.identity import DEFAULT_ORGANIZATION

_COLLECTION = "job_output"
# All sizes and offsets count characters.
MAX_EXCERPT_CHARS = 1024 * 1024
_CHUNK_CHARS = 128 * 1024
_FLUSH_INTERVAL_SECONDS = 0.1
_CLOSE_TIMEOUT_SECONDS = 30
_TRUNCATION_NOTICE = "\n[Output truncated: it exceeded SIDELANE_MAX_JOB_OUTPUT_CHARS.]\n"


class OutputExcerpt(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class JobOutputStore:
    def __init__(self, store: Store, cipher: DocumentCipher) -> None:
        self.chunks = store.collection(_COLLECTION, JobOutputDocument)
        self._cipher = cipher

    async def read_tail(self, job_id: int, line_count: int | None = None) -> OutputExcerpt:
        """Return the last `line_count` lines, limited to the maximum size of an excerpt."""
        parts, char_count, newline_count, end = [], 0, 0, 0
        cursor = self.chunks.find({"job": job_id}, sort=[("end", -1)], batch_size=8)
        async with cursor:
            async for chunk in iterate_documents(cursor):
                parts.append(await self._decrypt_chunk(chunk))
                end = end or chunk["end"]
                char_count, newline_count = (
                    char_count + len(parts[-1]),
                    newline_count + parts[-1].count("\n"),
                )
                if char_count >= MAX_EXCERPT_CHARS or (
                    line_count is not None and newline_count > line_count
                ):
                    break
        text = "".join(reversed(parts))[-MAX_EXCERPT_CHARS:]
        if line_count is not None:
            text = get_last_lines(text, line_count)
        return OutputExcerpt(text, end - len(text))

    async def read_from_offset(self, job_id: int, offset: int) -> OutputExcerpt:
        query = {"job": job_id, "end": {"$gt": offset, "$lte": offset + MAX_EXCERPT_CHARS}}
        chunks = await self.chunks.find(query, sort=[("end", 1)]).to_list(None)
        text = "".join([await self._decrypt_chunk(chunk) for chunk in chunks])
        return OutputExcerpt(text[offset - chunks[-1]["end"] :] if chunks else "", offset)

    async def get_size(self, job_id: int, session: Session | None = None) -> int:
        last_chunk = await self.chunks.find_one(
            {"job": job_id}, ["end"], sort=[("end", -1)], session=session
        )
        return int(last_chunk["end"]) if last_chunk else 0

    async def append_line(self, job_id: int, line: str, session: Session | None = None) -> None:
        """Append a system `line`. No other writer may be active for `job_id`."""
        await self.insert_chunk(job_id, await self.get_size(job_id, session), f"{line}\n", session)

    async def insert_chunk(
        self, job_id: int, start: int, text: str, session: Session | None = None
    ) -> None:
        encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
        chunk_id = f"{job_id}:{start}"
        chunk: JobOutputDocument = {
            "_id": chunk_id,
            "format": encryptor.format,
            "job": job_id,
            "end": start + len(text),
            "text": encryptor.encrypt_text(text, _COLLECTION, chunk_id),
        }
        # An earlier insert that timed out may have succeeded.
        with suppress(DuplicateKeyError):
            await self.chunks.insert_one(chunk, session=session)

    async def encrypt_stored_chunk(self, chunk: Document) -> Document:
        encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
        return {"text": encryptor.encrypt_text(chunk["text"], _COLLECTION, chunk["_id"])}

    async def _decrypt_chunk(self, chunk: JobOutputDocument) -> str:
        context = _COLLECTION, chunk["_id"]
        return await self._cipher.decrypt_text(DEFAULT_ORGANIZATION, chunk["text"], *context)


def get_last_lines(text: str, line_count: int) -> str:
    head, *tail_lines = text.removesuffix("\n").rsplit("\n", line_count)
    return text[len(head) + 1 :] if len(tail_lines) == line_count else text


class JobOutputWriter:
    """Buffers and stores the output of a step's job and its parent, with backpressure."""

    def __init__(
        self,
        outputs: JobOutputStore,
        job_ids: Sequence[int],
        secrets: Collection[str],
        max_chars: int,
    ) -> None:
        self._outputs = outputs
        self._job_ids = job_ids
        self._masker = OutputMasker(secrets)
        self._remaining_chars = max_chars
        self._overflow = ""
        self._pending = ""
        self._closed = False
        self._flush_requested, self._buffer_drained = asyncio.Event(), asyncio.Event()

    async def __aenter__(self) -> Self:
        self._offsets = {job_id: await self._outputs.get_size(job_id) for job_id in self._job_ids}
        self._flush_task = asyncio.create_task(self._run_flush_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._buffer_text(self._masker.flush())
        if self._overflow:
            self._pending += _TRUNCATION_NOTICE + self._overflow
        self._closed = True
        self._flush_requested.set()
        await asyncio.wait_for(self._flush_task, _CLOSE_TIMEOUT_SECONDS)

    async def write(self, text: str) -> None:
        self._buffer_text(self._masker.feed(text))
        if len(self._pending) >= MAX_EXCERPT_CHARS:
            self._buffer_drained.clear()
            self._flush_requested.set()
            await self._buffer_drained.wait()

    def _buffer_text(self, text: str) -> None:
        accepted, excess = text[: self._remaining_chars], text[self._remaining_chars :]
        self._pending += accepted
        self._remaining_chars -= len(accepted)
        if excess:
            self._overflow = (self._overflow + excess)[-_CHUNK_CHARS:]

    async def _run_flush_loop(self) -> None:
        while self._pending or not self._closed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._flush_requested.wait(), _FLUSH_INTERVAL_SECONDS)
            self._flush_requested.clear()
            text, self._pending = self._pending, ""
            self._buffer_drained.set()
            for start in range(0, len(text), _CHUNK_CHARS):
                for job_id in self._job_ids:
                    await self._store_chunk(job_id, text[start : start + _CHUNK_CHARS])

    async def _store_chunk(self, job_id: int, text: str) -> None:
        """Store `text`, and retry so that a brief outage does not fail the playbook."""
        while True:
            try:
                await self._outputs.insert_chunk(job_id, self._offsets[job_id], text)
            except PyMongoError, ServiceError:
                await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
            else:
                self._offsets[job_id] += len(text)
                return
