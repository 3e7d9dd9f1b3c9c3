"""Which jobs a user may relaunch, and whether with changes."""

from sidelane_forms.context import RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.errors import FormError
from sidelane_forms.jobs.access import can_read_all_jobs, is_job_owner
from sidelane_forms.jobs.documents import JobDocument
from sidelane_forms.jobs.repository import OPEN_STATUSES
from sidelane_forms.jobs.submission import is_validation_enforced
from sidelane_forms.js_values import JsonObject


def get_relaunchable_form(context: RequestContext, job: JobDocument) -> Form:
    context.require_option("allowJobRelaunch", "Relaunching")
    if not (is_job_owner(context, job) or can_read_all_jobs(context)):
        raise FormError("access_denied", "You may relaunch only your own jobs.")
    if job["parent_id"]:
        raise FormError("invalid_request", f"This is a step. Relaunch job {job['parent_id']}.")
    form = context.get_form(job["form"])
    if form.spec.disable_relaunch or not form.spec.allow_relaunch:
        raise FormError("access_denied", f"The form '{form.name}' does not allow relaunching.")
    if job["status"] in OPEN_STATUSES:
        raise FormError("conflict", f"Job {job['_id']} has not ended yet.")
    return form


def can_replay(context: RequestContext, form: Form, added_vars: JsonObject) -> bool:
    """Return True if a relaunch without changes reuses the payload, and does not resolve `form`."""
    return "schedule" in added_vars or not is_validation_enforced(context, form)


async def describe_relaunch_options(context: RequestContext, job: JobDocument) -> JsonObject:
    """Return `may_relaunch` and `may_relaunch_with_changes`, without running any lookup."""
    denied = {"may_relaunch": False, "may_relaunch_with_changes": False}
    if not context.can_call_tool("relaunch_job"):
        return denied
    try:
        form = get_relaunchable_form(context, job)
    except FormError:
        return denied
    jobs = context.forms.jobs
    job_input = await jobs.load_input(await jobs.get_job(job["_id"], {"kept": True}))
    always_shows_password = any(
        field.type == "password" and not field.spec.dependencies for field in form.fields.values()
    )
    can_resolve = job_input.payload.values is not None and not always_shows_password
    return {
        "may_relaunch": can_resolve or can_replay(context, form, job_input.added_vars),
        "may_relaunch_with_changes": can_resolve and not form.spec.wizard,
    }
