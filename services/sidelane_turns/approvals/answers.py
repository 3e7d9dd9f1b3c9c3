"""Extracts the client's answers to approval requests from a request body.

Neither a request nor its answer is part of the conversation, so the model sees neither. Only the
id of a request is read: what runs is bound to the stored approval, whatever the client sends back.
"""

from typing import Any, NamedTuple

from sidelane_contracts.turns import TurnCall
from sidelane_core.errors import make_validation_error
from sidelane_turns.approvals.call_ids import HeldCallId
from sidelane_turns.conversation import Json

# The Messages API has no approval step, so a request is a call of this client-side tool.
APPROVAL_TOOL = "sidelane_approval_request"
_APPROVE_TEXT = "approve"
_RESPONSES_ITEM_TYPES = ("mcp_approval_request", "mcp_approval_response")


class Answer(NamedTuple):
    held: HeldCallId
    is_approved: bool
    reason: str


def extract_answers(call: TurnCall) -> tuple[TurnCall, list[Answer]]:
    """Return `call` without approval requests and answers, and those answers."""
    answers: list[Answer] = []
    if call.api == "responses":
        body = _extract_from_input(call.body, answers)
    elif call.api == "messages":
        body = _extract_from_messages(call.body, answers)
    else:
        return call, answers
    return call if body is call.body else call.model_copy(update={"body": body}), answers


def _extract_from_input(body: Json, answers: list[Answer]) -> Json:
    items = _get_list(body, "input")
    remaining = [item for item in items if _get_field(item, "type") not in _RESPONSES_ITEM_TYPES]
    if len(remaining) == len(items):
        return body
    for index, item in enumerate(items):
        if _get_field(item, "type") != "mcp_approval_response":
            continue
        held = _parse_request_id(
            item.get("approval_request_id"), f"input[{index}].approval_request_id"
        )
        is_approved, reason = item.get("approve"), item.get("reason")
        if not isinstance(is_approved, bool):
            raise make_validation_error(f"input[{index}].approve", "approve must be true or false.")
        if not isinstance(reason, str | None):
            raise make_validation_error(f"input[{index}].reason", "reason must be a string.")
        answers.append(Answer(held, is_approved, reason or ""))
    return body | {"input": remaining}


def _extract_from_messages(body: Json, answers: list[Answer]) -> Json:
    # The model could otherwise call the client's tool of that name, and so write a request.
    if any(_get_field(tool, "name") == APPROVAL_TOOL for tool in _get_list(body, "tools")):
        raise make_validation_error("tools", f"The tool name {APPROVAL_TOOL} is reserved.")
    requests: dict[str, HeldCallId] = {}

    def extract_block(block: Any) -> bool:
        block_type = _get_field(block, "type")
        if block_type == "tool_use" and block.get("name") == APPROVAL_TOOL:
            held = _parse_request_id(block.get("id"), "messages")
            requests[held.request_id] = held
            return True
        if block_type == "tool_result" and str(block.get("tool_use_id")) in requests:
            text = _get_result_text(block)
            is_approved = text == _APPROVE_TEXT and not block.get("is_error")
            answers.append(Answer(requests[block["tool_use_id"]], is_approved, text))
            return True
        return False

    messages = []
    for message in _get_list(body, "messages"):
        blocks = _get_list(message, "content")
        remaining = [block for block in blocks if not extract_block(block)]
        if len(remaining) == len(blocks):
            messages.append(message)
        elif remaining:
            messages.append(message | {"content": remaining})
    return body | {"messages": messages} if requests else body


def _get_result_text(block: Json) -> str:
    if isinstance(content := block.get("content"), str):
        return content.strip()
    texts = (_get_field(part, "text") for part in _get_list(block, "content"))
    return "\n".join(text for text in texts if isinstance(text, str)).strip()


def _parse_request_id(request_id: object, field: str) -> HeldCallId:
    held = HeldCallId.parse_id(request_id) if isinstance(request_id, str) else None
    if held is None or held.request_id != request_id:
        raise make_validation_error(field, f"{field} has an id that is no approval request's.")
    return held


def _get_field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _get_list(value: object, name: str) -> list[Any]:
    items = _get_field(value, name)
    return items if isinstance(items, list) else []
