"""The errors of a held call. A model may read their messages."""

from sidelane_core.errors import ServiceError
from sidelane_tools.approvals.documents import ApprovalDocument


def make_pending_error(approval: ApprovalDocument) -> ServiceError:
    approval_id, approver = approval["_id"], approval["approver"]
    decider = "the user" if approver == "caller" else "a reviewer"
    message = (
        f"{approval['message']} {approval['tool']} has not run: {decider} must approve it "
        f"({approval_id}). After the approval, repeat the identical call."
    )
    extensions = {"approval_id": approval_id, "approver": approver}
    return ServiceError("approval_required", message.strip(), extensions=extensions)


def make_rejection_error(approval: ApprovalDocument) -> ServiceError:
    is_caller = approval.get("decided_by") == approval["requested_by"]
    decider = "The user" if is_caller else "A reviewer"
    message = f"{decider} rejected this call of {approval['tool']}."
    if reason := approval.get("reason"):
        message += f" Reason: {reason}"
    return ServiceError("policy_denied", message, extensions={"approval_id": approval["_id"]})


def make_expiry_error(approval_id: str) -> ServiceError:
    message = f"The approval {approval_id} expired, so the call that it held has not run."
    return ServiceError("policy_denied", message, extensions={"approval_id": approval_id})


def make_replay_error(approval_id: str) -> ServiceError:
    message = f"The approval {approval_id} has already been used, so the call was not repeated."
    return ServiceError("policy_denied", message, extensions={"approval_id": approval_id})


def get_pending_approval_id(error: ServiceError) -> str | None:
    """Return the id of the approval that `error` waits for, or None if it is another error."""
    return error.extensions.get("approval_id") if error.code == "approval_required" else None
