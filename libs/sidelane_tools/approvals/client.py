"""Reading and deciding approvals, from any service."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from pydantic_core import from_json

from sidelane_contracts.approvals import APPROVAL_OUTBOX, MAX_REASON_CHARS, ApprovalDecided
from sidelane_contracts.base import Empty
from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.masking.plain_values import build_value_masker
from sidelane_core.sensitive_values import Scalar, Secret, Variables
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import Document, get_utc_now
from sidelane_runtime.settings import load_settings
from sidelane_tools.approvals.binding import hash_json
from sidelane_tools.approvals.content_cache import ContentCache
from sidelane_tools.approvals.documents import (
    ApprovalContent,
    ApprovalDocument,
    StoredActor,
    get_status,
)
from sidelane_tools.approvals.errors import (
    make_expiry_error,
    make_pending_error,
    make_rejection_error,
)
from sidelane_tools.approvals.repository import ApprovalRepository
from sidelane_tools.approvals.settings import ApprovalSettings
from sidelane_validation.policy import Approver

# A ciphertext's name is the id of its approval.
ENCRYPTION_CONTEXT = "approvals"


class ConfirmationRequest(NamedTuple):
    """What the application's own user is asked to confirm. It contains no variable's value."""

    approval_id: str
    tool: str
    arguments: dict[str, Any]
    message: str


def get_actor(caller: Caller) -> StoredActor:
    return StoredActor(key=caller.key, user=caller.user, end_user=caller.end_user)


def get_payload_hash(approval: ApprovalDocument) -> str:
    """Derived from a keyed digest, so it cannot be used to test a guess of a value."""
    return hash_json([approval["_id"], approval["binding"]])


class ApprovalClient:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.settings = load_settings(ApprovalSettings)
        self.ttl = timedelta(seconds=self.settings.approval_ttl_seconds)
        self.repository = ApprovalRepository(runtime.store)
        self._content_cache = ContentCache()

    async def compute_digests(self, org: str, **hashes: str) -> dict[str, str]:
        secrets = {name: Secret(value) for name, value in hashes.items()}
        return await self._runtime.vault.digest_secrets(org, ENCRYPTION_CONTEXT, secrets)

    async def get_approval(self, org: str, approval_id: str) -> ApprovalDocument:
        approval = await self.repository.find_by_id(org, approval_id, with_content=True)
        if approval is None:
            raise ServiceError("not_found", "There is no such approval.")
        return approval

    async def decrypt_contents(
        self, org: str, approvals: Sequence[ApprovalDocument]
    ) -> dict[str, ApprovalContent]:
        """Return the content by id, for each of `approvals` that was read with its content."""
        ciphertexts = {
            approval["_id"]: ciphertext
            for approval in approvals
            if (ciphertext := approval.get("content") or approval.get("large_content"))
        }
        opened = {
            name: plaintext
            for name, ciphertext in ciphertexts.items()
            if (plaintext := self._content_cache.get_plaintext(org, name, ciphertext))
        }
        missing = {name: text for name, text in ciphertexts.items() if name not in opened}
        opened |= await self._runtime.vault.open_secrets(org, ENCRYPTION_CONTEXT, missing)
        for name, plaintext in opened.items():
            self._content_cache.put_plaintext(org, name, ciphertexts[name], plaintext)
        return {name: from_json(secret.reveal()) for name, secret in opened.items()}

    async def check_decision(self, caller: Caller, approval_id: str) -> None:
        """Raise unless the call of `caller` that waited for `approval_id` should be repeated.

        Repeating it unconditionally would run a rejected call whose policy no longer matches.
        The rejection of a nested call is raised to the composite tool that made it.
        """
        approval = await self.repository.find_by_id(caller.org, approval_id)
        if approval is None:
            raise make_expiry_error(approval_id)
        if approval["status"] == "rejected" and approval["depth"] == caller.depth:
            raise make_rejection_error(approval)
        if approval["status"] != "used" and approval["expires_at"] <= get_utc_now():
            raise make_expiry_error(approval_id)
        if approval["status"] == "pending":
            raise make_pending_error(approval)

    async def decide_as_reviewer(
        self, reviewer: Caller, approval: ApprovalDocument, *, is_approved: bool, reason: str = ""
    ) -> None:
        """Decide `approval`, which was read with its content. Repeating a decision is a no-op."""
        if is_approved and is_own_request(reviewer, approval):
            message = "This call is your own request, so another user must approve it."
            raise ServiceError("forbidden", message)
        if reason:
            content = (await self.decrypt_contents(reviewer.org, [approval]))[approval["_id"]]
            reason = _mask_reason(reason, content["variables"].items())
        if await self._save_decision(reviewer, "reviewer", approval, is_approved, reason):
            return
        current = await self.get_approval(reviewer.org, approval["_id"])
        status = get_status(current)
        if current.get("decided_by") != get_actor(reviewer) or status not in (
            ("approved", "used") if is_approved else ("rejected",)
        ):
            raise ServiceError("conflict", f"This approval is not pending: it is {status}.")

    async def decide_as_caller(
        self,
        caller: Caller,
        variables: Variables,
        approval_id: str,
        *,
        is_approved: bool,
        reason: str = "",
    ) -> bool:
        """Record the answer of the application's own user. Return False if it is a replay.

        Only an entry point may call this, with an answer from its client and never from a model.
        """
        approval = await self.repository.find_by_id(caller.org, approval_id)
        if not (approval and await self._can_confirm(caller, variables, approval)):
            message = "The approval does not exist, is for a reviewer, or belongs to another "
            raise ServiceError("invalid_request", message + "key, end user or set of variables.")
        reason = _mask_reason(reason, variables.reveal().items())
        await self._save_decision(caller, "caller", approval, is_approved, reason)
        return approval["status"] != "used"

    async def load_confirmation_request(
        self, org: str, approval_id: str, variables: Variables
    ) -> ConfirmationRequest:
        approval = await self.get_approval(org, approval_id)
        content = (await self.decrypt_contents(org, [approval]))[approval_id]
        arguments = content["arguments"]
        if approval["depth"]:
            # A script or workflow can pass a variable's value as an argument.
            arguments = build_value_masker(variables.reveal().items()).mask_json(arguments)
        return ConfirmationRequest(approval_id, approval["tool"], arguments, approval["message"])

    async def notify_outbox(self) -> None:
        await self._runtime.bus.publish_broadcast(APPROVAL_OUTBOX, Empty())

    async def _can_confirm(
        self, caller: Caller, variables: Variables, approval: ApprovalDocument
    ) -> bool:
        if approval["approver"] != "caller" or approval["requested_by"] != get_actor(caller):
            return False
        values = dict(variables.select_names(approval["bound_names"]).reveal())
        digests = await self.compute_digests(caller.org, variables=hash_json(values))
        return digests["variables"] == approval["variables_digest"]

    async def _save_decision(
        self,
        decider: Caller,
        role: Approver,
        approval: ApprovalDocument,
        is_approved: bool,
        reason: str,
    ) -> bool:
        events, decided_at = self._runtime.events, get_utc_now()
        await events.wait_until_writable()
        # A user who declines may ask for the same call again at once.
        is_declined = role == "caller" and not is_approved
        changes: Document = {
            "status": "approved" if is_approved else "rejected",
            "decided_by": get_actor(decider),
            "decided_at": decided_at,
            "reason": "" if is_approved else reason,
            "expires_at": decided_at + self.ttl,
            "active_until": decided_at if is_declined else decided_at + self.ttl,
        }
        # A decline also withdraws an approval that has not been used.
        statuses = ["pending", "approved"] if is_declined else ["pending"]
        if not await self.repository.save_decision(approval["_id"], changes, statuses):
            return False
        await self.notify_outbox()
        event = ApprovalDecided(
            key=decider.key,
            user=decider.user,
            approval=approval["_id"],
            tool=approval["tool"],
            end_user=approval["requested_by"]["end_user"],
            status=changes["status"],
            approver=role,
        )
        await events.emit_durably(decider.org, event)
        return True


def is_own_request(reviewer: Caller, approval: ApprovalDocument) -> bool:
    """Return True if `reviewer` has the requester's key, user or end user."""
    requester = approval["requested_by"]
    pairs = zip(
        (reviewer.key, reviewer.user, reviewer.end_user),
        (requester["key"], requester["user"], requester["end_user"]),
        strict=True,
    )
    return any(own is not None and own == requested for own, requested in pairs)


def _mask_reason(reason: str, variables: Iterable[tuple[str, Scalar]]) -> str:
    """Mask `variables` in `reason`, because a model reads it."""
    return reason and build_value_masker(variables).mask_text(reason)[:MAX_REASON_CHARS]
