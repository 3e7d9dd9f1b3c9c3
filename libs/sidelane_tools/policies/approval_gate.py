"""Decides whether a call that needs an approval may run, and requests the approval if not."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from pydantic_core import to_json
from pymongo.errors import PyMongoError

from sidelane_contracts.approvals import ApprovalRequested
from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import get_utc_now
from sidelane_runtime.records import Record
from sidelane_runtime.records.record import generate_id
from sidelane_runtime.telemetry.tracing import get_current_traceparent
from sidelane_tools.approvals.binding import (
    compute_resume_key,
    hash_approval_binding,
    hash_json,
    list_involved_tools,
    list_secret_names,
    select_bound_variables,
)
from sidelane_tools.approvals.client import ENCRYPTION_CONTEXT, ApprovalClient, get_actor
from sidelane_tools.approvals.content import build_content
from sidelane_tools.approvals.documents import FORMAT_VERSION, ApprovalContent, ApprovalDocument
from sidelane_tools.approvals.errors import make_pending_error, make_rejection_error
from sidelane_tools.call_relay import MCP_ROUND_KEY
from sidelane_tools.catalog import Catalog
from sidelane_tools.prepared_call import PreparedCall
from sidelane_validation.policy import Approver, ToolPolicy

# The entrance of a `notify` call. Only the gateway's outbox sets it.
NOTIFICATION_ENTRANCE = "notification"

_MAX_CONTENT_BYTES = 8 * 2**20
_MAX_LISTED_CONTENT_BYTES = 32 * 1024
# Once a rejection has been returned, an identical call gets it for this much longer.
_REJECTION_REPEAT_TIME = timedelta(minutes=10)


class ApprovalGate:
    def __init__(self, runtime: Runtime, catalog: Catalog) -> None:
        self._runtime = runtime
        self._catalog = catalog
        self._approvals = ApprovalClient(runtime)

    async def require_approval(
        self, call: PreparedCall, policies: Sequence[Record[ToolPolicy]], revision: str = ""
    ) -> None:
        """Consume the approval of `call`, or raise. `policies` matched it, sorted by name.

        Without `policies`, the caller's own user decides. `revision` is from `Tool.fetch_revision`.
        """
        # Holding a notification would request an approval, and so send another notification.
        if call.caller.entrance == NOTIFICATION_ENTRANCE:
            return
        org, repository = call.caller.org, self._approvals.repository
        snapshot = self._catalog.get_snapshot(org)
        binding_hash = hash_approval_binding(
            snapshot,
            call,
            list_involved_tools(snapshot, call),
            _select_approver(policies),
            revision,
        )
        try:
            binding = (await self._approvals.compute_digests(org, binding=binding_hash))["binding"]
        except ServiceError as error:
            if error.code != "no_encryption_key":
                raise
            message = f"{call.tool.name} needs an approval, which is stored encrypted."
            raise ServiceError(error.code, f"{message} {error.message}") from None
        resume_key = compute_resume_key(call)
        # An iteration repeats only if a concurrent identical call made the same write first.
        while True:
            approval = await repository.find_active(org, binding, resume_key)
            if approval is None:
                if approval := await self._request_approval(call, policies, binding):
                    raise make_pending_error(approval)
            elif approval["status"] == "pending":
                raise make_pending_error(approval)
            elif approval["status"] == "rejected":
                active_until = get_utc_now() + _REJECTION_REPEAT_TIME
                if approval["active_until"] > active_until:
                    await repository.limit_active_time(approval["_id"], active_until)
                raise make_rejection_error(approval)
            elif await self._consume_approval(call, approval["_id"], resume_key):
                call.is_approved = True
                call.must_resume = approval.get("resume_key") is not None
                if round_key := MCP_ROUND_KEY.get():
                    round_key.has_approval = True
                return

    async def _consume_approval(
        self, call: PreparedCall, approval_id: str, resume_key: str | None
    ) -> bool:
        repository, use_id = self._approvals.repository, generate_id("use")
        try:
            if not await repository.consume_approval(approval_id, resume_key, use_id):
                return False
        except PyMongoError:
            # `unavailable` would promise that the approval is still valid.
            message = "The database was lost. The tool did not run, but its approval may be used."
            raise ServiceError("outcome_unknown", message) from None
        call.rollbacks.append(partial(self._restore_approval, call, approval_id, use_id))
        return True

    async def _restore_approval(
        self, call: PreparedCall, approval_id: str, use_id: str, is_paused: bool
    ) -> None:
        # An identical new call would repeat the part of a paused call that has run.
        resume_key = compute_resume_key(call)
        if is_paused and resume_key is None:
            return
        changes = {"resume_key": resume_key} if is_paused else {}
        await self._approvals.repository.restore_approval(approval_id, use_id, changes)

    async def _request_approval(
        self, call: PreparedCall, policies: Sequence[Record[ToolPolicy]], binding: str
    ) -> ApprovalDocument | None:
        """Store a pending approval. Return None if a concurrent call stored one first."""
        caller, snapshot = call.caller, self._catalog.get_snapshot(call.caller.org)
        await self._check_pending_limits(caller)
        bound_variables = select_bound_variables(snapshot, caller, call.variables)
        digests = await self._approvals.compute_digests(
            caller.org, variables=hash_json(dict(bound_variables.reveal()))
        )
        created_at, traceparent = get_utc_now(), get_current_traceparent()
        approval = ApprovalDocument(
            _id=generate_id("apr"),
            format=FORMAT_VERSION,
            org=caller.org,
            status="pending",
            approver=_select_approver(policies),
            binding=binding,
            requested_by=get_actor(caller),
            depth=caller.depth,
            parent=caller.parent,
            trace_id=traceparent.split("-")[1] if traceparent else None,
            tool=call.tool.name,
            version=call.tool.ref.version,
            target=(call.target.name, call.target.ref.version) if call.delegates else None,
            policies=[policy.name for policy in policies],
            message=" ".join(dict.fromkeys(filter(None, (p.spec.message for p in policies)))),
            secret_names=sorted(list_secret_names(snapshot, call.variables)),
            bound_names=sorted(bound_variables.names),
            variables_digest=digests["variables"],
            created_at=created_at,
            expires_at=created_at + self._approvals.ttl,
            active_until=created_at + self._approvals.ttl,
            notify=sorted({policy.spec.notify for policy in policies if policy.spec.notify}),
        )
        if approval["notify"]:
            approval["outbox_at"] = created_at
        tools = list_involved_tools(snapshot, call)
        content = await build_content(self._runtime.bus, snapshot, call, tools)
        await self._encrypt_content(approval, content)
        if not await self._approvals.repository.insert_pending(approval):
            return None
        event = ApprovalRequested(
            key=caller.key,
            end_user=caller.end_user,
            approval=approval["_id"],
            tool=approval["tool"],
            approver=approval["approver"],
            policies=approval["policies"],
        )
        self._runtime.events.emit_event(caller.org, event)
        if approval["notify"]:
            await self._approvals.notify_outbox()
        return approval

    async def _encrypt_content(self, approval: ApprovalDocument, content: ApprovalContent) -> None:
        data, name = to_json(content), approval["_id"]
        if len(data) > _MAX_CONTENT_BYTES:
            message = f"A call that needs an approval may have at most {_MAX_CONTENT_BYTES} bytes."
            raise ServiceError("too_large", message, "arguments")
        ciphertexts = await self._runtime.vault.seal_secrets(
            approval["org"], ENCRYPTION_CONTEXT, {name: Secret(data.decode())}
        )
        if len(data) > _MAX_LISTED_CONTENT_BYTES:
            approval["large_content"] = ciphertexts[name]
        else:
            approval["content"] = ciphertexts[name]

    async def _check_pending_limits(self, caller: Caller) -> None:
        settings, repository = self._approvals.settings, self._approvals.repository
        for owner, limit, requester in (
            (
                "A caller",
                settings.max_pending_approvals,
                {"key": caller.key, "end_user": caller.end_user},
            ),
            ("An organisation", settings.max_pending_approvals_per_organization, {}),
        ):
            if await repository.count_pending(caller.org, limit, **requester) >= limit:
                message = f"{owner} may have at most {limit} pending approvals."
                raise ServiceError("rate_limited", message, retry_after=60)


def _select_approver(policies: Sequence[Record[ToolPolicy]]) -> Approver:
    """A caller's confirmation never satisfies a policy that requires a reviewer."""
    needs_reviewer = any(policy.spec.approver == "reviewer" for policy in policies)
    return "reviewer" if needs_reviewer else "caller"
