"""Undoes the interceptors' writes, such as a consumed approval, for a call that did not run."""

import logging

from pymongo.errors import PyMongoError

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_tools.call_relay import INPUT_REQUIRED_RESULT
from sidelane_tools.prepared_call import PreparedCall

log = logging.getLogger(__name__)

# The upstream never received the request.
_NOT_SENT_ERRORS = ("unreachable", "tls", "address_refused", "auth_failed")


async def roll_back_if_not_run(call: PreparedCall, outcome: ToolResult | ServiceError) -> None:
    """Roll back `call` if its executor's `outcome` proves that the tool did not run."""
    if outcome is INPUT_REQUIRED_RESULT or (
        isinstance(outcome, ServiceError) and outcome.code == "approval_required"
    ):
        await roll_back_call(call, is_paused=True)
        return
    if isinstance(outcome, ServiceError):
        # A composite tool may need a connection only after it has made other calls.
        needs_connection = outcome.code == "connection_required" and not call.target.is_composite
        has_run = not (outcome.is_retryable or outcome.code == "stale" or needs_connection)
    else:
        # A composite tool may report the error of one call after it has made others.
        has_run = call.target.kind != "api" or outcome.error not in _NOT_SENT_ERRORS
    if not has_run:
        await roll_back_call(call)


async def roll_back_call(call: PreparedCall, *, is_paused: bool = False) -> None:
    while call.rollbacks:
        try:
            await call.rollbacks.pop()(is_paused)
        except PyMongoError:
            log.warning("a call of %s could not be rolled back", call.tool.name, exc_info=True)
