"""Holds a call for the caller's confirmation because its request asks for that, not a policy."""

from contextvars import ContextVar

from sidelane_contracts.caller import Caller
from sidelane_runtime.lifecycle import Runtime
from sidelane_tools.catalog import Catalog
from sidelane_tools.policies.approval_gate import ApprovalGate
from sidelane_tools.prepared_call import PreparedCall

# Set around one call, to its caller. Nested calls have another `Caller` instance.
CONFIRMING_CALLER: ContextVar[Caller | None] = ContextVar("confirming_caller", default=None)


class ConfirmationInterceptor:
    def __init__(self, runtime: Runtime, catalog: Catalog) -> None:
        self._gate = ApprovalGate(runtime, catalog)

    async def check_call(self, call: PreparedCall) -> None:
        # An unaudited tool only starts the call that is confirmed. A policy's approval suffices.
        if CONFIRMING_CALLER.get() is call.caller and call.tool.is_audited and not call.is_approved:
            await self._gate.require_approval(call, ())
