"""A job's duration, which excludes the time in which it waits for approval."""

from datetime import datetime, timedelta

from sidelane_forms.jobs.documents import JobDocument

_MILLISECOND = timedelta(milliseconds=1)


def get_waited_ms(job: JobDocument, until: datetime) -> int:
    """Return the time that `job` has waited for all of its approvals, up to `until`."""
    current_wait = until - (job.get("waiting_since") or until)
    return job.get("waited_ms", 0) + current_wait // _MILLISECOND


def get_duration_ms(job: JobDocument) -> int | None:
    """Return None if `job` has not ended, or ended before its first approval."""
    if job["end"] is None or job.get("waiting_since") == job["start"]:
        return None
    return max(0, (job["end"] - job["start"]) // _MILLISECOND - get_waited_ms(job, job["end"]))
