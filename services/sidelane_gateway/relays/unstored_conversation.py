"""The last `store: false` response of a WebSocket, so that `previous_response_id` can name it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from sidelane_contracts.turns import TurnCall
from sidelane_core.errors import ServiceError


@dataclass(frozen=True, slots=True)
class UnstoredConversation:
    response_id: str
    # The id of its first response, which identifies it for the untrusted mark.
    chain_id: str
    # The stored response that `items` follow, if any.
    stored_response_id: str | None
    # A JSON array, since the parsed items can take many times its size.
    items: bytes = field(repr=False)

    @classmethod
    def from_turn(
        cls, call: TurnCall, response: dict[str, Any], previous: UnstoredConversation | None
    ) -> UnstoredConversation:
        """`call` is as the turns service received it, so its input includes `previous.items`."""
        return cls(
            response["id"],
            previous.chain_id if previous else response["id"],
            call.body.get("previous_response_id"),
            to_json([*_get_input_items(call.body), *response["output"]]),
        )

    def continue_call(self, call: TurnCall, max_bytes: int) -> TurnCall:
        """Return `call` as from a client that resends this conversation."""
        items = [*from_json(self.items), *_get_input_items(call.body)]
        if len(to_json(items)) > max_bytes:
            message = f"The conversation is larger than {max_bytes} bytes. Store or compact it."
            raise ServiceError("too_large", message, "input")
        conversations = (*call.caller.conversations, self.chain_id)
        caller = call.caller.model_copy(update={"conversations": conversations})
        body = call.body | {"input": items, "previous_response_id": self.stored_response_id}
        return call.model_copy(update={"caller": caller, "body": body})


def _get_input_items(body: dict[str, Any]) -> list[Any]:
    match body.get("input"):
        case None:
            return []
        case str(text):
            return [{"role": "user", "content": text}]
        case list(items):
            return items
    raise ServiceError("invalid_request", "input must be a string or an array.", "input")
