"""Suspends a run until one of the approvals that it waits for is decided."""

from collections.abc import Sequence
from typing import Any, NoReturn

from pydantic_core import from_json

from sidelane_contracts.caller import Caller
from sidelane_runs.models import RunRecord
from sidelane_runs.run_client import RunClient
from sidelane_runs.run_context import RunContext
from sidelane_runs.suspension import RunSuspendedError
from sidelane_runtime.mongo.database import get_utc_now, retry_transient_errors
from sidelane_tools.approvals.documents import ApprovalDocument, get_status
from sidelane_tools.policies.untrusted_marks import UntrustedMarks

_PUBLIC_FIELD = "approval_ids"
_UNTRUSTED_KEY = "untrusted"


async def suspend_for_approvals(
    context: RunContext[Any], approval_ids: Sequence[str], caller: Caller | None = None
) -> NoReturn:
    """Suspend the run until one of `approval_ids` is decided or expires. Save progress first.

    `caller` made the held calls. It defaults to the run's owner.
    """
    unique_ids = list(dict.fromkeys(approval_ids))

    async def list_pending() -> list[ApprovalDocument]:
        return await retry_transient_errors(
            lambda: _list_pending(context.runs, context.run.org, unique_ids)
        )

    async def is_any_decided() -> bool:
        return len(await list_pending()) < len(unique_ids)

    # The default conversation's mark may expire while the run waits with untrusted results.
    caller = caller or await context.get_caller()
    if await UntrustedMarks(context.runs.runtime.store).is_untrusted(caller):
        await context.save_progress({_UNTRUSTED_KEY: True})
    expiry_times = [approval["expires_at"] for approval in await list_pending()]
    raise RunSuspendedError(
        "awaiting_approval",
        min(expiry_times, default=get_utc_now()),
        wait_keys=unique_ids,
        is_ready=is_any_decided,
        public_fields={_PUBLIC_FIELD: unique_ids},
    )


async def check_resumed_call(context: RunContext[Any], caller: Caller, approval_id: str) -> None:
    """Raise unless the call that waited for `approval_id` should be repeated now."""
    await context.runs.tools.approvals.check_decision(caller, approval_id)
    if _UNTRUSTED_KEY in context.progress:
        await UntrustedMarks(context.runs.runtime.store).mark_caller(caller)


async def wait_for_end_or_approval(
    runs: RunClient, run: RunRecord, timeout_seconds: float
) -> tuple[RunRecord, ApprovalDocument | None]:
    """Wait for `run` to end. If it needs a decision first, return that pending approval too."""
    deadline = get_utc_now().timestamp() + timeout_seconds
    while True:
        remaining_seconds = deadline - get_utc_now().timestamp()
        run = await runs.wait_for_run(run, remaining_seconds, until_suspended=True)
        if run.status != "awaiting_approval":
            return run, None
        approval_ids = from_json(run.public_fields[_PUBLIC_FIELD])
        pending = await _list_pending(runs, run.org, approval_ids)
        if len(pending) == len(approval_ids) or remaining_seconds <= 0:
            return run, next(iter(pending), None)
        # The gateway has not resumed the run yet after a decision.
        await runs.resume_run(run, {})


async def _list_pending(
    runs: RunClient, org: str, approval_ids: Sequence[str]
) -> list[ApprovalDocument]:
    approvals = await runs.tools.approvals.repository.find_by_ids(org, approval_ids)
    return [approval for approval in approvals if get_status(approval) == "pending"]
