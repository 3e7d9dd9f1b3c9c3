"""A tool call inside a resumable run. It is repeated only if the tool is idempotent."""

from collections.abc import Mapping
from typing import Any

from sidelane_contracts.base import Empty, Subject, build_ping_subject
from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_runs.approvals import check_resumed_call
from sidelane_runs.run_context import RunContext, is_transient
from sidelane_tools.approvals.errors import get_pending_approval_id

_APPROVAL_PREFIX = "approval:"
_OUTCOME_UNKNOWN_MESSAGE = (
    "The worker stopped during the call. It may have run, so it is not repeated."
)


async def invoke_at_most_once(
    context: RunContext[Any],
    checkpoint_key: str,
    tool: str,
    arguments: dict[str, Any],
    *,
    declared: bool = False,
    direct: bool = False,
    step: str | None = None,
    progress: Mapping[str, object] | None = None,
    public_fields: Mapping[str, object] | None = None,
) -> ToolResult:
    """Save a checkpoint under `checkpoint_key`, then invoke `tool` as the run's owner.

    Raise `outcome_unknown` if the call may already have run. After a transient error,
    `checkpoint_key` may be reused. `progress` and `public_fields` are saved with the checkpoint.
    After `approval_required`, suspend the run, and call this again when it is resumed.
    """
    tools, caller = context.runs.tools, await context.get_caller()
    caller = caller.model_copy(
        update={"call_path": f"{context.run.id}/{checkpoint_key}", "step": step}
    )
    approval_key = _APPROVAL_PREFIX + checkpoint_key
    if approval_id := context.progress.get(approval_key):
        await check_resumed_call(context, caller, approval_id)
    try:
        resolved_tool = await tools.resolve_tool(caller, tool, declared=declared)
    except ServiceError as error:
        tools.record_rejection(caller, tool, error)
        raise
    # The tool may have been edited since the checkpoint, so both versions must be idempotent.
    if checkpoint_key in context.progress and not (
        resolved_tool.idempotent and context.progress[checkpoint_key] == "repeatable"
    ):
        raise ServiceError("outcome_unknown", _OUTCOME_UNKNOWN_MESSAGE)
    if resolved_tool.is_composite and isinstance(resolved_tool.executor, Subject):
        await _require_service(context, resolved_tool.executor.service)
    await context.save_progress(
        {**(progress or {}), checkpoint_key: "repeatable" if resolved_tool.idempotent else "sent"},
        public_fields,
    )
    try:
        return await tools.invoke_tool(
            caller, tool, arguments, context.variables, declared=declared, direct=direct
        )
    except ServiceError as error:
        if approval_id := get_pending_approval_id(error):
            await context.save_progress({checkpoint_key: None, approval_key: approval_id})
            raise
        if resolved_tool.idempotent and error.code == "outcome_unknown":
            raise ServiceError("unavailable", error.message) from None
        if error.code == "connection_required":
            await context.update_public_fields({"connect_url": error.extensions["connect_url"]})
        if not is_transient(error):
            raise
        if resolved_tool.is_composite and not resolved_tool.idempotent:
            message = f"{error.message} Part of the call may have run, so it is not repeated."
            raise ServiceError("outcome_unknown", message) from None
        await context.save_progress({checkpoint_key: None})
        raise


def has_awaited_approval(context: RunContext[Any]) -> bool:
    """Return True if `invoke_at_most_once` has reported a held call of this run."""
    return any(key.startswith(_APPROVAL_PREFIX) for key in context.progress)


async def _require_service(context: RunContext[Any], service: str) -> None:
    """Ping `service` first: a composite call that is rejected midway cannot be retried."""
    try:
        await context.runs.runtime.bus.request(build_ping_subject(service), Empty())
    except ServiceError:
        raise ServiceError("unavailable", f"The {service} service is not running.") from None
