"""A run's JSON values. Small ones are inline in its document; large ones are stored in chunks.

A ciphertext is bound to its run, and to its path in the document or its position in the chunks.
"""

import secrets
from collections.abc import Mapping
from datetime import timedelta

from sidelane_runs.documents import RunChunkDocument, RunDocument, ValueRef
from sidelane_runtime.encryption.cipher import DocumentCipher
from sidelane_runtime.encryption.migration import start_migration
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.chunk_store import ChunkStore
from sidelane_runtime.mongo.database import Document, Store, ensure_index, get_utc_now

_COLLECTION = "run_parts"
INLINE_BYTES = 32 * 1024

# Bounds the lifetime of chunks whose run was never inserted.
_MAX_RUN_DURATION = timedelta(days=30)


def encode_field_name(name: str) -> str:
    """Hex-encode `name`, which may contain the `.` and `$` that a MongoDB field name cannot."""
    return "_" + name.encode().hex()


# A query compares this value, so it is never encrypted.
_CANCELLABLE_PATH = f"shown.{encode_field_name('cancellable')}"


class RunValueStore:
    def __init__(self, store: Store, cipher: DocumentCipher) -> None:
        self._store, self._cipher = store, cipher
        self._chunks = ChunkStore(store.collection(_COLLECTION, RunChunkDocument))

    async def create_indexes(self) -> None:
        await ensure_index(self._chunks.collection, [("run", 1), ("whole", 1), ("n", 1)])

    async def set_retention(self, seconds: float) -> None:
        await self._store.ensure_ttl_index(_COLLECTION, "ended_at", seconds)

    async def store_value(
        self,
        org: str,
        run_id: str,
        path: str,
        data: bytes,
        *,
        max_inline_bytes: int = INLINE_BYTES,
        retry: bool = False,
    ) -> ValueRef:
        """Return `data` inline, or write chunks. Only those of `result` and `shown` persist."""
        if path == _CANCELLABLE_PATH:
            return data.decode()
        encryptor = await self._cipher.get_encryptor(org, retry=retry)
        if len(data) <= min(max_inline_bytes, INLINE_BYTES):
            return encryptor.encrypt_text(data.decode(), "runs", run_id, path)
        value_id = secrets.token_hex(8)

        def create_chunk(offset: int, chunk_data: bytes) -> RunChunkDocument:
            return {
                "format": encryptor.format,
                "run": run_id,
                "whole": value_id,
                "lasting": path.startswith(("result", "shown")),
                "ended_at": get_utc_now() + _MAX_RUN_DURATION,
                "n": offset,
                "data": encryptor.encrypt_bytes(chunk_data, _COLLECTION, run_id, value_id, offset),
            }

        await self._chunks.write_chunks(data, create_chunk, retry=retry)
        return [value_id]

    async def encrypt_suspension_fields(
        self, run: RunDocument, fields: Mapping[str, bytes]
    ) -> dict[str, str | bytes]:
        encryptor = await self._cipher.get_encryptor(run["org"], retry=True)
        return {
            name: encryptor.encrypt_text(data.decode(), "runs", run["_id"], f"suspension.{name}")
            for name, data in fields.items()
        }

    async def load_value(self, run: RunDocument, path: str, value_ref: ValueRef) -> bytes:
        org, run_id = run["org"], run["_id"]
        if not isinstance(value_ref, list):
            return await self._cipher.decrypt_bytes(org, value_ref, "runs", run_id, path)
        chunks, value_id, offset = [], value_ref[0], 0
        async for chunk in self._chunks.stream_chunks({"run": run_id, "whole": value_id}, "n"):
            context = _COLLECTION, run_id, value_id, offset
            chunks.append(await self._cipher.decrypt_bytes(org, chunk, *context))
            offset += len(chunks[-1])
        return b"".join(chunks) or b"null"

    async def load_named_values(
        self, run: RunDocument, group: str, fields: Mapping[str, ValueRef]
    ) -> dict[str, bytes]:
        return {
            bytes.fromhex(field[1:]).decode(): await self.load_value(run, f"{group}.{field}", ref)
            for field, ref in fields.items()
        }

    async def load_public_fields(self, run: RunDocument) -> dict[str, bytes]:
        fields = await self.load_named_values(run, "shown", run["shown"])
        for name, value_ref in (run["suspension"]["fields"] if "suspension" in run else {}).items():
            fields[name] = await self.load_value(run, f"suspension.{name}", value_ref)
        return fields

    def start_migrations(self, runtime: Runtime) -> None:
        """Encrypt stored plaintext. A run is migrated once it has ended, and no worker has it."""
        has_ended = {"ended_at": {"$exists": True}}
        start_migration(runtime, self._store.collection("runs"), self._encrypt_run, has_ended)
        start_migration(runtime, self._chunks.collection, self._encrypt_chunk)

    async def _encrypt_run(self, run: RunDocument) -> Document:
        encryptor = await self._cipher.get_encryptor(run["org"])

        def encrypt_value(path: str, value_ref: ValueRef) -> ValueRef:
            if isinstance(value_ref, str) and path != _CANCELLABLE_PATH:
                return encryptor.encrypt_text(value_ref, "runs", run["_id"], path)
            return value_ref

        changes: Document = {
            "shown": {
                name: encrypt_value(f"shown.{name}", ref) for name, ref in run["shown"].items()
            }
        }
        if "result" in run:
            changes["result"] = encrypt_value("result", run["result"])
        return changes

    async def _encrypt_chunk(self, chunk: RunChunkDocument) -> Document | None:
        run = await self._store.collection("runs").find_one({"_id": chunk["run"]}, ["org"])
        if run is None:
            return None
        encryptor = await self._cipher.get_encryptor(run["org"])
        context = _COLLECTION, chunk["run"], chunk["whole"], chunk["n"]
        return {"data": encryptor.encrypt_bytes(chunk["data"], *context)}

    async def delete_values(self, *run_ids: str) -> None:
        await self._chunks.delete_chunks({"run": {"$in": run_ids}})

    async def finalize_run(self, run_id: str) -> None:
        await self._chunks.delete_chunks({"run": run_id, "lasting": False})
        await self._chunks.collection.update_many(
            {"run": run_id}, {"$set": {"ended_at": get_utc_now()}}
        )
