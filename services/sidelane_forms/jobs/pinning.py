"""Resolves the payload of a launch, and verifies that it is the approved one."""

import re
from dataclasses import replace
from typing import NamedTuple

from sidelane_forms.definitions.form import Form
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.previews import Preview, find_preview
from sidelane_forms.jobs.submission import FormSubmission, hash_job_payload, require_payload_hash

_CLOCK_REFERENCE = re.compile(r"\b(?:Date|fnTime|now)\b")


class VerifiedPayload(NamedTuple):
    payload: JobPayload
    payload_hash: str
    # The clock value that reproduces `payload`. None if the form reads no clock.
    clock_ms: int | None


async def find_approved_preview(
    submission: FormSubmission, expected_hash: str | None
) -> Preview | None:
    """Return the preview that pins a launch: `expected_hash`, or else the caller's latest."""
    if expected_hash is None:
        is_exempt = submission.form.spec.allow_payload_change
        return None if is_exempt else await find_preview(submission, None)
    preview = (
        await find_preview(submission, expected_hash) if _reads_clock(submission.form) else None
    )
    return preview or Preview(expected_hash, None)


async def verify_payload(
    submission: FormSubmission, payload: JobPayload, approved: Preview | None
) -> VerifiedPayload:
    """Verify `payload`, which was resolved and validated at the current time, against `approved`.

    If they differ only by the clock value, return the approved payload.
    """
    context, form = submission.context, submission.form
    clock_ms = submission.clock_ms if _reads_clock(form) else None
    actual_hash = await hash_job_payload(context, form, payload)
    if approved and approved.payload_hash != actual_hash:
        if clock_ms is not None and approved.clock_ms is not None:
            clock_ms = approved.clock_ms
            payload = await replace(submission, clock_ms=clock_ms).build_payload()
            actual_hash = await hash_job_payload(context, form, payload)
        require_payload_hash(actual_hash, approved.payload_hash)
    return VerifiedPayload(payload, actual_hash, clock_ms)


def _reads_clock(form: Form) -> bool:
    """Return True if `form` may read the clock. A false positive costs one extra resolution."""
    for field in form.fields.values():
        scripts = filter(None, (field.expression, field.default_script, field.when))
        sources = [field.spec.jq, *(script.source for script in scripts)]
        if any(map(_CLOCK_REFERENCE.search, sources)):
            return True
        if field.subform and _reads_clock(field.subform):
            return True
    return False
