"""Uploaded files. They are stored in MongoDB, so that any replica can run their job."""

import asyncio
import re
import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from pathlib import Path

from sidelane_contracts.jobs import Upload
from sidelane_core.errors import ServiceError
from sidelane_forms.definitions.roles import User
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import (
    JobDocument,
    UploadChunkDocument,
    UploadDocument,
)
from sidelane_forms.jobs.ownership import is_document_owner
from sidelane_forms.js_values import JsonObject, JsonValue
from sidelane_runtime.encryption.migration import start_migration
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.chunk_store import ChunkStore
from sidelane_runtime.mongo.database import Document, ensure_index, get_utc_now
from sidelane_validation.identity import DEFAULT_ORGANIZATION

_FILES, _CHUNKS = "uploads", "upload_parts"
_UNUSED_RETENTION = timedelta(days=1)
_QUOTA_PERIOD = timedelta(days=1)
# So that the quota also bounds the number of files.
_MIN_COUNTED_BYTES = 64 * 1024


def get_placeholder_directory(upload_id: str) -> str:
    """Return a placeholder for the job's temporary directory, so the payload hash is stable."""
    return f"/uploads/{upload_id}"


class UploadStore:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._cipher, store = runtime, runtime.cipher, runtime.store
        self._files = store.collection(_FILES, UploadDocument)
        self._chunks = ChunkStore(store.collection(_CHUNKS, UploadChunkDocument))
        self._jobs = store.collection("jobs", JobDocument)

    async def create_indexes(self) -> None:
        await ensure_index(self._files, "keep_until")
        await ensure_index(self._files, ["account", "created_at"])
        await ensure_index(self._chunks.collection, ["upload", "start"])

    def start_migrations(self) -> None:
        """Encrypt the names and bytes that were stored in plaintext."""

        async def encrypt_name(document: Document) -> Document:
            encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
            return {"name": encryptor.encrypt_text(document["name"], _FILES, document["_id"])}

        async def encrypt_chunk(chunk: UploadChunkDocument) -> Document:
            encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
            context = _CHUNKS, chunk["upload"], chunk["start"]
            return {"data": encryptor.encrypt_bytes(chunk["data"], *context)}

        start_migration(self._runtime, self._files, encrypt_name)
        start_migration(self._runtime, self._chunks.collection, encrypt_chunk)

    async def store_upload(
        self, account: str, user: User, upload: Upload, quota_bytes: int
    ) -> JsonObject:
        upload_id, name = secrets.token_hex(16), re.split(r"[/\\]", upload.name)[-1][-255:]
        suffix = re.search(r"(\.[A-Za-z0-9]{1,10}){0,2}\Z", name)
        encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
        document: UploadDocument = {
            "_id": upload_id,
            "format": encryptor.format,
            "account": account,
            "user_id": user.id,
            "name": encryptor.encrypt_text(name, _FILES, upload_id),
            "filename": upload_id + (suffix[0] if suffix else ""),
            "media_type": upload.media_type[:255],
            "size": len(upload.data),
            "created_at": get_utc_now(),
            "keep_until": get_utc_now() + _UNUSED_RETENTION,
        }
        # Insert before the chunks, so that the sweep finds the chunks of an interrupted upload,
        # and so that concurrent uploads all count towards the quota.
        await self._files.insert_one(document)
        if await self._count_recent_bytes(account) > quota_bytes:
            await self._files.delete_one({"_id": upload_id})
            message = (
                f"A user may upload {quota_bytes} bytes a day (SIDELANE_UPLOAD_BYTES_PER_DAY)."
            )
            raise ServiceError("too_large", message)
        await self._chunks.write_chunks(
            upload.data,
            lambda offset, data: {
                "format": encryptor.format,
                "upload": upload_id,
                "start": offset,
                "data": encryptor.encrypt_bytes(data, _CHUNKS, upload_id, offset),
            },
        )
        return _serialize_upload(document, name)

    async def _count_recent_bytes(self, account: str) -> int:
        query = {"account": account, "created_at": {"$gt": get_utc_now() - _QUOTA_PERIOD}}
        documents = await self._files.find(query, ["size"]).to_list(None)
        return sum(max(document["size"], _MIN_COUNTED_BYTES) for document in documents)

    async def find_upload(
        self, value: JsonValue, account: str | None, user: User, inherited_ids: Collection[str]
    ) -> JsonObject | None:
        """Return the upload that `value` names, if `account` owns it or it is in `inherited_ids`.

        `value` is an upload's record or its `filename`.
        """
        filename = value.get("filename") if isinstance(value, dict) else value
        document = await self._files.find_one({"_id": str(filename).partition(".")[0]})
        if document is None:
            return None
        is_owner = document["account"] == account and is_document_owner(
            user, document.get("user_id"), document["created_at"]
        )
        if not (is_owner or document["_id"] in inherited_ids):
            return None
        name = await self._cipher.decrypt_text(
            DEFAULT_ORGANIZATION, document["name"], _FILES, document["_id"]
        )
        return _serialize_upload(document, name)

    async def extend_retention(self, upload_ids: list[str], until: datetime) -> None:
        if upload_ids:
            update = {"$max": {"keep_until": until + _UNUSED_RETENTION}}
            await self._files.update_many({"_id": {"$in": upload_ids}}, update)

    async def write_file(self, upload_id: str, directory: Path) -> None:
        document = await self._files.find_one({"_id": upload_id})
        if document is None:
            raise FormError("not_found", "A file that was uploaded for this job no longer exists.")
        with (directory / document["filename"]).open("wb") as file:
            offset = 0
            async for chunk in self._chunks.stream_chunks({"upload": upload_id}, "start"):
                data = await self._cipher.decrypt_bytes(
                    DEFAULT_ORGANIZATION, chunk, _CHUNKS, upload_id, offset
                )
                offset += await asyncio.to_thread(file.write, data)

    async def delete_unused(self) -> None:
        for upload_id in await self._files.distinct("_id", {"keep_until": {"$lt": get_utc_now()}}):
            if await self._jobs.find_one({"uploads": upload_id}, ["_id"]):
                await self.extend_retention([upload_id], get_utc_now())
            else:
                await self._chunks.delete_chunks({"upload": upload_id})
                await self._files.delete_one({"_id": upload_id})


def _serialize_upload(document: UploadDocument, name: str) -> JsonObject:
    return {
        "id": document["_id"],
        "fieldname": "file",
        "originalname": name,
        "encoding": "7bit",
        "mimetype": document["media_type"],
        "destination": get_placeholder_directory(document["_id"]),
        "filename": document["filename"],
        "path": f"{get_placeholder_directory(document['_id'])}/{document['filename']}",
        "size": document["size"],
    }
