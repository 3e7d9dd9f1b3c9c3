"""Calls `notify` tools for a new approval, and resumes the runs that wait for a decided one.

The write that requests or decides an approval also marks it for this outbox, so a crash between
the write and its broadcast delays the work but does not lose it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from sidelane_contracts.approvals import APPROVAL_OUTBOX
from sidelane_contracts.base import Empty
from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.auth.login import get_sign_in_settings
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.run_views import get_run_client
from sidelane_tools.approvals.documents import ApprovalDocument, get_status
from sidelane_tools.policies.approval_gate import NOTIFICATION_ENTRANCE

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
_LEASE = timedelta(seconds=30)
_NOTIFY_TIMEOUT_SECONDS = 25
_MAX_NOTIFY_ATTEMPTS = 10


@asynccontextmanager
async def run_outbox(gateway: Gateway) -> AsyncIterator[None]:
    outbox, runtime = _Outbox(gateway), gateway.runtime
    await runtime.bus.subscribe_broadcast(APPROVAL_OUTBOX, outbox.handle_broadcast)
    runtime.tasks.spawn_periodic(_SWEEP_SECONDS, outbox.claim_entries)
    yield


class _Outbox:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._repository = gateway.tools.approvals.repository

    async def handle_broadcast(self, _: Empty) -> None:
        await self.claim_entries()

    async def claim_entries(self) -> None:
        while approval := await self._repository.claim_outbox_entry(_LEASE):
            # A slow notification must not delay the resumption of a run.
            self._gateway.runtime.tasks.spawn(self._deliver_entry(approval))

    async def _deliver_entry(self, approval: ApprovalDocument) -> None:
        if get_status(approval) == "pending":
            calls = [self._call_notify_tool(approval, tool) for tool in approval["notify"]]
            is_delivered = all(await asyncio.gather(*calls))
            if not is_delivered and approval["outbox_attempts"] < _MAX_NOTIFY_ATTEMPTS:
                return
        else:
            runs = await get_run_client(self._gateway)
            await runs.resume_waiting_runs(approval["org"], approval["_id"])
        await self._repository.complete_outbox_entry(approval)

    async def _call_notify_tool(self, approval: ApprovalDocument, name: str) -> bool:
        """Call the tool `name` with the fields that it declares. Return False if it failed."""
        tools, approval_id = self._gateway.tools, approval["_id"]
        # The requester's own key would lend its budget, variables and end user to the tool.
        caller = Caller(org=approval["org"], key=approval_id, entrance=NOTIFICATION_ENTRANCE)
        url = f"{get_sign_in_settings().public_url or ''}/console#/approvals/{approval_id}"
        fields = {
            "approval_id": approval_id,
            "tool": approval["tool"],
            "url": url,
            "text": f"A call of {approval['tool']} awaits approval: {url}",
        }
        try:
            tool = await tools.resolve_tool(caller, name, declared=True)
            arguments = {key: fields[key] for key in tool.parameters.names if key in fields}
            async with asyncio.timeout(_NOTIFY_TIMEOUT_SECONDS):
                result = await tools.invoke_tool(
                    caller, tool, arguments, Variables(), declared=True
                )
            error_code = result.error
        except ServiceError as error:
            error_code = error.code
        except TimeoutError:
            error_code = "timeout"
        if error_code:
            log.warning("%s did not deliver the approval %s: %s", name, approval_id, error_code)
            return False
        await self._repository.mark_notified(approval_id, name)
        return True
