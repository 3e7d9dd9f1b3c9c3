"""Stored jobs: named sets of a form's values, without passwords."""

from datetime import datetime
from functools import partial

from pydantic import Field
from pydantic_core import from_json, to_json
from pymongo.errors import DuplicateKeyError

from sidelane_contracts.forms_api.arguments import Arguments, Id, Name
from sidelane_forms.context import RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.engine.user_input import UserInputValues, extract_user_input
from sidelane_forms.errors import FormError, check_nesting_depth
from sidelane_forms.jobs.documents import StoredJobDocument
from sidelane_forms.jobs.ownership import build_owner_query, is_document_owner
from sidelane_forms.jobs.sequences import allocate_number
from sidelane_forms.js_values import JsonObject
from sidelane_runtime.encryption.cipher import DocumentCipher
from sidelane_runtime.encryption.migration import start_migration
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import Document, Store, ensure_index, get_utc_now
from sidelane_validation.identity import DEFAULT_ORGANIZATION

_COLLECTION = "stored_jobs"
_MAX_VALUES_BYTES = 2 * 1024 * 1024
_MAX_STORED_JOBS_PER_USER = 500


class StoredJobRef(Arguments):
    id: Id | None = None
    name: Name | None = Field(None, description="Among your own stored jobs for this form.")


async def create_indexes(store: Store) -> None:
    await ensure_index(store.collection(_COLLECTION), ["account", "form", "name"], unique=True)


def start_stored_job_migration(runtime: Runtime) -> None:
    """Encrypt the values that were stored in plaintext."""
    collection = runtime.store.collection(_COLLECTION)
    start_migration(runtime, collection, partial(_encrypt_values, runtime.cipher))


async def _encrypt_values(cipher: DocumentCipher, document: StoredJobDocument) -> Document:
    """Return the fields that replace those of `document`, whose `values` are plaintext."""
    encryptor, text = await cipher.get_encryptor(DEFAULT_ORGANIZATION), document["values"]
    assert isinstance(text, str)
    values = encryptor.encrypt_text(text, _COLLECTION, document["_id"])
    return {"format": encryptor.format, "values": values}


def is_stored_job_owner(context: RequestContext, document: StoredJobDocument) -> bool:
    return document["account"] == context.account and is_document_owner(
        context.user, document.get("user_id"), document["created_at"]
    )


class StoredJobs:
    def __init__(self, context: RequestContext) -> None:
        context.require_option("allowStoredJobs", "A stored job")
        self._context = context
        self._store = context.forms.runtime.store
        self._cipher = context.forms.runtime.cipher
        self._records = self._store.collection(_COLLECTION, StoredJobDocument)
        self._owner_query = {"account": context.account, **build_owner_query(context.user)}
        self.can_read_all = context.user.is_allowed("showSettings")

    async def list_jobs(self, form: str | None) -> list[StoredJobDocument]:
        query = {} if self.can_read_all else dict(self._owner_query)
        query |= {"form": form} if form else {}
        return await self._records.find(query, {"values": False}, sort=[("_id", 1)]).to_list(None)

    async def get_job(
        self, stored_job_id: int | None, form: str | None = None, name: str | None = None
    ) -> StoredJobDocument:
        """Return the stored job, with its `values` decrypted."""
        document = await self._find_job(stored_job_id, form, name)
        document["values"] = await self._cipher.decrypt_text(
            DEFAULT_ORGANIZATION, document["values"], _COLLECTION, document["_id"]
        )
        return document

    async def _find_job(
        self, stored_job_id: int | None, form: str | None = None, name: str | None = None
    ) -> StoredJobDocument:
        if (stored_job_id is None) == (name is None) or (name and not form):
            raise FormError("invalid_request", "Name a stored job by id, or by form and name.")
        name_query = {**self._owner_query, "form": form, "name": name}
        document: StoredJobDocument | None = await self._records.find_one(
            name_query if stored_job_id is None else {"_id": stored_job_id}
        )
        if document is None:
            raise FormError("not_found", "There is no such stored job.")
        if not (self.can_read_all or is_stored_job_owner(self._context, document)):
            raise FormError("access_denied", "This stored job is not one of yours.")
        return document

    async def save_job(
        self,
        form: Form,
        name: str,
        values: JsonObject,
        description: str,
        expires_at: datetime | None,
        existing: StoredJobDocument | None = None,
    ) -> tuple[StoredJobDocument, UserInputValues]:
        check_nesting_depth(values)
        user_input = extract_user_input(form, values, keep_files=False)
        text = to_json(user_input.values, inf_nan_mode="null")
        if len(text) > _MAX_VALUES_BYTES:
            raise FormError("invalid_request", "A stored job's values are limited to 2 MiB.")
        document = (existing or await self._create_document()) | {
            "form": form.name,
            "name": name,
            "description": description,
            "values": text.decode(),
            "expires_at": expires_at,
        }
        encrypted = {**document, **await _encrypt_values(self._cipher, document)}
        await self._release_name(form.name, name)
        try:
            await self._records.replace_one(
                {"_id": document["_id"]}, encrypted, upsert=existing is None
            )
        except DuplicateKeyError:
            raise FormError("conflict", "A stored job for this form has that name.") from None
        return document, user_input

    async def delete_job(self, stored_job_id: int) -> StoredJobDocument:
        document = await self._find_job(stored_job_id)
        await self._records.delete_one({"_id": stored_job_id})
        return document

    async def load_initial_values(
        self, form: Form, ref: StoredJobRef
    ) -> tuple[JsonObject, list[str]]:
        """Return the values of the stored job `ref` that `form` still has, and warnings."""
        document = await self.get_job(ref.id, form.name, ref.name)
        if not is_stored_job_owner(self._context, document):
            raise FormError("access_denied", "Only its owner can start from a stored job.")
        if document["form"] != form.name:
            raise FormError("invalid_request", f"That stored job is for '{document['form']}'.")
        values = from_json(document["values"])
        removed_fields = [name for name in values if name not in form.fields]
        warnings = [f"The form no longer has the stored field '{name}'." for name in removed_fields]
        if is_expired(document):
            warnings.append("The stored job has expired.")
        return {
            name: value for name, value in values.items() if name not in removed_fields
        }, warnings

    def is_usable(self, document: StoredJobDocument) -> bool:
        form = self._context.definitions.forms.get(document["form"])
        return bool(
            is_stored_job_owner(self._context, document)
            and form
            and self._context.can_use_form(form)
        )

    async def _release_name(self, form: str, name: str) -> None:
        """Move a deleted user's stored job of this name out of the account. Admins still see it."""
        account, user = self._context.account, self._context.user
        # The admin key shares its account with a user named `admin`, and neither is deleted.
        if user.username != "admin":
            query = {"account": account, "form": form, "name": name, "$nor": [self._owner_query]}
            await self._records.update_one(query, {"$set": {"account": f"deleted/{user.id}"}})

    async def _create_document(self) -> StoredJobDocument:
        if await self._records.count_documents(self._owner_query) >= _MAX_STORED_JOBS_PER_USER:
            message = f"A user may have {_MAX_STORED_JOBS_PER_USER} stored jobs. Delete one first."
            raise FormError("conflict", message)
        return {
            "_id": await allocate_number(self._store, _COLLECTION),
            "format": 1,
            "account": self._context.account,
            "user": self._context.user.username,
            "user_id": self._context.user.id,
            "created_at": get_utc_now(),
        }


def is_expired(document: StoredJobDocument) -> bool:
    return document["expires_at"] is not None and document["expires_at"] < get_utc_now()
