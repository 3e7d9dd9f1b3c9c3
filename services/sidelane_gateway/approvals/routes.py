"""`/approvals`: tool calls that wait for a person's decision."""

from typing import Annotated

from fastapi import Query

from sidelane_contracts.approvals import (
    MAX_PENDING_COUNT,
    ApprovalCount,
    ApprovalFilter,
    ApprovalList,
    ApprovalView,
    ApproveRequest,
    RejectRequest,
)
from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_gateway.approvals.form_jobs import list_waiting_jobs, reject_job_id
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import GatewayDep, Reviewer
from sidelane_gateway.http.routing import JsonBody, create_router
from sidelane_tools.approvals.client import get_payload_hash, is_own_request
from sidelane_tools.approvals.documents import ApprovalContent, ApprovalDocument, get_status
from sidelane_validation.identity import Key

router = create_router(prefix="/approvals", tags=["approvals"])


@router.get("", operation_id="list_approvals")
async def list_approvals(
    gateway: GatewayDep, caller: Reviewer, filters: Annotated[ApprovalFilter, Query()]
) -> ApprovalList:
    """Newest first. The first page begins with the form jobs that wait for your decision."""
    approvals = gateway.tools.approvals
    documents = await approvals.repository.list_approvals(caller.org, filters, caller.end_user)
    page = documents[: filters.limit]
    views = await _build_views(gateway, caller, page)
    return ApprovalList(
        data=[*await list_waiting_jobs(gateway, caller, filters), *views],
        next_cursor=page[-1]["_id"] if len(documents) > len(page) else None,
    )


@router.get("/count", operation_id="count_approvals")
async def count_approvals(gateway: GatewayDep, caller: Reviewer) -> ApprovalCount:
    """Decrypts nothing, so it is cheap to poll. Form jobs are not counted."""
    requester = {"end_user": caller.end_user} if caller.end_user else {}
    repository = gateway.tools.approvals.repository
    return ApprovalCount(
        pending=await repository.count_pending(caller.org, MAX_PENDING_COUNT, **requester)
    )


@router.get("/{approval_id}", operation_id="read_approval")
async def read_approval(gateway: GatewayDep, caller: Reviewer, approval_id: str) -> ApprovalView:
    approval = await _get_approval(gateway, caller, approval_id)
    [view] = await _build_views(gateway, caller, [approval])
    return view


@router.post("/{approval_id}/approve", operation_id="approve_call")
async def approve_call(
    gateway: GatewayDep, caller: Reviewer, approval_id: str, body: JsonBody[ApproveRequest]
) -> ApprovalView:
    """Let the identical call run once. A run that waits for it resumes by itself."""
    approval = await _get_approval(gateway, caller, approval_id)
    if body.payload_hash != get_payload_hash(approval):
        message = "payload_hash is not that of this approval, so nothing was approved."
        raise ServiceError("conflict", message, "payload_hash")
    await gateway.tools.approvals.decide_as_reviewer(caller, approval, is_approved=True)
    return await read_approval(gateway, caller, approval_id)


@router.post("/{approval_id}/reject", operation_id="reject_call")
async def reject_call(
    gateway: GatewayDep, caller: Reviewer, approval_id: str, body: JsonBody[RejectRequest]
) -> ApprovalView:
    """Deny the call. Whoever repeats it, including a model, reads `reason`."""
    await gateway.tools.approvals.decide_as_reviewer(
        caller,
        await _get_approval(gateway, caller, approval_id),
        is_approved=False,
        reason=body.reason,
    )
    return await read_approval(gateway, caller, approval_id)


async def _get_approval(gateway: Gateway, caller: Caller, approval_id: str) -> ApprovalDocument:
    reject_job_id(approval_id)
    approval = await gateway.tools.approvals.get_approval(caller.org, approval_id)
    # A caller with an end user is confined to that end user, whatever its scopes.
    if caller.end_user not in (None, approval["requested_by"]["end_user"]):
        raise ServiceError("not_found", "There is no such approval.")
    return approval


async def _build_views(
    gateway: Gateway, caller: Caller, approvals: list[ApprovalDocument]
) -> list[ApprovalView]:
    contents = await gateway.tools.approvals.decrypt_contents(caller.org, approvals)
    key_names: dict[str | None, str] = {}
    for key_id in {approval["requested_by"]["key"] for approval in approvals}:
        if key_id and key_id.startswith(Key.id_prefix):
            key = await gateway.runtime.registry.find_record(Key, caller.org, key_id)
            key_names |= {key_id: key.name} if key else {}
    return [
        _build_view(
            caller,
            approval,
            contents.get(approval["_id"]),
            key_names.get(approval["requested_by"]["key"]),
        )
        for approval in approvals
    ]


def _build_view(
    caller: Caller,
    approval: ApprovalDocument,
    content: ApprovalContent | None,
    key_name: str | None,
) -> ApprovalView:
    target = approval["target"]
    return ApprovalView.model_validate(
        {
            **approval,
            "id": approval["_id"],
            "kind": "tool_call",
            "url": f"/approvals/{approval['_id']}",
            "status": get_status(approval),
            "key_name": key_name,
            "is_own_request": is_own_request(caller, approval),
            "arguments": content and content["arguments"],
            "variables": content and content["variables"],
            "secret_variables": approval["secret_names"],
            "target": target
            and {
                "tool": target[0],
                "version": target[1],
                "arguments": content and content["target_arguments"],
            },
            # A list does not give the hash of a payload that it does not show.
            "payload_hash": content and get_payload_hash(approval),
            "reason": approval.get("reason") or None,
        }
    )
