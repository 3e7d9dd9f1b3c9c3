"""Routes a handshake-revision client's confirmation to the replica that asked for it."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from sidelane_contracts.approvals import APPROVAL_ELICITATION, ElicitationAnswer
from sidelane_contracts.mcp_interaction import INPUT_TIMEOUT_SECONDS
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.mcp.requests import McpRequest
from sidelane_runtime.bus import Bus

# Begins the id of an elicitation request, and the key of an input request.
REQUEST_PREFIX = "sidelane-approval."

_KEEPALIVE_SECONDS = 15
_ACTIONS = ("accept", "decline", "cancel")

# The elicitations that this replica has sent to handshake-revision clients, by request digest.
_pending_answers: dict[str, asyncio.Future[str]] = {}


@asynccontextmanager
async def subscribe_answers(gateway: Gateway) -> AsyncIterator[None]:
    await gateway.runtime.bus.subscribe_broadcast(APPROVAL_ELICITATION, _handle_answer)
    yield


async def publish_answer(bus: Bus, client_id: str, message: dict[str, Any]) -> None:
    """Deliver the JSON-RPC response `message` to the replica that sent its elicitation."""
    answer = ElicitationAnswer(
        request_digest=_compute_request_digest(client_id, message["id"]),
        action=parse_action(message.get("result")),
    )
    await bus.publish_broadcast(APPROVAL_ELICITATION, answer)


async def send_elicitation(request: McpRequest[Any], client_id: str, params: dict[str, Any]) -> str:
    """Send the elicitation on the response's stream, and return the client's action."""
    request_id = REQUEST_PREFIX + secrets.token_hex(16)
    digest = _compute_request_digest(client_id, request_id)
    answer = _pending_answers[digest] = asyncio.Future[str]()
    try:
        await request.response.send_request(request_id, "elicitation/create", params)
        for _ in range(int(INPUT_TIMEOUT_SECONDS // _KEEPALIVE_SECONDS)):
            await asyncio.wait([answer], timeout=_KEEPALIVE_SECONDS)
            if answer.done():
                return answer.result()
            await request.response.send_keepalive()
        return "cancel"
    finally:
        _pending_answers.pop(digest, None)


def parse_action(result: object) -> Any:
    """Treat anything but a well-formed answer as a dismissal, which decides nothing."""
    action = result.get("action") if isinstance(result, dict) else None
    return action if action in _ACTIONS else "cancel"


async def _handle_answer(answer: ElicitationAnswer) -> None:
    if future := _pending_answers.pop(answer.request_digest, None):
        future.set_result(answer.action)


def _compute_request_digest(client_id: str, request_id: str) -> str:
    return hashlib.sha256(f"{client_id}{request_id}".encode()).hexdigest()
