"""The repository of job documents, and their status transitions.

approve ◄──► running ──► success, warning, failed, aborted, abandoned
   └──► rejected, aborted

A job that is pending approval has no run. Approving it queues a new one.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Unpack

from pydantic_core import from_json, to_json
from pymongo import IndexModel

from sidelane_contracts.jobs import JobAction, JobChanged, JobStatus
from sidelane_core.sensitive_values import Secret
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.documents import JobChanges, JobDocument, StoredJobInput
from sidelane_forms.jobs.encryption import JobCipher
from sidelane_forms.jobs.output import JobOutputStore
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.plan import JobPlan
from sidelane_forms.jobs.sequences import allocate_number
from sidelane_forms.js_values import JsonObject
from sidelane_runtime.encryption.migration import start_migration
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import (
    Document,
    Session,
    ensure_index,
    ensure_indexes,
    get_utc_now,
)
from sidelane_validation.identity import DEFAULT_ORGANIZATION

OPEN_STATUSES = ("running", "approve")
# A projection that excludes the potentially large fields.
SUMMARY_PROJECTION = {"kept": False, "shown": False}
# An input of this size fits in one document as ciphertext, together with its masked copy.
_MAX_INPUT_BYTES = 6 * 1024 * 1024
_INPUT_SECRET_NAME = "payload"


@dataclass(frozen=True, repr=False)
class JobInput:
    """The input needed to run or replay a job. The vault encrypts it if it contains a secret."""

    payload: JobPayload
    plan: JobPlan
    # The extravars that are not hashed, such as `ansibleforms_user`.
    added_vars: JsonObject


def encode_job_input(job_input: JobInput) -> StoredJobInput:
    payload = job_input.payload
    return {
        "payload": {
            "extravars": payload.extravars,
            "masked": payload.masked,
            "credentials": payload.credentials,
            "passwords": payload.passwords,
            "values": payload.values,
            "uploads": payload.uploads,
        },
        "plan": job_input.plan.model_dump(),
        "added": job_input.added_vars,
    }


def decode_job_input(document: StoredJobInput) -> JobInput:
    fields = document["payload"]
    payload = JobPayload(
        extravars=fields["extravars"],
        masked=fields["masked"],
        credentials=fields["credentials"],
        passwords=fields["passwords"],
        values=fields["values"],
        uploads=fields["uploads"],
    )
    return JobInput(payload, JobPlan.model_validate(document["plan"]), document["added"])


def get_encryption_context(job_id: int) -> str:
    """Return the encryption context that the ciphertexts of `job_id` are bound to."""
    return f"jobs/{job_id}"


class JobRepository:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.records = runtime.store.collection("jobs", JobDocument)
        self.outputs = JobOutputStore(runtime.store, runtime.cipher)
        self.cipher = JobCipher(runtime.cipher)

    def start_migrations(self) -> None:
        """Encrypt the jobs and output that were stored in plaintext."""
        start_migration(self._runtime, self.records, self.cipher.encrypt_stored_job)
        start_migration(self._runtime, self.outputs.chunks, self.outputs.encrypt_stored_chunk)

    async def create_indexes(self) -> None:
        compound_indexes = [
            IndexModel([field, "_id"]) for field in ("status", "account", "parent_id")
        ]
        single_field_indexes = [
            IndexModel(field) for field in ("end", "uploads", "fired_by", "deciders")
        ]
        single_field_indexes.append(IndexModel("requesters.user"))
        await ensure_indexes(self.records, compound_indexes + single_field_indexes)
        await ensure_index(self.outputs.chunks, ["job", "end"])

    async def create_document(self) -> JobDocument:
        return {
            "_id": await allocate_number(self._runtime.store, "jobs"),
            "format": 1,
            "status": "running",
            "start": get_utc_now(),
            "end": None,
            "step": None,
            "parent_id": None,
            "approval": None,
            "message": None,
            "run": None,
            "private_to": None,
            "begun": False,
            "deciders": [],
        }

    async def insert_job(self, job: JobDocument) -> None:
        await self.records.insert_one(await self.cipher.encrypt_job(job))

    async def get_job(self, job_id: int, fields: Document | None = None) -> JobDocument:
        job: JobDocument | None = await self.records.find_one({"_id": job_id}, fields)
        if job is None:
            raise FormError("not_found", f"There is no job {job_id}.")
        return job

    async def serialize_input(self, job_id: int, job_input: JobInput) -> dict[str, str]:
        text = to_json(encode_job_input(job_input), inf_nan_mode="null")
        if len(text) > _MAX_INPUT_BYTES:
            message = "A job's values and extravars are limited to about 2 MiB each. Upload a file."
            raise FormError("invalid_request", message)
        if not job_input.payload.has_secrets:
            return {"plain": text.decode()}
        secrets = {_INPUT_SECRET_NAME: Secret(text.decode())}
        return await self._runtime.vault.seal_secrets(
            DEFAULT_ORGANIZATION, get_encryption_context(job_id), secrets
        )

    async def load_input(self, job: JobDocument) -> JobInput:
        text = job["kept"].get("plain")
        if "encrypted" in job["kept"]:
            text = await self.cipher.decrypt_field(job["_id"], "kept", job["kept"]["encrypted"])
        elif text is None:
            owner = DEFAULT_ORGANIZATION, get_encryption_context(job["_id"])
            text = (await self._runtime.vault.open_secrets(*owner, job["kept"]))[
                _INPUT_SECRET_NAME
            ].reveal()
        return decode_job_input(from_json(text))

    async def update_job(
        self,
        job_id: int,
        precondition: Document,
        session: Session | None = None,
        **fields: Unpack[JobChanges],
    ) -> JobDocument | None:
        updated_job: JobDocument | None = await self.records.find_one_and_update(
            {"_id": job_id, **precondition}, {"$set": fields}, return_document=True, session=session
        )
        return updated_job

    async def end_job(
        self,
        job_id: int,
        status: JobStatus,
        message: str | None = None,
        precondition: Document | None = None,
    ) -> JobDocument | None:
        """End job `job_id` and clear its variables atomically. Return None if no job matched."""
        final_fields: JobChanges = {
            "status": status,
            "end": get_utc_now(),
            "message": message,
            "variables": {},
        }
        open_query = {"status": {"$in": OPEN_STATUSES}} | (precondition or {})

        async def write_final_state(session: Session) -> JobDocument | None:
            job = await self.update_job(job_id, open_query, session, **final_fields)
            # In the same transaction as the status, since readers stop polling an ended job.
            if job and message:
                await self.outputs.append_line(job_id, message, session)
            return job

        if message:
            # A transaction must not wait for the vault.
            await self._runtime.cipher.get_encryptor(DEFAULT_ORGANIZATION)
        job = await self._runtime.store.run_transaction(write_final_state)
        if job is None:
            return None
        self.publish_event(job, "end")
        for step_id in await self.records.distinct(
            "_id", {"parent_id": job_id, "status": "running"}
        ):
            await self.end_job(step_id, status, message)
        return job

    async def delete_jobs(self, job_ids: list[int]) -> None:
        job_ids = job_ids + await self.records.distinct("_id", {"parent_id": {"$in": job_ids}})
        await self.outputs.chunks.delete_many({"job": {"$in": job_ids}})
        await self.records.delete_many({"_id": {"$in": job_ids}})

    async def delete_ended_jobs(self, before: datetime) -> None:
        expired_query = {"end": {"$lt": before}, "parent_id": None}
        while expired_jobs := await self.records.find(expired_query, ["_id"], limit=100).to_list(
            None
        ):
            await self.delete_jobs([job["_id"] for job in expired_jobs])

    def publish_event(
        self, job: JobDocument, action: JobAction, user: str | None = None, key: str | None = None
    ) -> None:
        event = JobChanged(
            key=key or job["key"],
            end_user=job.get("end_user"),
            job=job["_id"],
            parent=job["parent_id"],
            form=job["form"],
            action=action,
            status=job["status"],
            user=user or job["user"],
            recipients=_select_recipients(job, action),
        )
        self._runtime.events.emit_event(DEFAULT_ORGANIZATION, event)


def _select_recipients(job: JobDocument, action: JobAction) -> list[str]:
    if action == "wait":
        return list(job["approval"]["notifications"]) if job["approval"] else []
    notifications = job["notifications"]
    triggers = notifications["onStatus"] if action == "end" else notifications["onEvent"]
    trigger = job["status"] if action == "end" else action
    # A subscription to `failed` includes `abandoned`.
    matching_triggers = {"any", trigger, "failed" if trigger == "abandoned" else trigger}
    return list(notifications["recipients"]) if matching_triggers.intersection(triggers) else []
