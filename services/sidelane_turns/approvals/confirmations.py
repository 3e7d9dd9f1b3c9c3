"""Lets the application's own user confirm a turn's held calls, on `/responses` and `/messages`."""

from collections.abc import Sequence

from pydantic_core import to_json

from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_tools.approvals.client import ConfirmationRequest
from sidelane_tools.catalog import Catalog
from sidelane_tools.toolsets import find_toolset
from sidelane_turns.api.response import SERVER_LABEL, ResponseBuilder
from sidelane_turns.api.responses_response import ResponsesResponseBuilder
from sidelane_turns.approvals.answers import APPROVAL_TOOL, Answer
from sidelane_turns.approvals.call_ids import HeldCallId
from sidelane_turns.approvals.held_calls import HeldCall
from sidelane_turns.conversation import Item, Json, ModelToolCall
from sidelane_turns.turn import Turn
from sidelane_validation.agent import get_mcp_toolset_name


async def apply_answers(turn: Turn, items: Sequence[Item], answers: Sequence[Answer]) -> None:
    """Record each of `answers` that `items` have no resumed call for, and resume its call."""
    executor, held_calls = turn.executor, turn.executor.held_calls
    held_calls.pausing_approvers = ("caller",)
    if not answers:
        return
    calls = {item.id: item for item in items if isinstance(item, ModelToolCall)}
    new_answers: dict[str, Answer] = {}
    for answer in answers:
        if answer.held.resumed_id in calls:
            continue
        call = calls.get(answer.held.call_id)
        if call is None or not call.is_server_side:
            message = "An approval response refers to a call that is not in this conversation."
            raise make_validation_error("input", message)
        if new_answers.setdefault(call.id, answer) != answer:
            raise make_validation_error("input", "A held call has two different answers.")
    for call_id, (held, is_approved, reason) in new_answers.items():
        is_first_answer = await executor.tools.approvals.decide_as_caller(
            executor.caller,
            executor.variables,
            held.approval_id,
            is_approved=is_approved,
            reason=reason,
        )
        held_calls.resume_call(calls[call_id], held.approval_id)
        if not is_first_answer:
            held_calls.replayed_ids.add(held.resumed_id)


async def add_approval_requests(turn: Turn, builder: ResponseBuilder, body: Json) -> None:
    """End the response with a request for each call that awaits the caller's confirmation."""
    executor = turn.executor
    for held in executor.held_calls.pending:
        if held.approver != "caller":
            continue
        try:
            request = await executor.tools.approvals.load_confirmation_request(
                executor.caller.org, held.approval_id, executor.variables
            )
        except ServiceError as error:
            # A retryable status would make the client repeat the turn's other calls.
            turn.error = ServiceError("upstream_failed", f"An approval cannot be read. {error}")
            return
        request_id = HeldCallId(held.approval_id, held.call.id).request_id
        if isinstance(builder, ResponsesResponseBuilder):
            builder.add_complete_item(await _build_item(turn, body, held, request, request_id))
        else:
            arguments = to_json(request._asdict()).decode()
            builder.handle_event(ModelToolCall(request_id, APPROVAL_TOOL, arguments))


async def _build_item(
    turn: Turn, body: Json, held: HeldCall, request: ConfirmationRequest, request_id: str
) -> Json:
    executor = turn.executor
    exposed_names = {tool.name: name for name, tool in executor.selection.tools.items()}
    name = exposed_names.get(request.tool, request.tool)
    catalog, org = executor.tools.catalog, executor.caller.org
    return {
        "type": "mcp_approval_request",
        "id": request_id,
        "server_label": await _find_server_label(catalog, org, body, (held.call.name, name)),
        "name": name,
        "arguments": to_json(request.arguments).decode(),
        "approval_id": request.approval_id,
        "message": request.message,
    }


async def _find_server_label(catalog: Catalog, org: str, body: Json, names: Sequence[str]) -> str:
    """Return the label of the `mcp` tool that offers one of `names`. SDKs route by it."""
    servers = [tool for tool in body.get("tools") or () if tool.get("type") == "mcp"]
    for server in servers[1:]:
        toolset = get_mcp_toolset_name(server["server_label"], server.get("server_url"))
        if not (await find_toolset(catalog, org, toolset)).names.keys().isdisjoint(names):
            return str(server["server_label"])
    return str(servers[0]["server_label"]) if servers else SERVER_LABEL
