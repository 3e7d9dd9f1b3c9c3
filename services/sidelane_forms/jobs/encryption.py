"""Encryption of the fields of a job's document that contain its input."""

from typing import Final

from sidelane_forms.jobs.documents import JobDocument, StoredApproval
from sidelane_runtime.encryption.cipher import DocumentCipher
from sidelane_runtime.mongo.database import Document
from sidelane_validation.identity import DEFAULT_ORGANIZATION

_COLLECTION = "jobs"
_APPROVAL_FIELDS: Final = ("title", "message")


class JobCipher:
    def __init__(self, cipher: DocumentCipher) -> None:
        self._cipher = cipher

    async def encrypt_job(self, job: JobDocument) -> JobDocument:
        """Return a copy of `job` to store. A field that is already ciphertext is not changed."""
        encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
        job_id, encrypted = job["_id"], job.copy()
        encrypted["format"] = encryptor.format
        if isinstance(shown := job.get("shown"), str):
            encrypted["shown"] = encryptor.encrypt_text(shown, _COLLECTION, job_id, "shown")
        if encryptor.key and (text := job.get("kept", {}).get("plain")):
            ciphertext = encryptor.encrypt_text(text, _COLLECTION, job_id, "kept")
            encrypted["kept"] = {"encrypted": ciphertext}
        if approval := job.get("approval"):
            encrypted["approval"] = await self.encrypt_approval(job_id, approval)
        return encrypted

    async def encrypt_stored_job(self, job: JobDocument) -> Document:
        """Return the fields of `job` that a migration replaces."""
        encrypted: Document = dict(await self.encrypt_job(job))
        return {name: value for name, value in encrypted.items() if value != job.get(name)}

    async def encrypt_approval(self, job_id: int, approval: StoredApproval) -> StoredApproval:
        encryptor = await self._cipher.get_encryptor(DEFAULT_ORGANIZATION)
        encrypted = approval.copy()
        for name in _APPROVAL_FIELDS:
            if isinstance(text := approval[name], str):
                encrypted[name] = encryptor.encrypt_text(text, _COLLECTION, job_id, name)
        return encrypted

    async def decrypt_approval(self, job: JobDocument) -> StoredApproval | None:
        if not (approval := job["approval"]):
            return None
        decrypted = approval.copy()
        for name in _APPROVAL_FIELDS:
            decrypted[name] = await self.decrypt_field(job["_id"], name, approval[name])
        return decrypted

    async def decrypt_field(self, job_id: int, name: str, value: str | bytes) -> str:
        context = _COLLECTION, job_id, name
        return await self._cipher.decrypt_text(DEFAULT_ORGANIZATION, value, *context)
