"""The documents of `approvals` and `continuations`. Every key is a stored name."""

from datetime import datetime
from typing import Any, NotRequired, TypedDict

from sidelane_contracts.approvals import ApprovalStatus
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_validation.policy import Approver

FORMAT_VERSION = 1


class StoredActor(TypedDict):
    key: str | None
    user: str | None
    end_user: str | None


class ApprovalContent(TypedDict):
    """What a reviewer sees. It is stored encrypted, with secrets masked."""

    arguments: dict[str, Any]
    target_arguments: dict[str, Any] | None
    variables: dict[str, Any]


class ApprovalDocument(TypedDict):
    _id: str
    format: int
    org: str
    # "pending" and "approved" are not updated at `expires_at`: use `get_status`.
    status: ApprovalStatus
    approver: Approver
    # The keyed digest of everything that the approval is bound to.
    binding: str
    requested_by: StoredActor
    depth: int
    parent: str | None
    trace_id: str | None
    tool: str
    version: int
    # The name and version of the tool behind an alias.
    target: tuple[str, int] | None
    policies: list[str]
    message: str
    secret_names: list[str]
    # The variables whose values are bound, and their keyed digest.
    bound_names: list[str]
    variables_digest: str
    # The ciphertext of `ApprovalContent`. Lists do not read `large_content`.
    content: NotRequired[str]
    large_content: NotRequired[str]
    created_at: datetime
    expires_at: datetime
    # Until when an identical call finds this approval.
    active_until: datetime
    # Set when the approved call is paused. Only a call with this resume key can then use it.
    resume_key: NotRequired[str | None]
    # Identifies the call that last used it.
    use_id: NotRequired[str]
    decided_by: NotRequired[StoredActor]
    decided_at: NotRequired[datetime]
    reason: NotRequired[str]
    # Present while a gateway has to call the `notify` tools, or to resume runs after a decision.
    outbox_at: NotRequired[datetime]
    outbox_attempts: NotRequired[int]
    notify: list[str]


class ContinuationDocument(TypedDict):
    """The saved state of a script, workflow or agent call that is paused for an approval."""

    _id: str
    format: int
    org: str
    tool: str
    # The keyed digest of the paused call.
    call: str
    approval: str
    # Ciphertext.
    state: str
    # The conversation's mark when it was paused. The repeated call may be in another one.
    is_untrusted: bool
    is_claimed: bool
    expires_at: datetime


def get_status(approval: ApprovalDocument) -> ApprovalStatus:
    is_open = approval["status"] in ("pending", "approved")
    return "expired" if is_open and approval["expires_at"] <= get_utc_now() else approval["status"]
