"""The held and resumed calls of one turn."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_tools.approvals.client import ApprovalClient
from sidelane_tools.approvals.errors import get_pending_approval_id, make_replay_error
from sidelane_turns.approvals.call_ids import HeldCallId
from sidelane_turns.conversation import ModelToolCall


class HeldCall(NamedTuple):
    # With the id that the model gave it.
    call: ModelToolCall
    approval_id: str
    approver: str


@dataclass
class HeldCalls:
    # A call that waits for one of these pauses the turn. The model reads any other as an error.
    pausing_approvers: Collection[str] = ()
    # The tools for which the request's own `require_approval` asks for a confirmation.
    confirmed_tools: Collection[str] = ()
    pending: list[HeldCall] = field(default_factory=list)
    # The calls to make before the model is asked, and the approval of each by its id.
    resumed_calls: list[ModelToolCall] = field(default_factory=list)
    resumed_approval_ids: dict[str, str] = field(default_factory=dict)
    # Resumed calls that must not run, because an earlier request consumed their approval.
    replayed_ids: set[str] = field(default_factory=set)

    async def check_resumed_call(
        self, approvals: ApprovalClient, caller: Caller, call: ModelToolCall
    ) -> None:
        """Raise if `call` is a resumed call that was rejected, has expired or still waits."""
        if approval_id := self.resumed_approval_ids.get(call.id):
            if call.id in self.replayed_ids:
                raise make_replay_error(approval_id)
            await approvals.check_decision(caller, approval_id)

    def record_error(self, call: ModelToolCall, error: ServiceError) -> None:
        approval_id, approver = get_pending_approval_id(error), error.extensions.get("approver")
        if approval_id and approver and approver in self.pausing_approvers:
            held = HeldCallId.parse_id(call.id)
            original_call = replace(call, id=held.call_id) if held else call
            self.pending.append(HeldCall(original_call, approval_id, approver))

    def resume_call(self, call: ModelToolCall, approval_id: str) -> None:
        resumed_id = HeldCallId(approval_id, call.id).resumed_id
        self.resumed_calls.append(replace(call, id=resumed_id))
        self.resumed_approval_ids[resumed_id] = approval_id
