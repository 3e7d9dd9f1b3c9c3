"""A `/responses` body."""

from typing import Any

from sidelane_contracts.turns import CHECK_TURN, TURN, BackgroundTurn, TurnCall
from sidelane_core.errors import make_validation_error
from sidelane_runs import RunRecord
from sidelane_scheduler.schedules.kinds import RequestKind, ScheduleContext
from sidelane_scheduler.schedules.permissions import list_tool_references
from sidelane_tools.tool_selection import select_tools


async def _validate_request(context: ScheduleContext) -> None:
    caller = await context.get_caller()
    call = TurnCall(caller=caller, body=context.request, variables=context.variables)
    await context.runs.runtime.bus.request(CHECK_TURN, call)
    message = context.request.get("input")
    is_blank = not (message.strip() if isinstance(message, str) else message)
    if is_blank and not context.is_request_unchanged:
        raise make_validation_error("input", "A scheduled turn needs a message.")
    tools, references = context.runs.tools, list_tool_references(context)
    selection = select_tools(tools.catalog, caller.org, references, caller.can_call_tool)
    tools.check_variables(selection.tools.values(), context.variables)


async def _submit_run(context: ScheduleContext, options: dict[str, Any]) -> RunRecord:
    turn = BackgroundTurn(body=context.request)
    model = context.request.get("model")
    return await context.runs.submit_run(
        context.owner, TURN, turn, context.variables, target=model, **options
    )


KIND = RequestKind("response", ("agent", "model"), _validate_request, _submit_run)
