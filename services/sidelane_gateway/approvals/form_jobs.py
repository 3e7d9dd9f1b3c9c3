"""Form jobs in the list of approvals. The form's own roles decide them, under `/api/v2`."""

import re
from typing import Any

from sidelane_contracts.approvals import Actor, ApprovalFilter, ApprovalView
from sidelane_contracts.caller import Caller
from sidelane_contracts.forms import CALL_FORM_API, FormToolCall
from sidelane_contracts.forms_api.operations import API_PREFIX, LIST_APPROVALS
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.gateway import Gateway
from sidelane_validation.identity import DEFAULT_ORGANIZATION

_JOB_ID = re.compile(r"job_(\d{1,16})", re.ASCII)
_TIMEOUT_SECONDS = 10
_MAX_JOBS = 1000


async def list_waiting_jobs(
    gateway: Gateway, caller: Caller, filters: ApprovalFilter
) -> list[ApprovalView]:
    is_first_pending_page = filters.status in (None, "pending") and not filters.cursor
    if not (is_first_pending_page and caller.user and caller.org == DEFAULT_ORGANIZATION):
        return []
    call = FormToolCall(
        caller=caller,
        tool=LIST_APPROVALS.name,
        arguments={"records": _MAX_JOBS, "form": filters.tool},
        variables=Variables(),
    )
    try:
        result = await gateway.runtime.bus.request(CALL_FORM_API, call, _TIMEOUT_SECONDS)
    except ServiceError as error:
        # The forms service is optional, and this caller may have no access to it.
        if error.code != "unavailable" and error.status != 403:
            raise
        return []
    return [] if result.is_error else list(map(_build_view, result.get_value()["records"]))


def reject_job_id(approval_id: str) -> None:
    if match := _JOB_ID.fullmatch(approval_id):
        message = f"This is a form's job. Read and decide it at {API_PREFIX}/job/{match[1]}."
        raise ServiceError("not_found", message)


def _build_view(job: dict[str, Any]) -> ApprovalView:
    approval = job["approval"] or {}
    return ApprovalView(
        id=f"job_{job['id']}",
        kind="job",
        url=f"{API_PREFIX}/job/{job['id']}",
        status="pending",
        approver="reviewer",
        tool=job["form"],
        message="\n".join(filter(None, (approval.get("title"), approval.get("message")))),
        requested_by=Actor(key=None, user=", ".join(job["requested_by"]), end_user=None),
        created_at=job["start"],
    )
