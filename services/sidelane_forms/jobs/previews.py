"""The hashes of the payloads that each caller was shown, shared by all replicas."""

from datetime import timedelta
from typing import NamedTuple

from sidelane_forms.engine.user_input import extract_user_input
from sidelane_forms.jobs.digests import compute_request_digest
from sidelane_forms.jobs.documents import PreviewChanges, PreviewDocument, StoredPreview
from sidelane_forms.jobs.submission import FormSubmission, select_form_variables
from sidelane_forms.redaction import mask_secret_keys
from sidelane_runtime.mongo.database import Collection, Store, ensure_index, get_utc_now

_COLLECTION = "payload_previews"
_RETENTION = timedelta(days=1)
_MAX_INPUTS_PER_CALLER = 1000
_MAX_PREVIEWS_PER_INPUT = 16


class Preview(NamedTuple):
    payload_hash: str
    # What the form's expressions read as the current time, in Unix milliseconds.
    clock_ms: int | None


async def create_indexes(store: Store) -> None:
    await ensure_index(store.collection(_COLLECTION), [("caller", 1), ("shown_at", -1)])
    await store.ensure_ttl_index(_COLLECTION, "shown_at", _RETENTION.total_seconds())


async def record_preview(submission: FormSubmission, payload_hash: str) -> None:
    collection, caller = _get_collection(submission), submission.context.caller.principal
    preview: StoredPreview = {"payload_hash": payload_hash, "clock_ms": submission.clock_ms}
    result = await collection.update_one(
        {"_id": await _compute_input_digest(submission)},
        {
            "$set": PreviewChanges(format=1, caller=caller, shown_at=get_utc_now()),
            "$push": {"previews": {"$each": [preview], "$slice": -_MAX_PREVIEWS_PER_INPUT}},
        },
        upsert=True,
    )
    if result.upserted_id is None:
        return
    excess = await collection.find_one(
        {"caller": caller},
        {"_id": False, "shown_at": True},
        sort=[("shown_at", -1)],
        skip=_MAX_INPUTS_PER_CALLER,
    )
    if excess:
        await collection.delete_many({"caller": caller, "shown_at": {"$lte": excess["shown_at"]}})


async def find_preview(submission: FormSubmission, payload_hash: str | None) -> Preview | None:
    """Return the caller's latest preview of `submission`, filtered by `payload_hash` if set."""
    query = {"_id": await _compute_input_digest(submission)}
    document = await _get_collection(submission).find_one(query)
    for preview in reversed(document["previews"] if document else []):
        if payload_hash in (None, preview["payload_hash"]):
            # The driver returns an int subclass, which the sandbox cannot serialise.
            clock_ms = None if preview["clock_ms"] is None else int(preview["clock_ms"])
            return Preview(preview["payload_hash"], clock_ms)
    return None


def _get_collection(submission: FormSubmission) -> Collection[PreviewDocument]:
    return submission.context.forms.runtime.store.collection(_COLLECTION, PreviewDocument)


async def _compute_input_digest(submission: FormSubmission) -> str:
    context, form = submission.context, submission.form
    # A value that the form ignores must not change the digest.
    values = {
        name: value
        for name, value in submission.values.items()
        if name in form.fields and form.fields[name].accepts_input
    }
    redacted = mask_secret_keys(extract_user_input(form, values, keep_files=True).values)
    variables = (await select_form_variables(context, form)).reveal()
    scope = [context.caller.principal, form.name]
    return await compute_request_digest(context, [scope, values, variables], [scope, redacted, {}])
