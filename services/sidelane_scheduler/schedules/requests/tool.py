"""`{tool, arguments, tool_variables}`."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from sidelane_contracts.runs import TOOL_CALL, BackgroundCall
from sidelane_core.parsing import parse_model
from sidelane_runs import RunRecord
from sidelane_scheduler.schedules.kinds import RequestKind, ScheduleContext
from sidelane_tools.token_exchange import reject_token_exchange


class _ToolRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: str
    arguments: dict[str, Any] | None = None


def _parse_call(context: ScheduleContext) -> BackgroundCall:
    request = parse_model(_ToolRequest, context.request)
    return BackgroundCall(tool=request.tool, arguments=request.arguments or {})


async def _validate_request(context: ScheduleContext) -> None:
    call, caller = _parse_call(context), await context.get_caller()
    tools = context.runs.tools
    prepared = await tools.prepare_call(
        caller, call.tool, call.arguments, context.variables, arguments_first=True
    )
    reject_token_exchange(tools.catalog, caller.org, prepared.tool)


async def _submit_run(context: ScheduleContext, options: dict[str, Any]) -> RunRecord:
    call = _parse_call(context)
    return await context.runs.submit_run(
        context.owner, TOOL_CALL, call, context.variables, target=call.tool, **options
    )


KIND = RequestKind("tool", ("tool",), _validate_request, _submit_run)
