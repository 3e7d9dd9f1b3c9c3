"""Pauses a composite call whose nested call is held, and resumes it when the call is repeated.

    async with tools.continuations.open_call(call, timeout_seconds) as continuation:
        ...  # Start from `continuation.state`, which is None for a new call.
        return await continuation.pause_call(state, approval_id)

Nested calls use `continuation.get_caller`, so that each nested composite call finds its own state.
"""

import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json
from pymongo import IndexModel
from pymongo.errors import PyMongoError

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_core.single_flight import LazyValue
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.mongo.database import ensure_indexes, get_utc_now
from sidelane_runtime.records import Record
from sidelane_runtime.records.record import generate_id
from sidelane_tools.approvals.binding import hash_composite_call
from sidelane_tools.approvals.client import ApprovalClient
from sidelane_tools.approvals.documents import FORMAT_VERSION, ContinuationDocument, get_status
from sidelane_tools.approvals.errors import make_pending_error
from sidelane_tools.catalog import Catalog, CatalogSnapshot
from sidelane_tools.dependency_graph import traverse_dependencies
from sidelane_tools.policies.untrusted_marks import UntrustedMarks
from sidelane_tools.results import build_failure_result
from sidelane_validation.policy import ToolPolicy

log = logging.getLogger(__name__)

ENCRYPTION_CONTEXT = "continuations"
# Its ciphertext must fit in a MongoDB document.
MAX_STATE_BYTES = 10 * 2**20

_COLLECTION = "continuations"
# A suspended run may resume long after the decision, and must still find its nested calls' state.
_NESTED_RETENTION = timedelta(days=30)
_CLAIM_MARGIN = timedelta(seconds=10)


class Continuation:
    """One execution of a composite call. It keeps its `id` when it is paused and resumed."""

    def __init__(self, store: ContinuationStore, call: ToolCall) -> None:
        self._store = store
        self.call = call
        self.id = generate_id("cont")
        self.state: Any = None
        self.is_paused = False

    def get_caller(self, step: str) -> Caller:
        """Return the caller for the nested call `step`, which must be stable across a pause."""
        return self.call.caller.model_copy(update={"call_path": f"{self.id}/{step}"})

    async def pause_call(self, state: object, approval_id: str) -> ToolResult:
        """Save `state` and raise `approval_required`. Return a failure if it cannot be saved."""
        data = to_json(state)
        if state is None or len(data) > MAX_STATE_BYTES:
            code, cause = "too_large", f"its state exceeds {MAX_STATE_BYTES} bytes"
        else:
            try:
                error = await self._store.save_state(self, data, approval_id)
            except ServiceError, PyMongoError:
                # Nested calls may have run, so this must not be raised as a retryable error.
                log.warning("a paused call could not be stored", exc_info=True)
                code, cause = "outcome_unknown", "its state could not be stored"
            else:
                self.is_paused = True
                raise error
        message = f"One of its calls needs an approval, and it cannot be paused: {cause}."
        return build_failure_result(self.call.tool, code, message)


class ContinuationStore:
    def __init__(self, runtime: Runtime, catalog: Catalog, approvals: ApprovalClient) -> None:
        self._runtime = runtime
        self._catalog = catalog
        self._approvals = approvals
        self._marks = UntrustedMarks(runtime.store)
        self._documents = runtime.store.collection(_COLLECTION, ContinuationDocument)

    async def create_indexes(self) -> None:
        await ensure_indexes(self._documents, [IndexModel("call"), IndexModel(["org", "tool"])])
        await self._runtime.store.ensure_ttl_index(_COLLECTION, "expires_at", 0)

    @asynccontextmanager
    async def open_call(
        self, call: ToolCall, timeout_seconds: float
    ) -> AsyncIterator[Continuation]:
        """Resume the paused call that is identical to `call`, or else start a new execution.

        Raise `approval_required` while its approval is pending, and `conflict` while another
        request resumes it. A retryable `ServiceError` from the block must mean that nothing ran.
        """
        # A replica that lacks a new policy would drop the variables that it reads, and nested
        # calls would then be evaluated without them.
        await self._runtime.registry.sync_if_behind()
        continuation = Continuation(self, call)
        claimed = await self._claim_paused_call(call, timeout_seconds)
        if claimed is None:
            if call.must_resume:
                message = (
                    f"The approved call of {call.tool} has partly run, and can no longer continue."
                    " Starting it again needs a new approval."
                )
                raise ServiceError("policy_denied", message)
            yield continuation
            return
        continuation.id, has_run = claimed["_id"], False
        try:
            ciphertexts = {continuation.id: claimed["state"]}
            opened = await self._runtime.vault.open_secrets(
                call.caller.org, ENCRYPTION_CONTEXT, ciphertexts
            )
            if claimed["is_untrusted"]:
                await self._marks.mark_caller(call.caller)
            continuation.state, has_run = from_json(opened[continuation.id].reveal()), True
            yield continuation
        except ServiceError as error:
            has_run = has_run and not error.is_retryable
            raise
        finally:
            # If this write fails, the claim expires with the document.
            with suppress(PyMongoError):
                if not has_run:
                    await self._documents.replace_one({"_id": claimed["_id"]}, claimed)
                elif not continuation.is_paused:
                    await self._documents.delete_one({"_id": claimed["_id"]})

    async def save_state(
        self, continuation: Continuation, state: bytes, approval_id: str
    ) -> ServiceError:
        """Store `state`, and return the error that reports the pause."""
        call, org = continuation.call, continuation.call.caller.org
        approval = await self._approvals.repository.find_by_id(org, approval_id)
        if approval is None:
            raise ServiceError("not_found", "There is no such approval.")
        sealed = await self._runtime.vault.seal_secrets(
            org, ENCRYPTION_CONTEXT, {continuation.id: Secret(state.decode())}
        )
        # A decision extends the approval by one more `ttl`.
        retention = _NESTED_RETENTION if call.caller.call_path else self._approvals.ttl
        document = ContinuationDocument(
            _id=continuation.id,
            format=FORMAT_VERSION,
            org=org,
            tool=call.ref.id,
            call=await self._compute_digest(call),
            approval=approval_id,
            state=sealed[continuation.id],
            is_untrusted=await self._marks.is_untrusted(call.caller),
            is_claimed=False,
            expires_at=approval["expires_at"] + retention,
        )
        await self._documents.replace_one({"_id": continuation.id}, document, upsert=True)
        return make_pending_error(approval)

    async def list_organization_ids(self) -> list[str]:
        return await self._documents.distinct("org")

    async def delete_organization_continuations(self, org: str) -> None:
        await self._documents.delete_many({"org": org})

    async def _claim_paused_call(
        self, call: ToolCall, timeout_seconds: float
    ) -> ContinuationDocument | None:
        """Claim a paused call. Return its document as it was before the claim."""
        if not await self._may_be_paused(call):
            return None
        try:
            digest = await self._compute_digest(call)
        except ServiceError as error:
            if error.code != "no_encryption_key":
                raise
            return None
        # Identical calls that started concurrently each have a document.
        while paused := await self._documents.find_one(
            {"call": digest, "org": call.caller.org, "expires_at": {"$gt": get_utc_now()}},
            {"state": False},
            sort=[("is_claimed", 1), ("_id", 1)],
        ):
            if paused["is_claimed"]:
                message = f"Another request is resuming this call of {call.tool}."
                raise ServiceError("conflict", message)
            unclaimed = {"_id": paused["_id"], "approval": paused["approval"], "is_claimed": False}
            approval = await self._approvals.repository.find_by_id(
                paused["org"], paused["approval"]
            )
            if approval and get_status(approval) == "pending":
                raise make_pending_error(approval)
            if not call.caller.call_path and (not approval or get_status(approval) == "expired"):
                await self._documents.delete_one(unclaimed)
                continue
            expires_at = get_utc_now() + timedelta(seconds=timeout_seconds) + _CLAIM_MARGIN
            claimed: ContinuationDocument | None = await self._documents.find_one_and_update(
                unclaimed, {"$set": {"is_claimed": True, "expires_at": expires_at}}
            )
            if claimed:
                return claimed
        return None

    async def _may_be_paused(self, call: ToolCall) -> bool:
        """Return False, without a query for each call, if no policy can hold a nested call."""
        snapshot, key = self._catalog.get_snapshot(call.caller.org), (_COLLECTION, call.ref.id)
        find = partial(self._has_policy_or_document, snapshot, call.tool, call.ref.id)
        return await snapshot.get_or_compute(key, lambda: LazyValue(find)).get()

    async def _has_policy_or_document(
        self, snapshot: CatalogSnapshot, tool_name: str, declaration_id: str
    ) -> bool:
        policy_set = snapshot.policy_set
        if _has_approval_policy(policy_set.policies) and any(
            # What code or an agent can call depends on toolsets, which a snapshot does not track.
            node.tool is None
            or node.tool.kind == "agent"
            or _has_approval_policy(
                rule.policy for rule in policy_set.get_rules(node.name, node.tool.read_only)
            )
            for node in traverse_dependencies(
                snapshot, [tool_name], lambda tool, _: tool.kind != "agent"
            )
        ):
            return True
        # The policy that paused a call may have been deleted since.
        query = {"org": snapshot.org, "tool": declaration_id}
        return await self._documents.find_one(query, ["_id"]) is not None

    async def _compute_digest(self, call: ToolCall) -> str:
        org = call.caller.org
        call_hash = hash_composite_call(self._catalog.get_snapshot(org), call)
        return (await self._approvals.compute_digests(org, call=call_hash))["call"]


def _has_approval_policy(policies: Iterable[Record[ToolPolicy]]) -> bool:
    return any(policy.spec.effect == "require_approval" for policy in policies)
